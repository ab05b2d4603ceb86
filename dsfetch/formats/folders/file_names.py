"""What the names of pictures say: that they are masks, or which class they are."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dsfetch import progress
from dsfetch.formats.folders.listings import stem_of
from dsfetch.text import plural, some

_WORDS = r"masks?|seg(mentations?)?|gt|ground[ _-]?truth|annotations?|labels?"
_MASK = re.compile(rf"(?i)(^|/)({_WORDS})/|[ _-]({_WORDS})(_\d)?\.[^/]*$")
_ENDING = re.compile(rf"(?i)[ _-]({_WORDS})(_\d)?$")
_INPUT = re.compile(r"(?i)(^|/|_)(images?|imgs?|inputs?|originals?|raw|rgb)/")
_SIGNS = ("mask", "seg", "gt", "truth", "annotation", "label")
_LOSSLESS = (".png", ".gif", ".tif", ".tiff", ".bmp")
_NUMBER_FIRST = re.compile(r"(\d+)[ _-][^\W\d_]")
_CLASS = re.compile(r"(.*[^\W\d_])[ ._(-]*\d+\)?")


def without_masks(root: Path, names: Sequence[str]) -> Sequence[str]:
    """A mask is named as one, and has the name of another picture."""
    if not any(map("\0".join(names).lower().__contains__, _SIGNS)):
        return names
    suspects = {name for name in names if name.lower().endswith(_LOSSLESS) and _MASK.search(name)}
    others = {name: stem_of(name) for name in names if name not in suspects} if suspects else {}
    stems, inputs = set(others.values()), {s for name, s in others.items() if _INPUT.search(name)}
    masks = {name for name in suspects if stem_of(name) in inputs}
    masks |= {
        n for n in suspects if (base := _ENDING.sub("", stem_of(n))) != stem_of(n) and base in stems
    }
    if twins := sorted(name for name in suspects - masks if stem_of(name) in stems):
        progress.warn(f"These may be masks, but are read as items: {some(twins, 3)} in {root}.")
    if masks:
        progress.warn(
            f"Left out {plural(len(masks), 'mask')} in {root}: {some(sorted(masks), 3)}. "
            "If they are not masks, give --label first."
        )
    return [name for name in names if name not in masks]


def by_start(names: Sequence[str]) -> dict[str, list[str]]:
    """For names like cat.0.jpg, the files of each class. Otherwise nothing."""
    found = defaultdict(list)
    for name in names:
        if not (named := _CLASS.fullmatch(stem_of(name))):
            return {}
        found[named[1]].append(name)
    return found


def by_first_number(classes: dict[str, list[str]]) -> dict[str, list[str]]:
    """For names like 7_jackson_32.wav, where the number alone may be the class."""
    found: defaultdict[str, list[str]] = defaultdict(list)
    for start, names in classes.items():
        if not (number := _NUMBER_FIRST.match(start)):
            return {}
        found[number[1]] += names
    return found
