from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, terminal
from dsfetch.operations import gc
from dsfetch.text import human_size

EXAMPLES = "dsfetch gc --dry-run\ndsfetch gc --archives"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only list what would be removed")
    parser.add_argument(
        "--archives", action="store_true", help="also remove archives that are already unpacked"
    )
    flags.add_json(parser)


def run(args: Namespace) -> None:
    removals = gc.collect(flags.session(args), dry_run=args.dry_run, archives=args.archives)
    freed = sum(removal.size for removal in removals)
    if args.json:
        removed = [item._asdict() for item in removals]
        terminal.show_json({"freed": freed, "dry_run": args.dry_run, "removed": removed})
        return
    terminal.show_table(((human_size(r.size), r.what, r.path) for r in removals), right=[0])
    verb = "Would free" if args.dry_run else "Freed"
    terminal.show(f"{verb} {human_size(freed)}." if removals else "Nothing to remove.")
