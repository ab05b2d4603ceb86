from __future__ import annotations

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dsfetch import progress
from dsfetch.cli import flags, terminal
from dsfetch.errors import UnavailableError, UsageError
from dsfetch.extras import require
from dsfetch.redaction import without_secrets
from dsfetch.text import human_size, plural, some, without_login

_USE_EXAMPLES = """\
dsfetch mirror use cn
dsfetch mirror use http://teacher.local:8000/
dsfetch mirror use --clear"""
_TEST_EXAMPLES = """\
dsfetch mirror test mnist     # every place that has MNIST
dsfetch mirror test cn        # the mirrors in China
dsfetch mirror test hubs      # Hugging Face, ModelScope, Kaggle and the DOI archives
dsfetch mirror test --all     # every URL in the registry"""
_SYNC_EXAMPLES = """\
dsfetch mirror sync /srv/datasets mnist cifar10
dsfetch mirror sync s3://lab/datasets coco-2017 --dask tcp://scheduler:8786
dsfetch mirror sync /srv/datasets mnist --prune --dry-run
dsfetch mirror sync /srv/datasets --check"""
EXAMPLES = """\
dsfetch mirror list
dsfetch mirror test mnist
dsfetch mirror use cn"""


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION")
    flags.add_json(
        flags.add_command(actions, "list", "list the mirrors", "dsfetch mirror list", _list)
    )
    test = flags.add_command(
        actions, "test", "test mirrors from this machine", _TEST_EXAMPLES, _test
    )
    test.add_argument(
        "name",
        nargs="?",
        metavar="NAME",
        help="a dataset, an address, a region, a mirror or `hubs`",
    )
    test.add_argument("--all", action="store_true", help="try every URL, not one for each mirror")
    flags.add_json(test)
    flags.add_download(test)
    use = flags.add_command(actions, "use", "save which mirrors to try first", _USE_EXAMPLES, _use)
    use.add_argument("names", nargs="*", metavar="M", help="a region, an id, a URL or a folder")
    use.add_argument("--clear", action="store_true", help="forget the saved choice")
    sync = flags.add_command(actions, "sync", "write a static mirror", _SYNC_EXAMPLES, _sync)
    sync.add_argument("dest", metavar="DEST", help="a folder, or s3://BUCKET/PATH")
    sync.add_argument("names", nargs="*", metavar="NAME", help="by default, all that is cached")
    either = sync.add_mutually_exclusive_group().add_argument
    either("--check", action="store_true", help="only check the files in DEST")
    either("--prune", action="store_true", help="remove other datasets, and old versions of files")
    sync.add_argument("--dry-run", action="store_true", help="only list what would change")
    help = "replace a published version, or go back to an older one"
    sync.add_argument("--force", action="store_true", help=help)
    sync.add_argument("--dask", metavar="ADDRESS", help="let a Dask cluster copy the files")
    flags.add_gated(sync)
    flags.add_json(sync)
    flags.add_download(sync)


def run(args: Namespace) -> None:
    raise UsageError(
        "`dsfetch mirror` needs an action.", hint="`dsfetch mirror --help` lists them."
    )


def _list(args: Namespace) -> None:
    from dsfetch.operations.mirror_status import list_mirrors

    rows = list_mirrors(flags.session(args))
    if args.json:
        terminal.show_json(rows)
        return
    table: list[tuple[object, ...]] = [("MIRROR", "REGION", "DATASETS", "SEEN", "USE", "ADDRESS")]
    for row in rows:
        seen = "failing" if row["recent_failures"] else _speed(row["speed"])
        use = "first" if row["preferred"] else "last" if row["last_resort"] else ""
        datasets = "any" if row["datasets"] is None else len(row["datasets"])
        table.append((row["id"], row["region"], datasets, seen, use, row["urls"][0]))
    terminal.show_table(table, right=[2, 3])


def _test(args: Namespace) -> None:
    from dsfetch.operations.mirror_status import test_mirrors

    rows = test_mirrors(flags.session(args), args.name, every_url=args.all)
    if args.json:
        terminal.show_json(rows)
    else:
        table = [("MIRROR", "STATE", "LATENCY", "SPEED", "RANGE", "TRIED")]
        for row in rows:
            latency = f"{row['latency'] * 1000:.0f} ms" if row["ok"] else ""
            ranges = {True: "yes", False: "no", None: ""}[row["ranges"]]
            tried = f"{row['dataset']} {row['file']}: {row['reason']}".strip(": ")
            table.append(
                (row["mirror"], row["state"], latency, _speed(row["speed"]), ranges, tried)
            )
        terminal.show_table(table, right=[2, 3])
    if not any(row["ok"] for row in rows):
        hint = "Check the network and HTTPS_PROXY, or get the files elsewhere and `dsfetch import`."
        raise UnavailableError("No mirror works from this machine.", hint=hint)


def _sync(args: Namespace) -> None:
    from dsfetch.operations.sync import sync

    with _cluster(None if args.dry_run else args.dask) as executor:
        report = sync(
            args.dest,
            args.names,
            check=args.check,
            prune=args.prune,
            dry_run=args.dry_run,
            force=args.force,
            include_gated=args.include_gated,
            executor=executor,
            **flags.options(args),
        )
    if args.json:
        terminal.show_json(vars(report))
        return
    verbs = (
        ("Would publish", "Would write", "Would remove")
        if args.dry_run
        else ("Published", "", "Removed")
    )
    terminal.show(*(f"{verbs[0]} {name}" for name in report.datasets))
    terminal.show_some([f"{verbs[1]} {path}" for path in report.written if args.dry_run])
    terminal.show(*(f"{verbs[2]} the dataset {name}" for name in report.removed_datasets))
    terminal.show(*(f"{verbs[2]} {path}" for path in report.removed))
    changes = f"{len(report.written):,} written, {len(report.removed):,} removed"
    if args.dry_run:
        changes = f"{len(report.written):,} to write, {len(report.removed):,} to remove"
    terminal.show(
        f"{args.dest}: {plural(report.files, 'file')}, {'all intact' if args.check else changes}."
    )


@contextmanager
def _cluster(address: str | None) -> Iterator[Any]:
    if address is None:
        yield None
        return
    distributed = require("distributed", extra="dask", purpose="--dask")
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as exc:
        hint = "Check the scheduler's address, such as tcp://HOST:8786."
        raise UnavailableError(f"No Dask scheduler answers at {address}.", hint=hint) from exc
    with client:
        yield client.get_executor(pure=False)


def _speed(speed: float | None) -> str:
    return f"{human_size(speed)}/s" if speed else ""


def _use(args: Namespace) -> None:
    from dsfetch.catalog.editing import save_preference

    if bool(args.names) == args.clear:
        raise UsageError("Name a mirror, or give --clear.", hint="Example: dsfetch mirror use cn")
    session = flags.session(args)
    names = []
    for name in args.names:
        mirror = session.mirrors.lookup(name, Path.cwd())[0]
        if name != without_login(name) or without_secrets(name).secrets:
            hint = (
                "Set DSFETCH_MIRROR to it. Or save it with no login, and put that in ~/.netrc, "
                "or define the mirror with `token_env`."
            )
            raise UsageError("A URL with a password or a key is not saved.", hint=hint)
        is_path = "://" not in name and all(mirror.id != m.id for m in session.mirrors.known)
        if is_path and not os.path.isdir(os.path.expanduser(name)):
            progress.warn(f"{name} is not a folder now.")
        names.append(os.path.abspath(os.path.expanduser(name)) if is_path else name)
    path = session.settings.user_file
    save_preference(path, names)
    terminal.show(
        f"Saved in {path}: " + (f"prefer {', '.join(names)}." if names else "no preference.")
    )
    if names:
        _meet_the_labs(args, names)


def _meet_the_labs(args: Namespace, names: list[str]) -> None:
    """So that completion knows their datasets from now on."""
    from dsfetch.resolving.lab_datasets import tell_of_hidden_names
    from dsfetch.session import Session

    with Session({"cache": args.cache, "mirror": names}) as session:
        session.labs.look()
        for lab in session.registry.labs:
            if own := [one.name for its, one in session.registry.on_labs() if its is lab]:
                progress.note(
                    f"{lab.title} has {plural(len(own), 'dataset')}: {some(sorted(own))}."
                )
        for lab, reason in session.labs.failures().items():
            progress.warn(f"{lab.title} could not be asked for its datasets: {reason}.")
        tell_of_hidden_names(session)
