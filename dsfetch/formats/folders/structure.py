"""Which folders are splits, which are classes, and which only hold the others."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from dsfetch import progress
from dsfetch.archives.kinds import ARCHIVE_SUFFIX
from dsfetch.errors import UsageError
from dsfetch.formats.folders import file_names
from dsfetch.formats.folders.file_set import report_left_out
from dsfetch.formats.splits import is_split_word, name_for, split_in
from dsfetch.text import some

Folders = dict[tuple[str, ...], list[str]]  # the files that are directly in each folder
_HOLDER = re.compile(
    r"(?i)images?|imgs?|jpegimages|jpe?g|png|wavs?|audio|recordings|clips|data|files"
    rf"|.+{ARCHIVE_SUFFIX}"  # an archive that was unpacked in the cache
)
_NUMBERED_PART = re.compile(r"(?i)(.*[ _-])?(part|fold|batch|shard|chunk|images?|imgs?)[ _-]*\d+")
_NO_CLASS = ("unlabeled", "unsupervised")


def by_split(root: Path, names: Iterable[str], label: str | None) -> dict[str, Folders]:
    """Each split's folders, relative to it. A split that no folder names has an empty name."""
    grouped: defaultdict[str, list[str]] = defaultdict(list)
    for name in names:
        grouped[name.rpartition("/")[0]].append(name)
    folders = {tuple(filter(None, folder.split("/"))): found for folder, found in grouped.items()}
    folders = _unwrapped(dict(sorted(folders.items())))
    if all(len(path) > 1 and is_split_word(path[1]) and not split_in(path[0]) for path in folders):
        folders = dict(sorted(((b, a, *rest), found) for (a, b, *rest), found in folders.items()))
    splits = _top_splits(root, folders, label) or {"": folders}
    for split, inner in list(splits.items()):
        while (only := _only_folder(inner)) and (
            _HOLDER.fullmatch(only) or (split and split_in(only) == split_in(split))
        ):
            inner = _inside(inner, only)
        tops = _tops(inner)
        for top in (top for top in tops if is_split_word(top) and split_in(top) in _NO_CLASS):
            if len(tops) > 1 and split_in(top) not in splits:  # as IMDB's train/unsup
                splits[split_in(top)] = {(): [n for ns in _inside(inner, top).values() for n in ns]}
                inner = {path: found for path, found in inner.items() if path[:1] != (top,)}
        splits[split] = inner
    return splits


def by_class(root: Path, folders: Folders, label: str | None) -> dict[str, list[str]]:
    """The files of each class. With no folders for classes, all have an empty name."""
    tops = _tops(folders)
    if label == "none" or not tops:
        return _by_name(root, [name for names in folders.values() for name in names], label)
    if label is None:
        aside = {path: names for path, names in folders.items() if "".join(path[:1])[:2] == "__"}
        report_left_out(root, (n for ns in aside.values() for n in ns), " in folders like __x")
        folders = {path: names for path, names in folders.items() if path not in aside}
        _check_classes(root, folders, _tops(folders))
    report_left_out(root, folders.get((), []), " outside the classes' folders")
    found: defaultdict[str, list[str]] = defaultdict(list)
    for path, names in folders.items():
        if path:
            is_last = label == "last"
            inner = path[:-1] if path[1:] and _HOLDER.fullmatch(path[-1]) else path
            found["/".join(inner) if is_last else path[0]] += names
    return found


def _by_name(root: Path, files: list[str], label: str | None) -> dict[str, list[str]]:
    starts = {} if label == "none" else file_names.by_start(files)
    numbers = file_names.by_first_number(starts)
    likely = numbers if len(numbers) > 1 else starts
    if label is None and 1 < len(likely) <= len(files) / 2:
        progress.warn(
            f"{root} is read with no labels. If the names start with classes "
            f"({some(sorted(likely), 4)}), give --label first."
        )
    if label == "first" and numbers:
        progress.warn(
            f"The classes of {root} are the numbers that start the names. "
            f"For {some(sorted(starts), 3)}, give --label last."
        )
        return numbers
    return starts if starts and (label == "first" or (label and numbers)) else {"": files}


def has_classes(folders: Folders) -> bool:
    return bool(_tops(folders))


def is_for_storage(folder: str) -> bool:
    return bool(_HOLDER.fullmatch(folder) or _NUMBERED_PART.fullmatch(folder))


def _check_classes(root: Path, folders: Folders, tops: list[str]) -> None:
    if any(re.fullmatch(r"(?i)images|imgs|jpegimages", top) for top in tops):
        raise UsageError(
            f"The folders of {root} do not look like classes: {some(tops)}.",
            hint="Give the one folder that you mean. If they are classes, give --label first.",
        )
    if any(map(is_for_storage, tops)):
        progress.warn(f"The classes of {root} are {some(tops, 3)}. If they are not, give --label.")
    if odd := list(filter(is_split_word, tops)) or tops * all(map(split_in, tops)):
        progress.warn(
            f"The folder {odd[0]} of {root} is read as a class. If it is a split, give that "
            "folder alone; if not, --label first says so."
        )
    inner = Counter(top for top, _ in {path[:2] for path in folders if len(path) > 1})
    if inner and max(inner.values()) > 1:
        progress.warn(
            f"The classes of {root} are its {len(tops):,} outer folders, as with --label first. "
            f"For the {len(folders):,} inner ones, give --label last."
        )


def _tops(folders: Folders) -> list[str]:
    return list(dict.fromkeys(path[0] for path in folders if path))


def _only_folder(folders: Folders) -> str:
    tops = _tops(folders)
    return tops[0] if len(tops) == 1 and () not in folders else ""


def _inside(folders: Folders, top: str) -> Folders:
    return {path[1:]: names for path, names in folders.items() if path[:1] == (top,)}


def _unwrapped(folders: Folders) -> Folders:
    """Without the folder that an archive puts around everything."""
    while only := _only_folder(folders):
        inner = _inside(folders, only)
        holds_splits = len({split_in(top) for top in _tops(inner)} - {""}) > 1
        is_wrapper = () not in inner and not split_in(only)
        if not (holds_splits or is_wrapper or _HOLDER.fullmatch(only)):
            break
        folders = inner
    return folders


def _top_splits(root: Path, folders: Folders, label: str | None) -> dict[str, Folders]:
    """`train` may be a class, and so may `test_tube`. The folders beside them decide."""
    tops = _tops(folders)
    named = [top for top in tops if split_in(top) or is_split_word(top)]
    exact = list(filter(is_split_word, named))
    nested = {path[0] for path in folders if len(path) > 1}.intersection(named)
    is_sure = len(exact) > 1 or nested.intersection(exact) or len(set(map(split_in, nested))) > 1
    if not named or not (is_sure or len(named) == len(tops)):
        return {}
    if not (exact or nested) and len(set(map(split_in, named))) < len(named):
        if label is not None or len(set(map(split_in, named))) == 1:
            return {}
        raise UsageError(
            f"It is not clear whether the folders of {root} are splits or classes: {some(named)}.",
            hint="If they are classes, give --label first. If not, arrange them as SPLIT/CLASS.",
        )
    splits: dict[str, Folders] = {}
    for top in sorted(named, key=lambda top: (top not in exact, len(top))):
        if name_for(top) in splits:
            progress.warn(f"{root}: {top} is a split of its own, and no part of {name_for(top)}.")
        splits[top if name_for(top) in splits else name_for(top)] = _inside(folders, top)
    classes = {top for inner in splits.values() for top in _tops(inner)}
    left_out = list(folders.get((), []))
    for top in (top for top in tops if top not in named):
        inner = _inside(folders, top)
        if _tops(inner) and classes.issuperset(_tops(inner)):
            splits[top] = inner
        else:
            left_out += (name for names in inner.values() for name in names)
    report_left_out(root, left_out, " outside the splits' folders")
    return dict(sorted(splits.items()))
