from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, terminal
from dsfetch.operations import verify
from dsfetch.text import plural

EXAMPLES = """\
dsfetch verify
dsfetch verify mnist --repair"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="a dataset; by default, all")
    parser.add_argument(
        "--repair", action="store_true", help="rebuild damaged files, or download them again"
    )
    flags.add_json(parser)
    flags.add_download(parser)


def run(args: Namespace) -> None:
    session = flags.session(args)
    report = verify.check(session, args.names, repair=args.repair)
    if args.json:
        terminal.show_json(
            {
                "ok": not (report.damaged or report.unreadable),
                "checked": report.checked,
                "damaged": [{"path": path, "problem": why} for path, why in report.damaged],
                "repaired": report.repaired,
                "unreadable": report.unreadable,
            }
        )
    else:
        terminal.show_some([f"Repaired {path}" for path in report.repaired])
        if not (report.damaged or report.unreadable):
            terminal.show(f"Checked {plural(report.checked, 'file')}: no damage.")
    verify.raise_for_damage(session, report, args.names, was_repair=args.repair)
