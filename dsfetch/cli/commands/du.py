from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, terminal
from dsfetch.operations.du import disk_use
from dsfetch.text import human_size

EXAMPLES = "dsfetch du\ndsfetch du mnist photos@v1"
_MOST_URLS = 10
_COLUMNS = ("downloads", "unpacked", "arrays", "total", "rm_frees")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="a dataset or a URL; by default, all"
    )
    flags.add_json(parser)


def run(args: Namespace) -> None:
    session = flags.session(args)
    use = disk_use(session, args.names)
    if args.json:
        terminal.show_json(use)
        return
    table = [["NAME", *(column.upper().replace("_", " ") for column in _COLUMNS)]]
    table += [[row["name"], *(human_size(row[key]) for key in _COLUMNS)] for row in use["datasets"]]
    if use["datasets"]:
        terminal.show_table(table, right=range(1, len(_COLUMNS) + 1))
    if urls := use["urls"]:
        terminal.show("Under `url`, and not verified. `dsfetch rm URL` removes one:")
        lines = [
            f"  {human_size(one['size']):>9}  {one['url']}" + " (imported)" * one["imported"]
            for one in urls
        ]
        terminal.show_some(lines, len(lines) if args.names else _MOST_URLS)
    if use["leftovers"]:
        terminal.show(f"Leftovers: {human_size(use['leftovers'])}. `dsfetch gc` removes them.")
    if use["rescued"]:
        terminal.show(f"Your own files, in rescued/: {human_size(use['rescued'])}.")
    terminal.show(f"In all: {human_size(use['total'])} in {session.cache.home}")
    if cap := use["max_size"]:
        advice = " `dsfetch gc` drops what it can, and says what stays." * (use["total"] > cap)
        terminal.show(f"Its max_size is {human_size(cap)}.{advice}")
