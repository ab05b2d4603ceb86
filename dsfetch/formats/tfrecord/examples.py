"""TFRecord files and their Examples."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from dsfetch.errors import DataError, local_errors
from dsfetch.formats import protobuf
from dsfetch.formats.samples import Facts, label_counts
from dsfetch.formats.tfrecord import framing, recovery
from dsfetch.fs import StrPath
from dsfetch.text import quoted

LABELS = ("label", "labels", "image/class/label", "image_class", "class", "target", "y")
_LARGEST = 2 << 30  # protobuf's own limit
# Features are read from the start of a file only, so that checking runs at the disk's speed.
_SAMPLE_RECORDS, _SAMPLE_BYTES = 5000, 4 << 20


def read_tfrecord(path: StrPath, *, raw: bool = False) -> Iterator[Any]:
    """Yield each record of a plain, gzip or zlib file, checking its CRCs.

    An Example is a dict of int64 or float32 arrays, bytes (a list, unless there is just one) and
    None for a missing value. A SequenceExample's feature lists join it as lists of those. Any
    other payload, and with `raw` every one, is bytes.
    """
    with local_errors(), framing.open_records(Path(path)) as stream:
        reader = framing.Reader(stream)
        for payload in reader.records(_LARGEST):
            if payload is None:
                raise DataError(f"{path} has a record of over 2 GiB, which is the limit.")
            example = None if raw else _parse(payload)
            yield payload if example is None else _as_dict(example)
    if reader.problem:
        raise DataError(
            f"{path}: {reader.problem} at {reader.offset}.",
            hint=f"If it is a TFRecord file: dsfetch repair {quoted(path)} --out FILE",
        )


def _parse(payload: bytes) -> Any:
    """A SequenceExample, or None. Much else parses as one, so it must have no other fields."""
    example = protobuf.parse("SequenceExample", payload)
    if example is None or not payload:
        return None
    size = example.ByteSize()
    example.DiscardUnknownFields()
    return example if example.ByteSize() == size else None


def _as_dict(example: Any) -> dict[str, Any]:
    values = {_name(entry): _value(entry.value) for entry in example.context.entries}
    for entry in example.lists.entries:
        name = f"feature_lists/{_name(entry)}" if _name(entry) in values else _name(entry)
        values[name] = [_value(step) for step in entry.value.steps]
    return values


def _name(entry: Any) -> str:
    return str(entry.key.decode(errors="replace"))


def _kind(feature: Any) -> str:
    return next((kind for kind in ("bytes", "float", "int64") if feature.HasField(kind)), "none")


def _value(feature: Any) -> Any:
    if (kind := _kind(feature)) == "none":
        return None
    values = getattr(feature, kind).value
    if kind == "bytes":
        return values[0] if len(values) == 1 else list(values)
    return np.array(values, np.float32 if kind == "float" else np.int64)


def inspect(path: Path) -> Facts:
    damage: list[recovery.LostRange] = []
    payloads = recovery.scan(path, damage)
    kinds: dict[str, defaultdict[str, set[str]]] = {
        "features": defaultdict(set),
        "feature_lists": defaultdict(set),
    }
    labels, sampled, size, payload_kind = [], 0, 0, "Example"
    for payload in itertools.islice(payloads, _SAMPLE_RECORDS):
        sampled += 1
        if payload and (example := _parse(payload)) is None:
            payload_kind = "other"
        elif payload:
            for entry in example.context.entries:
                kinds["features"][_name(entry)].add(_kind(entry.value))
                if _name(entry) in LABELS and len(entry.value.int64.value) == 1:
                    labels.append(entry.value.int64.value[0])
            for entry in example.lists.entries:
                kinds["feature_lists"][_name(entry)].update(map(_kind, entry.value.steps))
        if (size := size + len(payload or b"")) > _SAMPLE_BYTES:
            break
    records = sampled + sum(1 for _ in payloads)
    if payload_kind != "other" and kinds["feature_lists"]:
        payload_kind = "SequenceExample"
    facts = {
        "records": records,
        "compression": framing.compression_of(path) or "none",
        "payload": payload_kind,
    }
    for key, found in kinds.items():
        if found and payload_kind != "other":
            facts[key] = {name: sorted(found[name]) for name in sorted(found)}
    facts |= label_counts(labels) if sampled == records else {"features_from_first": sampled}
    return facts | {"damage": [item._asdict() for item in damage]}


def repair(path: Path, out: IO[bytes]) -> Facts:
    damage: list[recovery.LostRange] = []
    records = sum(1 for _ in recovery.scan(path, damage))
    recovery.copy_intact(path, damage, out)
    return {"records": records, "lost": [item._asdict() for item in damage]}
