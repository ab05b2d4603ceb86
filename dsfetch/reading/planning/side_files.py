"""The files beside pictures or sounds that no layout has used. One may hold labels or splits."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from dsfetch.archives.compression import open_content
from dsfetch.errors import DataError
from dsfetch.formats.unclear import UnclearError, Way
from dsfetch.reading.files import Files
from dsfetch.reading.kinds import Kind, kind_of, stem_of, suffix_of
from dsfetch.reading.planning.structure import AS_CLASSES, NO_LABELS
from dsfetch.reading.splits import OF_SPLITS, is_split_word, split_in, splits_in
from dsfetch.text import encoding_of, some

_OF_MASKS = r"masks?|seg(mentations?)?|gt|ground[ _-]?truth|annotations?|labels?"
_MASK = re.compile(rf"(?i)(^|/)({_OF_MASKS})/|[ _-]({_OF_MASKS})(_\d)?\.[^/]*$")
_MASK_ENDING = re.compile(rf"(?i)[ _-]({_OF_MASKS})(_\d)?$")
_INPUT = re.compile(r"(?i)(^|/|_)(images?|imgs?|inputs?|originals?|raw|rgb)/")
_LOSSLESS = (".png", ".gif", ".tif", ".tiff", ".bmp")
_OF_LABELS = re.compile(r"(?i)label|annot|target|truth|(?<![a-z])(gt|y)(?![a-z])")
_BINARY_TABLES = (".mat", ".xls", ".xlsx", ".ods", ".parquet", ".h5", ".hdf5", ".db", ".sqlite")
_WEIGHTS = re.compile(r"(?i)\.h(df)?5$|model|weights")
_TEXTS = (".xml", ".yaml", ".yml", ".arff", ".cls")
_WORD = re.compile(r"[^\s\"',;:/\\\[\]{}<>=|]+")
_MOST_READ = 8 << 20
_MOST_CHECKED = 200  # more than these are each about one item
_VOC = 'torchvision.datasets.VOCDetection({root}, year="{year}", image_set="train")'
_COCO = "torchvision.datasets.CocoDetection({pictures}, {table})"
_YOLO = "ultralytics.YOLO(MODEL).train(data={table})"


def without_masks(files: Files, names: Sequence[str]) -> Sequence[str]:
    """A mask is named as one, and has the name of another picture."""
    text = "\0".join(names).lower()
    if not any(word in text for word in ("mask", "seg", "gt", "truth", "annotation", "label")):
        return names
    suspects = {name for name in names if name.lower().endswith(_LOSSLESS) and _MASK.search(name)}
    others = {name: stem_of(name) for name in names if name not in suspects} if suspects else {}
    stems, inputs = set(others.values()), {s for name, s in others.items() if _INPUT.search(name)}
    masks = {
        name
        for name in suspects
        if (stem := stem_of(name)) in inputs or stem != _MASK_ENDING.sub("", stem) in stems
    }
    files.leave_out(masks, ", as masks")
    return [name for name in names if name not in masks]


def check_not_pairs(files: Files, names: Sequence[str]) -> None:
    """Beside each x.jpg, an x.png is its mask or a copy of it."""
    text = "\0".join(names)
    if ".png" in text and ".jp" in text:
        photos = {name.rpartition(".")[0] for name in names if name.endswith((".jpg", ".jpeg"))}
        twins = [name for name in names if name.endswith(".png") and name[:-4] in photos]
        if 3 * len(twins) > len(names):
            doubt = "each JPEG file has a PNG file of its name, which may be its mask"
            way = AS_CLASSES if any("/" in name for name in twins) else NO_LABELS
            hint = "If they are masks or copies, move them away."
            raise files.unclear(doubt, twins, way._replace(purpose="If all are items"), hint=hint)


def check_for_boxes(files: Files, pictures: Sequence[str], others: Sequence[str]) -> None:
    """Name the layouts of object detection, whose labels are not classes."""
    voc = [name for name in others if re.search(r"(^|/)Annotations/[^/]+\.xml$", name)]
    if voc and (found := next((name for name in pictures if "JPEGImages/" in name), "")):
        inner = found.rpartition("/")[0]
        top = files.folder(inner).parent
        if top.parent.name == "VOCdevkit" and (year := re.fullmatch(r"VOC(\d{4})", top.name)):
            line = _VOC.format(root=_shown(top.parent.parent), year=year[1])
        else:
            line = _VOC.format(root="ROOT", year=2012) + ", once it is at ROOT/VOCdevkit/VOC2012"
        has_masks = not all("JPEGImages/" in name for name in pictures)
        raise _boxes(files, "Pascal VOC", voc, line, inner if has_masks else "")
    stems = set(map(stem_of, pictures)) if others else ()
    yolo = [n for n in others if re.search(r"(^|/)labels/.*\.txt$", n) and stem_of(n) in stems]
    if yolo and all("images/" in name for name in pictures):
        config = next((name for name in others if name.endswith((".yaml", ".yml"))), "")
        line = _YOLO.format(table=_shown(files.path(config)) if config else '"data.yaml"')
        raise _boxes(files, "YOLO", yolo, line)
    for name in [name for name in others if suffix_of(name) == ".json"][:_MOST_CHECKED]:
        text = _text_of(files.path(name))
        is_coco = "coco" in text.lower() or '"annotations"' in text
        if is_coco and '"images"' in text and '"file_name"' in text:
            own = [one for one in pictures if splits_in(one) & splits_in(name)] or pictures
            folder = files.folder(own[0].rpartition("/")[0])
            line = _COCO.format(pictures=_shown(folder), table=_shown(files.path(name)))
            raise _boxes(files, "COCO", [name], line)


def _boxes(
    files: Files, layout: str, names: Sequence[str], line: str, folder: str = ""
) -> UnclearError:
    way = files.only(NO_LABELS.purpose, folder) if folder else NO_LABELS
    message = f"{files.label} has the layout of {layout}, whose boxes dsfetch does not read"
    return UnclearError(f"{message}: {some(names, 3)}.", [way], hint=f"With the boxes: {line}")


def _shown(path: Path) -> str:
    return repr(str(path))


def check_explained(
    files: Files,
    unused: Sequence[str],
    used: Sequence[str],
    items: Sequence[str],
    splits: Collection[str],
    same_labels: Way | None,
) -> None:
    """`same_labels` is the way to the labels that were found, if any were."""
    has_labels, known_splits = same_labels is not None, set(map(split_in, splits))
    stems = set(map(stem_of, items))
    # One for each item: boxes, captions or labels. They cannot give splits.
    sidecars = {name for name in unused if stem_of(name) in stems and not splits_in(stem_of(name))}
    known = {name.rpartition(".")[0] for name in used}  # as train.json, beside train.txt
    rest = [
        name for name in unused if name not in sidecars and name.rpartition(".")[0] not in known
    ]
    names = stems | {name.rpartition("/")[2] for name in items}
    doubtful = [
        name
        for name in rest[:_MOST_CHECKED]
        if _may_say_more(files, name, names, len(items), has_labels, known_splits)
    ]
    if not has_labels:
        doubtful += sorted(name for name in sidecars if kind_of(name) is not Kind.SIDE)
    if doubtful:
        doubt = f"files that dsfetch cannot use may hold the {'splits' if has_labels else 'labels'}"
        hint = "Or save them as a CSV file with the columns file, label and split."
        raise files.unclear(doubt, doubtful, same_labels or NO_LABELS, hint=hint)


def _may_say_more(
    files: Files, name: str, items: set[str], count: int, has_labels: bool, splits: set[str]
) -> bool:
    kind, suffix, stem = kind_of(name), suffix_of(name), stem_of(name)
    is_binary = kind in (Kind.RECORDS, Kind.ARCHIVE) or suffix in _BINARY_TABLES
    if not is_binary and kind not in (Kind.TABLE, Kind.UNKNOWN) and suffix not in _TEXTS:
        return False
    is_settled = has_labels and len(splits) > 1
    if splits_in(stem) - splits or (not is_settled and (splits_in(stem) or OF_SPLITS.search(stem))):
        return True
    if is_binary:
        return not is_settled and not (has_labels and _WEIGHTS.search(name))
    words = set(_WORD.findall(text := _text_of(files.path(name))))
    named = words & items
    if any(not word.isdecimal() for word in named) or len(named) > max(10, count // 2):
        return True
    if suffix in (".json", ".yaml", ".yml") and len(set(filter(is_split_word, words))) > 1:
        return any(map(str.isdecimal, words)) and "[" in text
    is_one_for_each = len(text.split()) > 1 and len(text.strip().splitlines()) - count in (0, 1)
    return not has_labels and (is_one_for_each or bool(_OF_LABELS.search(stem)))


def names_any(path: Path, items: Sequence[str]) -> bool:
    """Whether a text has the name of any of a few files."""
    words = set(_WORD.findall(_text_of(path)))
    return any(not words.isdisjoint({name.rpartition("/")[2], stem_of(name)}) for name in items)


def count_lines(path: Path) -> int:
    return len(_text_of(path).strip().splitlines())


def _text_of(path: Path) -> str:
    """Its start. This only looks for names, so a letter that is not read does no harm."""
    with suppress(DataError, FileNotFoundError), open_content(path) as stream:
        data = stream.read(_MOST_READ)
        return data.decode(encoding_of(data), "replace")
    return ""
