"""The flags that several commands share."""

from __future__ import annotations

import argparse
import glob
import os
import sys
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from dsfetch.errors import UsageError

if TYPE_CHECKING:
    from dsfetch.catalog.settings import Options
    from dsfetch.session import Session


class Parser(argparse.ArgumentParser):
    _is_parsing = False
    _keeps_order = False  # where a command, ours or the user's, takes the rest of the line

    def __init__(self, **keywords: Any) -> None:
        # An abbreviation that works today would break when a similar flag is added.
        super().__init__(
            **keywords, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
        )

    def add_subparsers(self, **keywords: Any) -> Any:
        self._keeps_order = True
        return super().add_subparsers(**keywords)

    def add_argument(self, *names: Any, **keywords: Any) -> Any:
        self._keeps_order |= keywords.get("nargs") == argparse.REMAINDER
        return super().add_argument(*names, **keywords)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Let flags stand between positional arguments."""
        if self._keeps_order or self._is_parsing:
            return super().parse_known_args(args, namespace)
        self._is_parsing = True  # older Pythons call back here
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._is_parsing = False

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}.", hint=f"`{self.prog} --help` shows the options.")


def examples(lines: str) -> str:
    return "examples:\n" + textwrap.indent(lines, "  ")


def add_command(
    subparsers: Any, name: str, summary: str, sample: str, run: Callable[[argparse.Namespace], None]
) -> argparse.ArgumentParser:
    description = f"{summary[0].upper()}{summary[1:]}."
    parser: argparse.ArgumentParser = subparsers.add_parser(
        name, help=summary, description=description, epilog=examples(sample)
    )
    parser.set_defaults(run=run)
    add_common(parser)
    return parser


def add_common(parser: argparse.ArgumentParser) -> None:
    # With no defaults here, these work both before and after the command's name.
    group = parser.add_argument_group("common options", argument_default=argparse.SUPPRESS)
    group.add_argument("--cache", metavar="DIR", help="the cache to use (or DSFETCH_HOME)")
    group.add_argument("-q", "--quiet", action="store_true", help="show only results and errors")
    group.add_argument("-v", "--verbose", action="store_true", help="show each failed request")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_reading(parser: argparse.ArgumentParser, *, only_layout: bool = False) -> None:
    add = parser.add_argument_group("what your own files do not say").add_argument
    add("--label", metavar="COLUMN", help="where the labels are: a name, first, last or none")
    add("--shape", metavar="HxW[xC]", help="the shape of one image, or none for a table")
    if not only_layout:
        add("--dtype", metavar="T", help="the type of its values, such as uint8 or float32")
        help = "how an LMDB's raw Datums store colour"
        add("--channel-order", choices=["bgr", "rgb"], help=help)
    help = "whether a table's first row has the names of its columns"
    add("--header", action=argparse.BooleanOptionalAction, help=help)
    add(
        "--separator",
        metavar="S",
        help='what is between its cells, such as ";", tab, space or none',
    )
    add("--encoding", metavar="E", help="the encoding of text, such as gbk or latin-1")


def reading(args: argparse.Namespace) -> dict[str, Any]:
    from dsfetch.formats.options import KEYWORDS

    return {key: getattr(args, key) for key in KEYWORDS if key in args}


def add_patterns(parser: argparse.ArgumentParser) -> None:
    for flag, verb in (("--include", "take only"), ("--exclude", "leave out")):
        help = f"{verb} the files that match; repeatable"
        parser.add_argument(flag, action="append", default=[], metavar="GLOB", help=help)


def add_gated(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--include-gated",
        action="store_true",
        help="also share private data, and data that needs a login",
    )


def add_download(parser: argparse.ArgumentParser, *, show_all: bool = False) -> None:
    """Every command that may download accepts all of these. Most list only the two usual ones."""
    pointer = "`dsfetch get --help` lists the others, such as --retries. They work here too."
    group = parser.add_argument_group("download options", None if show_all else pointer)

    def add(flag: str, help: str, **keywords: Any) -> None:
        is_shown = show_all or flag in ("--mirror", "--offline")
        group.add_argument(flag, help=help if is_shown else argparse.SUPPRESS, **keywords)

    add(
        "--mirror",
        action="append",
        metavar="M",
        help="try this first: a region (cn), a mirror's id, a URL or a folder",
    )
    add(
        "--no-fallback",
        dest="fallback",
        action="store_false",
        help="use only the mirrors that you chose",
    )
    add("--offline", action="store_true", default=None, help="do not use the network")
    add(
        "--update",
        action="store_true",
        help="take a lab's newest version, or ask a hub again what an address means",
    )
    add(
        "--connections",
        type=int,
        metavar="N",
        help="the most connections to one host (default: 16)",
    )
    add("--limit-rate", metavar="RATE", help="limit the total speed, such as 500k or 2M")
    add("--retries", type=count, metavar="N", help="how many times to retry a mirror")
    add(
        "--wait",
        metavar="DURATION",
        help="how long to keep trying with no progress, such as 2h or forever (default: 30m)",
    )
    add("--timeout", metavar="SECONDS", help="how long one request may be silent (default: 120)")
    add("--yes", action="store_true", help="do not ask before a download of over 5 GB")
    add("--http2", action="store_true", help="use HTTP/2 where it is offered")
    add(
        "--no-space-check",
        dest="space_check",
        action="store_false",
        help="start even if the disk seems too small",
    )


class _Paths(argparse.Action):
    """Stores positional paths. Windows shells leave it to the program to expand `*.tfrecord`."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        paths = []
        for word in values:
            is_pattern = sys.platform == "win32" and "*" in word and "://" not in word
            paths += (is_pattern and sorted(glob.glob(os.path.expanduser(word)))) or [word]
        setattr(namespace, self.dest, paths)


def add_paths(parser: argparse.ArgumentParser, metavar: str, help: str, nargs: str = "+") -> None:
    parser.add_argument("paths", nargs=nargs, action=_Paths, metavar=metavar, help=help)


def add_sources(parser: argparse.ArgumentParser) -> None:
    add_paths(parser, "SOURCE", "a dataset, an address, a folder, files or URLs")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    help = "replace output that exists and has other content"
    parser.add_argument("--force", action="store_true", help=help)


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def options(args: argparse.Namespace) -> Options:
    from dsfetch.catalog.settings import Options

    given: Any = {key: getattr(args, key) for key in Options.__annotations__ if key in args}
    return given  # type: ignore[no-any-return]


def session(args: argparse.Namespace) -> Session:
    from dsfetch.session import Session

    args.session = opened = Session(options(args))
    return opened
