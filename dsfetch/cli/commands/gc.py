from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, terminal
from dsfetch.operations import gc
from dsfetch.text import human_size

EXAMPLES = "dsfetch gc --dry-run\ndsfetch gc --archives"


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--dry-run", action="store_true", help="only list what would be removed")
    add("--archives", action="store_true", help="also remove archives that are already unpacked")
    add("--arrays", action="store_true", help="also remove the arrays that `load` can make again")
    add("--force", action="store_true", help="with --archives: also those of unrecorded users")
    flags.add_json(parser)


def run(args: Namespace) -> None:
    cleanup = gc.collect(
        flags.session(args),
        dry_run=args.dry_run,
        archives=args.archives,
        arrays=args.arrays,
        force=args.force,
    )
    if args.json:
        terminal.show_json(terminal.cleanup_json(cleanup, dry_run=args.dry_run))
        return
    terminal.show_some([f"{human_size(r.size):>9}  {r.what}  {r.path}" for r in cleanup.removed])
    verb = "Would free" if args.dry_run else "Freed"
    terminal.show(
        f"{verb} {human_size(cleanup.freed)}." if cleanup.removed else "Nothing to remove."
    )
    terminal.show_kept(cleanup)
