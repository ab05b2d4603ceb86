from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.cli import flags, terminal
from dsfetch.model import UNREGISTERED
from dsfetch.operations.importing.import_files import ImportReport, import_paths
from dsfetch.text import plural, some

EXAMPLES = """\
dsfetch import ./train-images-idx3-ubyte.gz
dsfetch import ~/Downloads
dsfetch import model.pt --url https://lab.example/model.pt"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        action=flags.Paths,
        metavar="PATH",
        help="a file, a folder or an archive",
    )
    parser.add_argument("--url", help="this file is that URL, for every script that asks for it")
    flags.add_json(parser)


def run(args: Namespace) -> None:
    report = import_paths(flags.session(args), args.paths, args.url)
    if args.json:
        terminal.show_json(
            {
                "imported": [item._asdict() for item in report.imported],
                "missing": report.missing,
                "rejected": [{"path": path, "error": e.message} for path, e in report.rejected],
            }
        )
    else:
        _show(report)
    report.raise_for_rejected()


def _show(report: ImportReport) -> None:
    lines = []
    for item in report.imported:
        if item.dataset == UNREGISTERED:
            lines.append(f"{item.path} now answers for {item.file}. It is not verified.")
            continue
        what = f"content of {item.file}" if item.content_only else item.file
        lines.append(
            f"{item.path}: {item.dataset}, {what}{'' if item.new else ' (already cached)'}"
        )
    terminal.show_some(lines, 40)
    for dataset, names in report.missing.items():
        if names:
            terminal.show(
                f"{dataset} still lacks {plural(len(names), 'file')}: {some(names, 12)}.",
                f"Import the missing files, or download only those: dsfetch get {dataset}",
            )
        else:
            terminal.show(f"{dataset} is complete.")
