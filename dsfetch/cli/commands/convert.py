from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, terminal
from dsfetch.formats.dispatch import WRITERS

EXAMPLES = """\
dsfetch convert mnist --to cntk --out Data --mirror cn
dsfetch convert train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz --to npy --out arrays
dsfetch convert ./photos_by_class --to tfrecord --out records"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "sources",
        nargs="+",
        action=flags.Paths,
        metavar="SOURCE",
        help="a dataset, or files of images and labels",
    )
    add("--to", required=True, metavar="FORMAT", help=", ".join(WRITERS))
    add("--out", required=True, metavar="DIR", help="the folder to write to")
    add(
        "--split",
        action="append",
        metavar="S",
        help="only this split; if the files have just one, its name",
    )
    add("--force", action="store_true", help="replace files that have other content")
    flags.add_channel_order(parser)
    flags.add_download(parser)


def run(args: Namespace) -> None:
    from dsfetch.operations.convert import convert

    written = convert(
        args.sources,
        to=args.to,
        out=args.out,
        split=args.split,
        force=args.force,
        channel_order=args.channel_order,
        **flags.options(args),
    )
    terminal.show(*written)
