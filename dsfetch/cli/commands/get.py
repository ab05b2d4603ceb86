from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.catalog.entry import is_url
from dsfetch.cli import flags, terminal
from dsfetch.errors import UsageError
from dsfetch.operations import get
from dsfetch.operations.folders import ensure_folder

EXAMPLES = """\
dsfetch get mnist --mirror cn
cd "$(dsfetch get fashion-mini)"
dsfetch get https://data.example/scans.tar --sha256 HEX"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help="a dataset or a URL; by default, all in dsfetch.toml",
    )
    add("--split", action="append", default=[], metavar="S", help="only this split's files")
    add("--only", action="append", default=[], metavar="FILE", help="only this file")
    add("--no-unpack", dest="unpack", action="store_false", help="leave archives as they are")
    add("--sha256", metavar="HEX", help="a URL's hash; several URLs are then mirrors of one file")
    add("--size", type=flags.count, metavar="BYTES", help="a URL's size, if it is known")
    flags.add_download(parser)


def run(args: Namespace) -> None:
    if args.sha256 is not None or any(is_url(name) or "://" in name for name in args.names):
        _get_url(args)
        return
    session = flags.session(args)
    names = args.names or session.registry.project_names()
    if not names:
        raise UsageError("Name a dataset to get.", hint="`dsfetch list` shows them all.")
    selections = [get.select(session, name, args.split, args.only, args.unpack) for name in names]
    for selection in selections:
        terminal.show(ensure_folder(session, *selection))


def _get_url(args: Namespace) -> None:
    from dsfetch.operations.fetch import fetch

    terminal.show(fetch(args.names, args.sha256, size=args.size, **flags.options(args)))
