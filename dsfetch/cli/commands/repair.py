from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, terminal
from dsfetch.cli.commands.inspect import damage_lines
from dsfetch.operations.repair import repair
from dsfetch.text import plural

EXAMPLES = "dsfetch repair train.tfrecord --out repaired.tfrecord"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a TFRecord or IDX file; it is only read")
    parser.add_argument("--out", required=True, metavar="FILE", help="gzipped if it ends in .gz")
    flags.add_overwrite(parser)
    flags.add_json(parser)


def run(args: Namespace) -> None:
    report = repair(args.path, out=args.out, force=args.force)
    if args.json:
        terminal.show_json(report)
        return
    terminal.show(f"Wrote {plural(report['records'], 'record')} to {report['path']}.")
    terminal.show(
        *[f"Lost: {line}" for line in damage_lines(report["lost"])] or ["Nothing was lost."]
    )
