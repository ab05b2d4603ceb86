from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.errors import UnavailableError, UsageError
from dsfetch.operations.bundle import Bundled, write_bundle
from dsfetch.text import parse_size, plural, quoted, total_size

EXAMPLES = """\
dsfetch bundle mnist cifar10 --out datasets.tar
dsfetch bundle --for want.txt --out in.tar
dsfetch bundle photos --since week1.tar --out week2.tar
dsfetch bundle coco-2017 --volume 4G --out coco.tar
dsfetch bundle mnist --out - | ssh inside dsfetch import -"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a dataset or a URL; it is downloaded if needed")
    add("--out", required=True, metavar="FILE", help="the tar to write, or - for stdout")
    add(
        "--for",
        dest="wanted",
        type=Path,
        metavar="LIST",
        help="pack what this list from `dsfetch wanted` asks for; - is stdin",
    )
    add(
        "--since",
        action="append",
        default=[],
        metavar="OLD",
        help="leave out what this earlier bundle, or its index, has; repeatable",
    )
    add("--volume", metavar="SIZE", help="write parts of at most this size, such as 700M or 4G")
    flags.add_overwrite(parser)
    flags.add_gated(parser)
    flags.add_download(parser)


def run(args: Namespace) -> None:
    if not args.names and not args.wanted:
        raise UsageError("There is nothing to bundle.", hint="Name a dataset, or give --for LIST.")
    bundled = write_bundle(
        flags.session(args),
        args.names,
        None if args.out == "-" else Path(args.out).expanduser(),
        wanted=args.wanted,
        since=args.since,
        volume=None if args.volume is None else int(parse_size(args.volume)),
        include_gated=args.include_gated,
        force=args.force,
    )
    if bundled.listing.entries:
        _show(bundled)
    elif not bundled.failures:
        progress.note("The list asks for nothing, so the bundle is empty.")
        terminal.show(*bundled.paths)
    if bundled.failures:
        outcome = "The rest was bundled." if bundled.listing.entries else "No bundle was written."
        raise UnavailableError(
            "\n".join(["Could not get these:", *bundled.failures]),
            hint=f"{outcome} What has arrived is kept for the next run.",
        )


def _show(bundled: Bundled) -> None:
    files, paths = bundled.listing.files, bundled.paths
    said = f"Bundled {plural(len(files), 'file')}, {total_size(f.size for f in files.values())}"
    progress.note(f"{said}, in {len(paths):,} parts." if paths[1:] else f"{said}.")
    if bundled.left_out:
        progress.note(f"Left out {plural(bundled.left_out, 'file')} that an earlier bundle has.")
    if paths:
        progress.note(f"On the other machine, run: dsfetch import {quoted(paths[0].name)}")
    if paths[1:]:
        progress.note("Do the same for each other part, in any order.")
    terminal.show(*filter(Path.exists, paths))
