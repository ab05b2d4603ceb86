"""`load`: one split, ready to index. When it is cached, this only maps its files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from dsfetch.catalog.settings import Options, check_keywords
from dsfetch.errors import UsageError, local_errors
from dsfetch.formats.images.sequence import ImageSequence, Viewing
from dsfetch.fs import StrPath
from dsfetch.model import Dataset
from dsfetch.operations.split import load_split
from dsfetch.workspace.loading.naming import dataset_or_paths, has_arrays, split_of
from dsfetch.workspace.session import Session

_SAID = ("label", "shape", "dtype", "channel_order", "header", "separator", "encoding")


@local_errors()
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
    session = Session(cast("Options", options))
    viewing = Viewing(size, pil, transform, target_transform)
    values = (label, shape, dtype, channel_order, header, separator, encoding)
    said = {key: value for key, value in zip(_SAID, values, strict=True) if value is not None}
    source = dataset_or_paths(session, name)
    if isinstance(source, Dataset) and source.read and said:
        message = f"The entry of {source.label} says how it is read."
        raise UsageError(message, hint=f"Leave out {min(said)}=.")
    if (scenes := _in_place(session, source, split, for_reader)) is not None:
        return viewing.of(scenes)
    check_keywords(for_reader, [*Viewing._fields, *_SAID])
    if isinstance(source, Dataset) and has_arrays(source):  # this imports no reader
        return viewing.of(load_split(session, source, split_of(source, split)))
    from dsfetch.formats.options import checked
    from dsfetch.operations.loaded.reference import open_loaded

    loaded = open_loaded(session, source, split, checked(**said))
    if isinstance(loaded, ImageSequence):
        return viewing.of(loaded)
    if viewing != Viewing():
        hint = "Leave out size=, pil=, transform= and target_transform=."
        hint += ' For a Parquet file\'s images with no labels, give label="none".'
        raise UsageError(f"{loaded.name} is a table, not images.", hint=hint)
    return loaded


def _in_place(session: Session, source: Any, split: str, keywords: dict[str, Any]) -> Any:
    """Cityscapes, which has keywords of its own. None for any other source."""
    if isinstance(source, Dataset):
        if not source.read or "splits" in source.read:
            return None
        from dsfetch.workspace.loading.published import open_in_place

        return open_in_place(session, source, split, keywords)
    if not (source[0] / "leftImg8bit").is_dir():
        return None
    from dsfetch.formats.cityscapes import scenes

    check_keywords(keywords, scenes.KEYWORDS)
    return scenes.read_cityscapes(source[0], split, **keywords)
