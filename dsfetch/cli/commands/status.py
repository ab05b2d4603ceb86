from __future__ import annotations

from argparse import ArgumentParser, Namespace

from dsfetch.arguments import existing_path
from dsfetch.cli import flags, terminal
from dsfetch.operations import status
from dsfetch.resolving.lab_datasets import Purpose
from dsfetch.resolving.names import Choice, cached_name, resolve

EXAMPLES = """\
dsfetch status photos ./photos    # what has changed since `add`
dsfetch status mnist              # what a script has done to the folder that `get` prints"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="a dataset, or NAME@VERSION")
    parser.add_argument(
        "path", nargs="?", metavar="PATH", help="by default, its folder in the cache"
    )
    flags.add_json(parser)


def run(args: Namespace) -> None:
    session = flags.session(args)
    dataset = resolve(session, cached_name(session, args.name), Choice(), Purpose.SHOW)
    if args.path:
        path = existing_path(args.path)
        changes = status.against_path(dataset, path)
    else:
        path, changes = status.against_folder(session, dataset)
    if args.json:
        terminal.show_json({"name": dataset.label, "path": path, **changes._asdict()})
    elif any(changes):
        terminal.show(f"{path} differs from {dataset.label}:")
        terminal.show_changes(changes._asdict())
    else:
        terminal.show(f"{path} is the same as {dataset.label}.")
