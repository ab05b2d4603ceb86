"""Results to stdout; messages, errors and questions to stderr."""

from __future__ import annotations

import io
import json
import logging
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from dsfetch import progress
from dsfetch.errors import DsfetchError, UsageError
from dsfetch.progress import is_terminal
from dsfetch.text import human_size, plural, printable

_ASK_ABOVE = 5e9
if TYPE_CHECKING:
    from dsfetch.retention.deletion import Cleanup


class _LogPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = _coloured("warning: ", 33) if record.levelno >= logging.WARNING else ""
        say(prefix + record.getMessage())


def set_up(*, quiet: bool, verbose: bool) -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # a legacy console cannot show every name
    logger = progress.logger()
    logger.handlers, logger.propagate = [_LogPrinter()], False
    logger.setLevel(logging.ERROR if quiet else logging.DEBUG if verbose else logging.INFO)


def say(message: str) -> None:
    if tqdm := sys.modules.get("tqdm"):
        tqdm.tqdm.write(message, file=sys.stderr)  # above any bar
    else:
        sys.stderr.write(message + "\n")


def show_error(error: DsfetchError) -> None:
    say(_coloured("error: ", 31) + printable(str(error)))


def show(*lines: object) -> None:
    for line in lines:
        print(printable(str(line)))


def show_some(lines: Sequence[str], limit: int = 20) -> None:
    show(*lines[:limit])
    if len(lines) > limit:
        show(f"... and {len(lines) - limit:,} more. --json lists them all.")


def show_json(value: object, *, one_line: bool = False) -> None:
    print(json.dumps(value, indent=None if one_line else 2, default=str))


def show_table(rows: Iterable[Sequence[object]], *, right: Sequence[int] = ()) -> None:
    """Columns in line. On a terminal, the last is cut to fit."""
    cells = [[printable(" ".join(str(cell).split("\n"))) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    room = os.get_terminal_size().columns if is_terminal(sys.stdout) else 0
    for row in cells:
        padded = [
            cell.rjust(width) if index in right else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        line = "  ".join(padded).rstrip()
        may_cut = 0 < len(line) - len(row[-1]) < room - 10 and "/" not in row[-1][:9]
        print(line[: room - 3] + "..." if may_cut and len(line) > room else line)


def can_ask() -> bool:
    return is_terminal(sys.stdin) and is_terminal(sys.stderr)


def confirm(question: str) -> bool:
    sys.stderr.write(printable(f"{question} [y/N] "))
    sys.stderr.flush()
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def confirm_download(label: str, size: int) -> None:
    if size > _ASK_ABOVE and can_ask() and not confirm(f"Download {human_size(size)} for {label}?"):
        hint = "--dry-run lists the files; --split and --only get fewer; --yes does not ask."
        raise UsageError(f"{label} was not downloaded.", hint=hint)


def _coloured(text: str, colour: int) -> str:
    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM", "dumb") == "dumb"
    return text if is_plain or not is_terminal(sys.stderr) else f"\033[1;{colour}m{text}\033[0m"


def cleanup_json(cleanup: Cleanup, *, dry_run: bool) -> dict[str, Any]:
    return {
        "freed": cleanup.freed,
        "dry_run": dry_run,
        "removed": [removal._asdict() for removal in cleanup.removed],
        "kept": [kept._asdict() for kept in cleanup.kept],
        "only_copies": len(cleanup.only_copies),
    }


def show_kept(cleanup: Cleanup) -> None:
    show_some(
        [
            f"Kept {plural(k.files, 'file')} ({human_size(k.size)}): {k.reason}."
            for k in cleanup.kept
        ]
    )


def show_changes(changes: Mapping[str, Sequence[str]]) -> None:
    for kind, names in changes.items():
        show_some([f"  {kind:<8} {name}" for name in names], 10)
    show(", ".join(f"{len(names):,} {kind}" for kind, names in changes.items()) + ".")
