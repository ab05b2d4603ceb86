from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, terminal
from dsfetch.formats.dispatch import WRITERS

EXAMPLES = """\
dsfetch convert mnist --to cntk --out Data --mirror cn
dsfetch convert train-images-idx3-ubyte.gz train-labels-idx1-ubyte.gz --to npy --out arrays
dsfetch convert ./photos_by_class --to tfrecord --keep-encoded --out records
dsfetch convert sales.csv --to parquet --out tables"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_sources(parser)
    add("--to", required=True, metavar="FORMAT", help=", ".join(WRITERS))
    add("--out", required=True, metavar="DIR", help="the folder to write to")
    add(
        "--split",
        action="append",
        metavar="S",
        help="only this split; if the files have just one, its name",
    )
    flags.add_overwrite(parser)
    add("--size", metavar="HxW", help="resize the images")
    add(
        "--keep-encoded",
        action="store_true",
        help="for tfrecord and lmdb: store each picture's own file, not its pixels",
    )
    flags.add_reading(parser)
    flags.add_download(parser)


def run(args: Namespace) -> None:
    from dsfetch.operations.convert import convert

    written = convert(
        args.paths,
        to=args.to,
        out=args.out,
        split=args.split,
        force=args.force,
        keep_encoded=args.keep_encoded,
        **flags.reading(args),
        **flags.options(args),
    )
    terminal.show(*written)
