"""`inspect`, `repair` and `preview`: what a file is, what can be saved of it, and how it looks."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from dsfetch.errors import DataError, UsageError, local_errors
from dsfetch.formats import not_data, sources
from dsfetch.formats.cityscapes import scenes
from dsfetch.formats.detect import detect
from dsfetch.formats.dispatch import FORMATS, resolve
from dsfetch.formats.images import grid
from dsfetch.formats.samples import Samples, each
from dsfetch.fs import StrPath, children
from dsfetch.operations import output
from dsfetch.operations.arguments import existing_path
from dsfetch.operations.convert import dataset_named
from dsfetch.operations.load import load_cityscapes, load_split, readable_splits
from dsfetch.operations.recognise import Recogniser
from dsfetch.operations.session import Session
from dsfetch.operations.split import previews


@local_errors()
def inspect(path: StrPath, *, cache: StrPath | None = None) -> dict[str, Any]:
    """What a file or a folder is: its `format`, whether it is `ok`, and what it holds.

    Damage is reported, under `damage`, and not raised.
    """
    return describe(Recogniser(Session({"cache": cache})), existing_path(path))


def describe(recogniser: Recogniser, path: Path) -> dict[str, Any]:
    name = detect(path)
    facts: dict[str, Any] = {"path": str(path), "format": name, "ok": True}
    if path.is_file():
        facts["size"] = path.stat().st_size
        with suppress(DataError):  # the format's own check says it better
            if registered := recogniser.identify(path):
                facts["registered"] = registered
    try:
        if name in FORMATS:
            facts |= resolve(FORMATS[name].inspect)(path)
        elif name == "folder":
            facts |= _describe_files(recogniser, path)
        elif "registered" not in facts:
            raise _not_data(path)
    except DataError as exc:
        facts |= {"damage": [{"problem": exc.message}], "hint": exc.hint}
    facts["ok"] = not facts.setdefault("damage", [])
    return facts


def _describe_files(recogniser: Recogniser, folder: Path) -> dict[str, Any]:
    """A plain folder is as whole as the files in it whose formats are known."""
    files = [path for path in children(folder) if path.is_file() and not path.name.startswith(".")]
    known = {
        path.name: describe(recogniser, path)
        for path in files
        if detect(path) not in ("unknown", "empty")
    }
    if not known:
        raise _not_data(folder)
    formats = {name: facts["format"] for name, facts in known.items()}
    bad = [name for name, facts in known.items() if not facts["ok"]]
    return {
        "files": formats,
        "damage": [{"problem": f"{name} does not pass; inspect it"} for name in bad],
    }


def _not_data(path: Path) -> DataError:
    if path.is_dir():
        return DataError(f"{path} is a folder of no known layout.", hint="Inspect the files in it.")
    with open(path, "rb") as stream:
        return not_data.not_a("in a format that dsfetch knows", path, stream.read(512))


@local_errors()
def repair(path: StrPath, *, out: StrPath, force: bool = False) -> dict[str, Any]:
    """Write the intact records of a TFRecord or IDX file to `out`. The original is only read.

    Returns the count of `records` kept, and what was `lost`.
    """
    source, target = existing_path(path), Path(out).expanduser()
    if target.exists() and target.samefile(source):
        raise UsageError(f"{target} is the file being repaired.", hint="Give --out another name.")
    name = detect(source)
    if name == "unknown":  # its one header may be the damage
        name = "tfrecord"
    if name not in FORMATS:
        raise _not_data(source)
    if not FORMATS[name].repair:
        raise DataError(
            f"{source} is {name}, which cannot be repaired.",
            hint="Only TFRecord and IDX files can.",
        )
    with output.one_file(target, force=force) as stream:
        report: dict[str, Any] = resolve(FORMATS[name].repair)(source, stream, target.name)
        if (
            not report["records"]
            and detect(source) == "unknown"
            and source.stat().st_size > 1 << 16
        ):
            raise _not_data(source)
    return {"path": str(target), "format": name, **report}


def draw(
    session: Session, names: list[str], split: str | None, count: int, channel_order: str
) -> bytes:
    if dataset := dataset_named(session, names):
        if dataset.read.get("reader") == "cityscapes":
            return grid.draw(
                load_cityscapes(session, dataset, split or "train", {}).previews(count)
            )
        data = load_split(session, dataset, dataset.split(split or readable_splits(dataset)[0]))
        return grid.draw(previews(data, count))
    paths = [existing_path(name) for name in names]
    if detect(paths[0]) == "cityscapes":
        found = scenes.splits_in(paths[0])
        split = split or ("train" if "train" in found else "".join(found[:1]))
        return grid.draw(scenes.read_cityscapes(paths[0], split).previews(count))
    splits = sources.choose_splits(sources.find(paths, channel_order), [split] if split else [])
    source = splits.get("train") or next(iter(splits.values()))
    samples = source.read() if isinstance(source, Samples) else each(source)
    return grid.draw(grid.cells_of(samples, source.classes, count))
