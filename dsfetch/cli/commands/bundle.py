from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.operations.bundle import write_bundle
from dsfetch.text import plural, quoted, total_size

EXAMPLES = "dsfetch bundle mnist cifar10 --out datasets.tar"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="+", metavar="NAME", help="a dataset or a URL; it is downloaded if needed"
    )
    parser.add_argument("--out", required=True, type=Path, metavar="FILE", help="the tar to write")
    parser.add_argument("--force", action="store_true", help="replace FILE if it has other content")
    flags.add_gated(parser)
    flags.add_download(parser)


def run(args: Namespace) -> None:
    index = write_bundle(
        flags.session(args),
        args.names,
        args.out,
        include_gated=args.include_gated,
        force=args.force,
    )
    size = total_size(listed.size for listed in index.files.values())
    progress.note(f"Bundled {plural(len(index.files), 'file')}, {size}.")
    progress.note(f"On the other machine, run: dsfetch import {quoted(args.out.name)}")
    terminal.show(args.out)
