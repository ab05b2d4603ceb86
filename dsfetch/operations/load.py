"""`load`: one split, ready to index. When it is cached, this only maps its files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from dsfetch.catalog.entry import ARRAY_READERS
from dsfetch.catalog.settings import Options, check_keywords
from dsfetch.errors import UsageError, again_if_listing_changes, local_errors
from dsfetch.formats.images.sequence import ImageTransforms
from dsfetch.fs import StrPath
from dsfetch.model import Dataset
from dsfetch.reading.array_split import leased, load_split
from dsfetch.reading.source import source_of
from dsfetch.session import Session

_READING = ("label", "shape", "dtype", "channel_order", "header", "separator", "encoding")


@local_errors()
@again_if_listing_changes
def load(
    name: StrPath | Iterable[StrPath],
    split: str = "train",
    *,
    size: int | Sequence[int] | None = None,
    pil: bool = False,
    transform: Callable[..., Any] | None = None,
    target_transform: Callable[[Any], Any] | None = None,
    label: str | None = None,
    shape: str | Sequence[int] | None = None,
    dtype: Any = None,
    channel_order: str | None = None,
    header: bool | None = None,
    separator: str | None = None,
    encoding: str | None = None,
    **options: Any,
) -> Any:
    """One split of a dataset, an address, a folder or a file. It is downloaded if needed.

    Arrays give a `Split`, picture files a `PhotoSplit`, and tables, text and audio a `TableSplit`.
    `size` is (height, width). With `pil`, images are PIL's. The keywords from `label` on say what
    your own files do not; they are the flags of `convert`.
    """
    for_reader = {key: options.pop(key) for key in options.keys() - Options.__annotations__}
    transforms = ImageTransforms(size, pil, transform, target_transform)
    values = (label, shape, dtype, channel_order, header, separator, encoding)
    stated = {key: value for key, value in zip(_READING, values, strict=True) if value is not None}
    with Session(cast("Options", options)) as session:
        source = source_of(session, name)
        if isinstance(source, Dataset) and source.read and stated:
            message = f"The entry of {source.label} says how it is read."
            raise UsageError(message, hint=f"Leave out {min(stated)}=.")
        if isinstance(source, Dataset) and source.read.get("reader") in ARRAY_READERS:
            check_keywords(for_reader, [*ImageTransforms._fields, *_READING])
            return leased(transforms.of(load_split(session, source, split)), session)
        from dsfetch.reading import advice, reference

        given = {"split": None if split == "train" else split, "size": size, **stated}
        given |= {key: options[key] for key in ("cache", "mirror", "offline") if key in options}
        with advice.ways_on(advice.as_call, source, given):
            loaded = reference.open_loaded(session, source, split, stated, transforms, for_reader)
        return leased(loaded, session)
