from __future__ import annotations

from argparse import ArgumentParser, Namespace
from contextlib import suppress
from functools import partial

from dsfetch.cli import flags, terminal
from dsfetch.errors import UsageError
from dsfetch.operations import rm
from dsfetch.redaction import without_secrets
from dsfetch.retention.deletion import OnlyCopiesError
from dsfetch.text import human_size, is_web

EXAMPLES = """\
dsfetch rm mnist kmnist
dsfetch rm photos@v1 --dry-run"""


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "names",
        nargs="+",
        metavar="NAME",
        help="a dataset with all its versions, NAME@VERSION, or a URL",
    )
    add("--dry-run", action="store_true", help="only say what would be freed, and what kept")
    add("--yes", action="store_true", help="also delete only copies, without asking")
    add(
        "--force",
        action="store_true",
        help="as --yes, and also for other projects' datasets of this name",
    )
    flags.add_json(parser)


def run(args: Namespace) -> None:
    session, can_ask = flags.session(args), terminal.can_ask()
    remove = partial(
        rm.remove, session, args.names, dry_run=args.dry_run, force=args.force, can_ask=can_ask
    )
    try:
        cleanup = remove(yes=args.yes)
    except OnlyCopiesError as error:
        if not can_ask:
            raise
        if not terminal.confirm(f"{error.message}\nDelete anyway?"):
            raise UsageError("Nothing was removed.") from None
        cleanup = remove(yes=True)
    if args.json:
        terminal.show_json(terminal.cleanup_json(cleanup, dry_run=args.dry_run))
        return
    names, size = (
        ", ".join(without_secrets(name).url for name in args.names),
        human_size(cleanup.freed),
    )
    if cleanup.is_partly_in_use and not cleanup.removed:
        terminal.show("Nothing can be removed now.")
    elif not cleanup.removed and not any(map(is_web, args.names)):
        terminal.show(f"Nothing to remove from {session.cache.home}.")
    else:
        terminal.show(f"Would free {size}." if args.dry_run else f"Removed {names}: {size} freed.")
    terminal.show_kept(cleanup)
    if args.dry_run and cleanup.only_copies:
        terminal.show(rm.describe_only_copies(session, args.names, cleanup.only_copies))
    if cleanup.is_partly_in_use:
        terminal.show("Run the command again when that job has ended.")
    elif cleanup.kept and not args.force:
        with suppress(UsageError):  # nothing is left under that name
            forced = remove(dry_run=True, force=True, yes=True)
            if len(forced.removed) > (len(cleanup.removed) if args.dry_run else 0):
                terminal.show("--force removes it too, unless a dataset of another name needs it.")
