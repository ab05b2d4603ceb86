"""Cityscapes' images and masks, as arrays that batch."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dsfetch import fs
from dsfetch.errors import DataError, UsageError, local_errors
from dsfetch.formats.images import pictures
from dsfetch.formats.images.sequence import ImageSequence, ImageTransforms
from dsfetch.formats.items import Array
from dsfetch.formats.options import Sides
from dsfetch.formats.samples import Facts
from dsfetch.fs import StrPath
from dsfetch.text import plural, some

Transform = Callable[[Any, Any], Any]
IMAGES = "leftImg8bit"
KEYWORDS = ("target", "coarse", "size", "pil", "transform", "target_transform")
_TARGETS = ("train_ids", "label_ids", "instances")
IGNORED = 255
# Name, train id, colour.
LABELS = (
    ("unlabeled", IGNORED, (0, 0, 0)),
    ("ego vehicle", IGNORED, (0, 0, 0)),
    ("rectification border", IGNORED, (0, 0, 0)),
    ("out of roi", IGNORED, (0, 0, 0)),
    ("static", IGNORED, (0, 0, 0)),
    ("dynamic", IGNORED, (111, 74, 0)),
    ("ground", IGNORED, (81, 0, 81)),
    ("road", 0, (128, 64, 128)),
    ("sidewalk", 1, (244, 35, 232)),
    ("parking", IGNORED, (250, 170, 160)),
    ("rail track", IGNORED, (230, 150, 140)),
    ("building", 2, (70, 70, 70)),
    ("wall", 3, (102, 102, 156)),
    ("fence", 4, (190, 153, 153)),
    ("guard rail", IGNORED, (180, 165, 180)),
    ("bridge", IGNORED, (150, 100, 100)),
    ("tunnel", IGNORED, (150, 120, 90)),
    ("pole", 5, (153, 153, 153)),
    ("polegroup", IGNORED, (153, 153, 153)),
    ("traffic light", 6, (250, 170, 30)),
    ("traffic sign", 7, (220, 220, 0)),
    ("vegetation", 8, (107, 142, 35)),
    ("terrain", 9, (152, 251, 152)),
    ("sky", 10, (70, 130, 180)),
    ("person", 11, (220, 20, 60)),
    ("rider", 12, (255, 0, 0)),
    ("car", 13, (0, 0, 142)),
    ("truck", 14, (0, 0, 70)),
    ("bus", 15, (0, 60, 100)),
    ("caravan", IGNORED, (0, 0, 90)),
    ("trailer", IGNORED, (0, 0, 110)),
    ("train", 16, (0, 80, 100)),
    ("motorcycle", 17, (0, 0, 230)),
    ("bicycle", 18, (119, 11, 32)),
)
_TRAIN_IDS = np.array([train_id for _, train_id, _ in LABELS] + [IGNORED], np.int64)
_COLOURS = np.array([colour for _, _, colour in LABELS] + [(0, 0, 0)], np.uint8)


@local_errors()
def read_cityscapes(
    root: StrPath,
    split: str = "train",
    *,
    target: str = "train_ids",
    coarse: bool = False,
    size: Sides | None = None,
    pil: bool = False,
    transform: Transform | None = None,
    target_transform: Callable[[Any], Any] | None = None,
) -> CityscapesSplit:
    """A sequence of `(image, mask)`: uint8 H x W x 3 and int64 H x W.

    `target` is `train_ids` (0 to 18, and 255 to ignore), `label_ids` or `instances`. `size` is
    (height, width). `transform(image, mask)` gets both, so that one crop or flip serves the two.
    `target_transform` gets the mask after that.
    """
    if target not in _TARGETS:
        raise UsageError(
            f"{target!r} is not a target.", hint=f"Choose from: {', '.join(_TARGETS)}."
        )
    scenes = CityscapesSplit(Path(root).absolute(), split, target, coarse)
    return ImageTransforms(size, pil, transform, target_transform).of(scenes)


class CityscapesSplit(ImageSequence):
    def __init__(self, root: Path, split: str, target: str, coarse: bool) -> None:
        self._reference, self._target = (root, split, target, coarse), target
        is_coarse = coarse or split == "train_extra"
        self.pairs, missing = _pair(root, split, is_coarse, target == "instances")
        if missing:
            raise DataError(
                f"{root} has no labels for {plural(len(missing), 'image')}: {some(missing, 3)}.",
                hint="Unpack gtFine_trainvaltest.zip, or for coarse labels gtCoarse.zip, into it.",
            )
        if not self.pairs:
            hint = f"Splits found: {', '.join(splits_in(root)) or 'none'}."
            raise UsageError(f"{root / IMAGES / split} holds no Cityscapes images.", hint=hint)
        self.classes = [
            n for n, train_id, _ in LABELS if target != "train_ids" or train_id != IGNORED
        ]

    def __len__(self) -> int:
        return len(self.pairs)

    def __reduce__(self) -> tuple[Any, ...]:
        return CityscapesSplit, self._reference, self._transforms_state()

    @local_errors()
    def _item(self, index: int) -> tuple[Array, Array]:
        image, stored = self._read(index)
        mask = stored if self._target == "instances" else _label_ids(stored)
        return image, _TRAIN_IDS.take(mask, mode="clip") if self._target == "train_ids" else mask

    def _shown(self, image: Any, label: Any) -> Any:
        if self._pil:
            mask = label.astype(np.int32 if self._target == "instances" else np.uint8)
            image, label = map(pictures.pillow().fromarray, (image, mask))
        item = self.transform(image, label) if self.transform else (image, label)
        return (item[0], self.target_transform(item[1])) if self.target_transform else item

    def _cells(self, count: int) -> list[tuple[Array, str]]:
        return self.previews(count)

    def previews(self, count: int) -> list[tuple[Array, str]]:
        """The first few images, each followed by its mask in colour."""
        cells = []
        for index, (path, _) in enumerate(self.pairs[: -(-count // 2)]):
            image, stored = self._read(index)
            name = path.name.removesuffix(f"_{IMAGES}.png")
            cells += [
                (image, name),
                (_COLOURS.take(_label_ids(stored), axis=0, mode="clip"), "labels"),
            ]
        return cells

    def _read(self, index: int) -> tuple[Array, Array]:
        image_path, mask_path = self.pairs[index]
        image = pictures.Decoder("RGB").array(image_path.read_bytes(), image_path)
        mask = pictures.decode_as_stored(mask_path.read_bytes(), mask_path).astype(np.int64)
        if mask.shape != image.shape[:2]:
            raise DataError(f"{mask_path} has the shape {mask.shape}; its image, {image.shape}.")
        if self._size:
            image = pictures.presented(image, tuple(self._size), pil=False)
            rows, columns = (
                (2 * np.arange(new) + 1) * old // (2 * new)
                for old, new in zip(mask.shape, self._size, strict=True)
            )
            mask = mask[np.ix_(rows, columns)]
        return image, mask


def _label_ids(stored: Array) -> Array:
    """An instance's id is its label's, times 1000, plus its number."""
    return np.where(stored >= 1000, stored // 1000, stored)


def splits_in(root: Path) -> list[str]:
    return [
        path.name for path in fs.children(root / IMAGES) if path.is_dir() and path.name[0] != "."
    ]


def _pair(
    root: Path, split: str, coarse: bool, instances: bool
) -> tuple[list[tuple[Path, Path]], list[str]]:
    quality = "gtCoarse" if coarse else "gtFine"
    kinds = ["instanceIds"] if instances else ["labelIds", "instanceIds"]
    pairs, missing = [], []
    for city in fs.children(root / IMAGES / split):
        for image in fs.children(city):
            if found := re.fullmatch(rf"([^.].*_\d+_\d+)_{IMAGES}\.png", image.name):
                masks = (
                    root / quality / split / city.name / f"{found[1]}_{quality}_{kind}.png"
                    for kind in kinds
                )
                if mask := next(filter(Path.is_file, masks), None):
                    pairs.append((image, mask))
                else:
                    missing.append(image.name)
    return pairs, missing


def optional_files(keywords: Mapping[str, Any]) -> list[str]:
    return ["gtCoarse.zip"] if keywords.get("coarse") else []


def inspect(root: Path) -> Facts:
    counts, damage = {}, []
    for split in splits_in(root):
        pairs, missing = _pair(root, split, not (root / "gtFine" / split).is_dir(), False)
        counts[split] = len(pairs)
        if missing:
            damage.append({"problem": f"{split} has no labels for {some(missing, 3)}"})
    return {"records": sum(counts.values()), "splits": counts, "damage": damage}
