from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections import Counter
from itertools import groupby

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.model import UNREGISTERED
from dsfetch.operations.importing.import_files import ImportReport, import_paths
from dsfetch.text import plural, some

EXAMPLES = """\
dsfetch import ./train-images-idx3-ubyte.gz
dsfetch import ~/Downloads
ssh outside dsfetch bundle mnist --out - | dsfetch import -
dsfetch import model.pt --url https://lab.example/model.pt"""
_MOST_NAMED = 12


def configure(parser: ArgumentParser) -> None:
    flags.add_paths(parser, "PATH", "a file, a folder, an archive or a bundle; - is standard input")
    parser.add_argument("--url", help="this file is that URL, for every script that asks for it")
    flags.add_json(parser)


def run(args: Namespace) -> None:
    report = import_paths(flags.session(args), args.paths, args.url)
    if args.json:
        terminal.show_json(
            {
                "imported": [item._asdict() for item in report.imported],
                "missing": report.missing,
                "parts": [parts._asdict() for parts in report.parts],
                "rejected": [{"path": path, "error": e.message} for path, e in report.rejected],
            }
        )
    else:
        _show(report)
    report.raise_for_rejected()
    report.raise_for_missing_base()


def _show(report: ImportReport) -> None:
    lines = []
    for item in report.imported[: len(report.imported) - len(report.bundled)]:
        if item.dataset == UNREGISTERED:
            lines.append(f"{item.path} now answers for {item.file}. It is not verified.")
            continue
        what = f"content of {item.file}" if item.content_only else item.file
        lines.append(
            f"{item.path}: {item.dataset}, {what}{'' if item.new else ' (already cached)'}"
        )
    terminal.show_some(lines, 40)
    _show_datasets(report)
    if not (report.imported or report.missing or report.parts or report.rejected):
        progress.note("There was nothing to import.")
    for given, total, to_come in report.parts:
        state = f"Still to come, of {plural(total, 'part')}: {_ranges(to_come)}"
        terminal.show(f"{some(given, 3)}: {state if to_come else 'All its parts are here'}.")


def _show_datasets(report: ImportReport) -> None:
    files = {(item.dataset, item.file) for item in report.bundled if item.new}
    new = Counter(dataset for dataset, _ in files)
    unsaid = dict.fromkeys(item.dataset for item in report.bundled)
    awaits_parts = any(parts.to_come for parts in report.parts)
    for label, names in report.missing.items():
        dataset = label.partition(":")[0]
        came = (
            f" {plural(new[dataset], 'new file')} came."
            if new[dataset] and dataset in unsaid
            else ""
        )
        unsaid.pop(dataset, None)
        if not names:
            terminal.show(f"{label} is complete.{came}")
            continue
        listed = some(names, _MOST_NAMED)
        rest = " --json lists them all." if len(names) > _MOST_NAMED else ""
        terminal.show(f"{label} still lacks {plural(len(names), 'file')}: {listed}.{rest}{came}")
        if not awaits_parts and dataset not in report.lacks_base:
            terminal.show(f"Import the missing files, or download only those: dsfetch get {label}")
    for dataset in unsaid:
        terminal.show(f"{dataset}: {plural(new[dataset], 'new file')} came.")


def _ranges(numbers: list[int]) -> str:
    """Such as `2, 3, 5 to 9`."""
    words = []
    for _, pairs in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        words += [f"{run[0]} to {run[-1]}"] if len(run) > 4 else run
    return ", ".join(words)
