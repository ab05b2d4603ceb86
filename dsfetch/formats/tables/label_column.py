"""Choosing a table's column of labels, and numbering the labels in it."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from dsfetch.errors import UsageError
from dsfetch.text import nearest, some

_USUAL = re.compile(
    r"(labels?|class|classes|target|category|digit|y|标签|类别)([ _]?(id|name|index|idx))?"
)
_LIKELY = re.compile(r"label|class|categor|target")


def is_label_name(name: str) -> bool:
    return bool(_USUAL.fullmatch(name.lower()))


def label_among(names: Sequence[str], stated: str | None, source: object) -> str | None:
    """The one that is stated or named as such. None if there is no sign of one."""
    if stated is not None:
        return stated_label(names, stated, source)
    usual = list(filter(is_label_name, names))
    usual = [name for name in usual if name.lower() == "label"] or usual
    if len(usual) == 1:
        return usual[0]
    if likely := usual or [name for name in names if _LIKELY.search(name.lower())]:
        raise unclear(likely, source)
    return None


def stated_label(names: Sequence[str], stated: str, source: object) -> str | None:
    by_word = {name.lower(): name for name in names} | {name: name for name in names}
    places = {"first": names[0], "last": names[-1]} if names else {}
    if found := (places | by_word).get(stated) or by_word.get(stated.lower()):
        return found
    if stated == "none":
        return None
    hint = f"{nearest(stated, names)}Choose from: {some(list(names), 20)}; or first, last or none."
    raise UsageError(f"{source} has no column {stated!r} for the labels.", hint=hint)


def unclear(names: Sequence[str], source: object) -> UsageError:
    return UsageError(
        f"It is not clear which column of {source} has the labels.",
        hint=f"Say it with --label COLUMN: {some(list(names), 12)}; or none.",
    )


def numbering(names: Collection[str]) -> tuple[dict[str, int], tuple[str, ...]]:
    """Each name's label, and the classes. Names that are all whole numbers keep those."""
    if all(re.fullmatch(r"-?[0-9]{1,18}(\.0)?", name) for name in names):
        numbers = {name: int(name.removesuffix(".0")) for name in names}
        if len(set(numbers.values())) == len(numbers):
            return numbers, ()
    classes = tuple(sorted(names))
    return {name: index for index, name in enumerate(classes)}, classes
