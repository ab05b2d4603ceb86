from __future__ import annotations

from argparse import ArgumentParser, Namespace
from functools import partial
from typing import Any

from dsfetch.catalog.file_spec import is_url
from dsfetch.cli import flags, terminal
from dsfetch.errors import UnavailableError, UsageError
from dsfetch.fetching import urls
from dsfetch.fetching.cache_status import cache_status_of
from dsfetch.model import UNREGISTERED, unregistered
from dsfetch.operations import get
from dsfetch.resolving.names import Choice, address_in, dataset_or_file, may_be_a_folder
from dsfetch.session import Session
from dsfetch.text import human_size, plural, total_size

EXAMPLES = """\
dsfetch get mnist --mirror cn
cd "$(dsfetch get fashion-mini)"
dsfetch get coco-2017 --split val --dry-run
dsfetch get hf://datasets/ylecun/mnist --include "*.parquet"
dsfetch get cifar10 --out data --layout torchvision
dsfetch get https://data.example/scans/
dsfetch get https://data.example/scans.tar --sha256 HEX"""


_MOST_LISTED = 40


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        help="a dataset, an address or a URL; by default, all in dsfetch.toml",
    )
    add("--split", action="append", default=[], metavar="S", help="only this split's files")
    add("--only", action="append", default=[], metavar="FILE", help="only this file")
    flags.add_patterns(parser)
    add("--no-unpack", dest="unpack", action="store_false", help="leave archives as they are")
    add("--dry-run", action="store_true", help="only list the files and their sizes")
    add("--out", metavar="DIR", help="also copy the files here")
    add("--layout", metavar="L", help="arrange DIR for torchvision, keras or paddle")
    add(
        "--force",
        action="store_true",
        help="replace files in DIR that differ; remove old ones",
    )
    add(
        "--sha256",
        metavar="HEX",
        help="the hash of the file at the URL; several URLs are then its mirrors",
    )
    add("--size", type=flags.count, metavar="BYTES", help="a URL's size, if it is known")
    flags.add_json(parser)
    flags.add_download(parser, show_all=True)


def run(args: Namespace) -> None:
    session = flags.session(args)
    misses: list[UnavailableError] = []  # one of them must not hide the others
    selections = _select(session, args, misses)
    results: list[dict[str, Any]] = []
    for selection in selections:
        dataset = selection.dataset
        results.append({"name": dataset.name if dataset.name == UNREGISTERED else dataset.label})
        if args.dry_run:
            results[-1] |= _dry_run(session, selection, quietly=args.json)
            continue
        try:
            results[-1]["path"] = get.deliver(session, selection, args.out, args.force)
        except UnavailableError as error:
            misses.append(error)
            continue
        if not args.json:
            terminal.show(results[-1]["path"])
    if misses:
        raise _as_one(misses)
    if args.json:
        terminal.show_json(results)


def _as_one(errors: list[UnavailableError]) -> UnavailableError:
    """A step that several of them give is said once, after the last."""
    from dsfetch.fetching.misses import NOTED

    hints = [error.hint.removesuffix(NOTED).rstrip() for error in errors]
    parts = []
    for at, (error, hint) in enumerate(zip(errors, hints, strict=True)):
        parts += [error.message, hint * (hint not in hints[at + 1 :])]
    *said, last = filter(None, [*parts, NOTED * any(NOTED in error.hint for error in errors)])
    return UnavailableError("\n".join(said), hint=last) if errors[1:] else errors[0]


def _select(
    session: Session, args: Namespace, misses: list[UnavailableError]
) -> list[get.Selection]:
    if args.sha256 is not None:
        return [_select_url(session, args)]
    if args.size is not None and len(args.names) > 1:
        hint = "Leave it out. If the URLs are mirrors of one file, add --sha256."
        raise UsageError("--size is for one file.", hint=hint)
    names = args.names or session.registry.project_names()
    if not names:
        hint = "`dsfetch list` shows them all. `dsfetch add NAME` pins one for this project."
        raise UsageError("Name a dataset to get: no dsfetch.toml here lists any.", hint=hint)
    choice = Choice(args.split, args.only, args.include, args.exclude)
    is_for_a_dataset = any(choice) or args.layout
    selections = []

    def as_dataset(name: str) -> get.Selection:
        return get.select(session, name, choice, args.unpack, args.layout)

    def as_file(url: str) -> get.Selection:
        if (is_for_a_dataset or args.dry_run) and may_be_a_folder(url):  # no download will show it
            from dsfetch.resolving.folder_urls import folder_at

            if folder := folder_at(session, url):
                return as_dataset(folder)
        return _select_url(session, Namespace(**vars(args) | {"names": [url]}))

    def chosen(name: str) -> get.Selection:
        if _can_only_be_a_file(name):
            return as_file(name)
        return dataset_or_file(session, name, as_dataset, partial(as_file, name))

    for name in names:
        try:
            selections.append(chosen(name))
        except UnavailableError as error:
            misses.append(error)
    return selections


def _can_only_be_a_file(text: str) -> bool:
    return (is_url(text) or "://" in text) and not (may_be_a_folder(text) or address_in(text))


def _select_url(session: Session, args: Namespace) -> get.Selection:
    if args.split or args.only or args.include or args.exclude or args.layout:
        message = "--split, --only, --include, --exclude and --layout are for datasets."
        raise UsageError(message, hint="Leave them out. If the URL is a folder's, end it with /.")
    file = urls.file_at(args.names, args.sha256, args.size)
    dataset = unregistered(file) if args.dry_run else urls.dataset_at_url(session, file)
    return get.Selection(dataset, dataset.files, None, is_one_file=True)


def _dry_run(session: Session, selection: get.Selection, *, quietly: bool) -> dict[str, Any]:
    dataset, files = selection.dataset, selection.files
    levels = cache_status_of(session, dataset) if files[0].hashes else {}
    have = {name for name, level in levels.items() if level}
    sizes = [file.size for file in files if file.name not in have]
    if not quietly:
        rows = [(f.name, human_size(f.size), "cached" if f.name in have else "") for f in files]
        terminal.show_table(rows[:_MOST_LISTED], right=[1])
        if len(rows) > _MOST_LISTED:
            terminal.show(f"... and {len(rows) - _MOST_LISTED:,} more. --json lists them all.")
        terminal.show(f"{dataset.label}: {plural(len(sizes), 'file')} to get, {total_size(sizes)}.")
    return {
        "to_download": sum(filter(None, sizes)),
        "files": [{"name": f.name, "size": f.size, "cached": f.name in have} for f in files],
    }
