"""`repair`: saving what is intact in a damaged file."""

from __future__ import annotations

from contextlib import nullcontext
from gzip import GzipFile
from pathlib import Path
from typing import Any, get_args

from dsfetch.access import access_to
from dsfetch.arguments import existing_path
from dsfetch.errors import DataError, UsageError, local_errors
from dsfetch.folders import output
from dsfetch.formats import foreign
from dsfetch.formats.detect import detect
from dsfetch.formats.dispatch import FORMATS
from dsfetch.fs import StrPath
from dsfetch.session import Session
from dsfetch.store.in_place import refuse_writing


@local_errors()
def repair(path: StrPath, *, out: StrPath, force: bool = False) -> dict[str, Any]:
    """Write the intact records of a TFRecord or IDX file to `out`. The original is only read.

    Returns the count of `records` kept, and what was `lost`.
    """
    source, target = existing_path(path), Path(out).expanduser()
    if target.exists() and target.samefile(source):
        raise UsageError(f"{target} is the file being repaired.", hint="Give --out another name.")
    refuse_writing(Session({}).cache, target)
    name = detect(source)
    if name == "unknown":  # its one header may be the damage
        name = "tfrecord"
    if name in ("folder", *get_args(foreign.WrongKind)):
        raise foreign.unknown(source)
    if name not in FORMATS or not (copy_intact := FORMATS[name].repair):
        raise DataError(
            f"{source} is {name}, which cannot be repaired.",
            hint="Only TFRecord and IDX files can.",
        )
    with output.one_file(target, access_to([source]), force=force) as stream:
        is_packed = target.name.endswith(".gz")
        packer: Any = GzipFile("", "wb", 6, stream, mtime=0) if is_packed else nullcontext(stream)
        with packer as content:
            report = copy_intact(source, content)
        is_large = source.stat().st_size > 1 << 16
        if not report["records"] and is_large and detect(source) == "unknown":
            raise foreign.unknown(source)
    return {"path": str(target), "format": name, **report}
