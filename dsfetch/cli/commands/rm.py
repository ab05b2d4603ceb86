from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, reports, terminal
from dsfetch.operations import rm
from dsfetch.text import human_size

EXAMPLES = """\
dsfetch rm mnist kmnist
dsfetch rm photos@v1 --dry-run"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", help="a dataset with all its versions, or NAME@VERSION")
    add("--dry-run", action="store_true", help="only say what would be freed, and what kept")
    add("--force", action="store_true", help="also remove other projects' datasets of this name")
    flags.add_json(parser)


def run(args: Namespace) -> None:
    session = flags.session(args)
    cleanup = rm.remove(session, args.names, dry_run=args.dry_run, force=args.force)
    if args.json:
        terminal.show_json(reports.cleanup_json(cleanup, dry_run=args.dry_run))
        return
    names, size = ", ".join(args.names), human_size(cleanup.freed)
    if not cleanup.removed:
        terminal.show(f"Nothing to remove from {session.cache.home}.")
    else:
        terminal.show(f"Would free {size}." if args.dry_run else f"Removed {names}: {size} freed.")
    reports.show_kept(cleanup)
    if cleanup.kept and not args.force:
        terminal.show("--force removes it too, unless a dataset of another name needs it.")
