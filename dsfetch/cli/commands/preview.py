from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dsfetch.cli import flags, terminal
from dsfetch.errors import UsageError
from dsfetch.folders import output
from dsfetch.operations import preview
from dsfetch.store.in_place import refuse_writing

EXAMPLES = """\
dsfetch preview fashion-mini --out grid.png
dsfetch preview ./cityscapes --split val --out masks.png"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_sources(parser)
    add("--out", required=True, type=Path, metavar="FILE.png", help="the picture to write")
    add("--split", metavar="S", help="by default, train")
    add("--count", type=flags.count, default=32, metavar="N", help="how many items (default: 32)")
    flags.add_overwrite(parser)
    flags.add_reading(parser)
    flags.add_download(parser)


def run(args: Namespace) -> None:
    if args.out.suffix.lower() not in (".png", "") or not 1 <= args.count <= 1024:
        raise UsageError(
            "That picture cannot be drawn.", hint="Name it .png; --count is 1 to 1024."
        )
    more = {"out": args.out, "force": args.force or None, "cache": args.cache}
    refuse_writing((session := flags.session(args)).cache, args.out)
    picture, access = preview.draw(
        session, args.paths, args.split, args.count, flags.reading(args), more
    )
    with output.one_file(args.out, access, force=args.force) as stream:
        stream.write(picture)
    terminal.show(args.out)
