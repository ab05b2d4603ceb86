from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, terminal
from dsfetch.operations import rm
from dsfetch.text import human_size

EXAMPLES = "dsfetch rm mnist kmnist"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME", help="a dataset, with all its variants")
    flags.add_json(parser)


def run(args: Namespace) -> None:
    session = flags.session(args)
    removals = rm.remove(session, args.names)
    freed = sum(removal.size for removal in removals)
    if args.json:
        terminal.show_json({"freed": freed, "removed": [item._asdict() for item in removals]})
    elif removals:
        terminal.show(f"Removed {', '.join(args.names)}: {human_size(freed)} freed.")
    else:
        terminal.show(f"Nothing to remove from {session.cache.home}.")
