"""Which folders are splits, which are classes, and which only hold the others."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, repeat
from operator import itemgetter

from dsfetch import notes
from dsfetch.formats.unclear import Way
from dsfetch.notes import Code
from dsfetch.reading.files import Files
from dsfetch.reading.kinds import ARCHIVE, stem_of
from dsfetch.reading.splits import is_split_word, name_for, split_in
from dsfetch.text import some

Folders = dict[tuple[str, ...], list[str]]  # the files that are directly in each folder
Groups = list[tuple[str, list[str]]]  # files in order, under their class; empty for none
AS_CLASSES = Way("If the outer folders are the classes", {"label": "first"})
NO_LABELS = Way("For the files with no labels", {"label": "none"})
_INNER_AS_CLASSES = Way("If the inner folders are the classes", {"label": "last"})
_HOLDER = re.compile(
    r"(?i)images?|imgs?|jpegimages|jpe?g|png|wavs?|audio|recordings|clips|data|files"
)
_PART = re.compile(r"(?i)(.*[ _-])?(part|fold|batch|shard|chunk|images?|imgs?)[ _-]*\d+|\d{5}")
_OTHER_SPLIT = re.compile(
    r"(?i)hold.?out|pred(ict(ions?)?)?|inference|public|private|query|gallery"
)
_NO_CLASS = ("unlabeled", "unsupervised")
_NUMBER_FIRST = re.compile(r"(\d+)[ _-][^\W\d_]")
_CLASS_FIRST = re.compile(r"(.*[^\W\d_])[ ._(-]*\d+\)?")


def by_split(files: Files, items: Sequence[str], label: str | None) -> dict[str, Folders]:
    """Each split's folders, relative to it. A split that no folder names has an empty name."""
    folders = _by_folder(items)
    folders = _without_copy(files, _unwrapped(_without_archives(folders, label), files.title))
    tops = _tops(folders)
    may_be_classes = not (any(map(is_split_word, tops)) or all(map(split_in, tops)))
    if may_be_classes and all(len(path) > 1 and is_split_word(path[1]) for path in folders):
        folders = _merged(
            ((split, top, *rest), own) for (top, split, *rest), own in folders.items()
        )
    splits = _top_splits(files, folders, label) or {"": folders}
    for split, inner in list(splits.items()):
        while (only := _only_folder(inner)) and (
            _HOLDER.fullmatch(only) or (split and split_in(only) == split_in(split))
        ):
            inner = _inside(inner, only)
        tops = _tops(inner)
        for top in filter(is_split_word, tops if len(tops) > 1 else ()):
            if split_in(top) in _NO_CLASS and split_in(top) not in splits:  # as IMDB's train/unsup
                splits[split_in(top)] = {(): files_in(_inside(inner, top))}
                inner = {path: names for path, names in inner.items() if path[:1] != (top,)}
        splits[split] = inner
    return splits


def _by_folder(names: Sequence[str]) -> Folders:
    """A folder's files mostly come together, so this takes a step for each run of them."""
    found: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    start = 0
    for folder, run in groupby(map(itemgetter(0), map(str.rpartition, names, repeat("/")))):
        stop = start + len(list(run))
        found[tuple(folder.split("/")) if folder else ()] += names[start:stop]
        start = stop
    return dict(found)


def by_class(files: Files, folders: Folders, label: str | None) -> dict[str, list[str]]:
    """The files of each class. With no classes, all are under an empty name."""
    if label == "none" or not _tops(folders):
        return _by_name(files, files_in(folders), label)
    aside = {path for path in folders if label is None and path and path[0].startswith("__")}
    files.leave_out((name for path in aside for name in folders[path]), " in folders like __x")
    strays = folders.get((), [])
    folders = _merged(
        (_without_holders(path), names)
        for path, names in folders.items()
        if path and path not in aside
    )
    if label is None:
        _check_classes(files, folders, strays)
    files.leave_out(strays, " outside the classes' folders")
    leaves = [path[-1] for path in folders]
    # `benign` is one class under every patient, but `character01` is another in each alphabet.
    is_counted = len({re.sub(r"(?<=\D)\d+$", "#", leaf) for leaf in leaves}) == 1
    is_shared = len(set(leaves)) < len(leaves) and not is_counted
    found: defaultdict[str, list[str]] = defaultdict(list)
    for path, names in folders.items():
        inner = path[-1] if is_shared else "/".join(path)
        found[inner if label == "last" else path[0]] += names
    return found


def files_in(folders: Folders) -> list[str]:
    return [name for names in folders.values() for name in names]


def _check_classes(files: Files, folders: Folders, strays: list[str]) -> None:
    tops = _tops(folders)
    examples = {path[0]: names[0] for path, names in reversed(folders.items())}

    def alone(names: list[str]) -> list[Way]:
        return files.each_alone([_folder_of(examples[top], top) for top in names])

    inner = Counter(path[1] for path in folders if len(path) == 2)
    with_shared = {path[0] for path in folders if path[1:] and inner[path[1]] > 1}
    is_regular = len(with_shared) == len(tops) and 2 * len(inner) <= inner.total()
    if deep := [top for top in tops if (top,) not in folders or is_regular]:
        doubt = "either of two levels of folders may be the classes"
        is_one_of_several = len(deep) == 1 < len(tops)
        ways = AS_CLASSES, _INNER_AS_CLASSES, NO_LABELS, *alone(deep if is_one_of_several else [])
        raise files.unclear(doubt, map(examples.__getitem__, deep), *ways)
    known = set(tops)
    if odd := [p for p in folders if any(is_split_word(part) or part in known for part in p[1:])]:
        doubt = "a class has a folder that is named like a split, or like another class"
        raise files.unclear(doubt, (folders[path][0] for path in odd), AS_CLASSES)
    is_for_storage = all(_PART.fullmatch(top) and not top.isdecimal() for top in tops)
    if is_for_storage or any(re.fullmatch(r"(?i)images|imgs|jpegimages", top) for top in tops):
        doubt = "its folders do not look like classes"
        raise files.unclear(doubt, tops, AS_CLASSES, NO_LABELS, *alone(tops[:2]))
    # Only `train` is an ordinary class as well.
    odd_tops = [top for top in tops if is_split_word(top)]
    if odd_tops and (split_in(odd_tops[0]) != "train" or any(map(_OTHER_SPLIT.fullmatch, tops))):
        doubt = "a folder may be a class or a split"
        raise files.unclear(doubt, odd_tops, AS_CLASSES, *alone(odd_tops[:1]))
    count = sum(map(len, folders.values()))
    if 2 * len(strays) > count or (len(strays) > 9 and 20 * len(strays) > count):
        doubt = "some files are in folders, which may be classes, and others are not"
        raise files.unclear(doubt, strays, AS_CLASSES, NO_LABELS)


def _by_name(files: Files, names: list[str], label: str | None) -> dict[str, list[str]]:
    """For names like cat.0.jpg; or like 7_jackson_32.wav, where the number may be the class."""
    starts: defaultdict[str, list[str]] = defaultdict(list)
    for name in names if label != "none" else ():
        if not (found := _CLASS_FIRST.fullmatch(stem_of(name))):
            return {"": names}
        starts[found[1]].append(name)
    numbers: defaultdict[str, list[str]] = defaultdict(list)
    if all(map(_NUMBER_FIRST.match, starts)):
        for start, own in starts.items():
            numbers[re.split(r"\D", start)[0]] += own
    likely = numbers if len(numbers) > 1 else starts
    if label is None and 1 < len(likely) <= len(names) / 2:
        notes.add(
            Code.NO_LABELS,
            f"{files.label} has no labels. If the names start with classes "
            f"({some(sorted(likely), 4)}), give --label first.",
        )
    if label == "first" and starts:
        return numbers or starts
    return starts if label == "last" and numbers else {"": names}


def check_archives(files: Files, items: Sequence[str]) -> None:
    """For files that no table labels."""
    if flat := _flat_archives(_by_folder(items)):
        as_classes = Way("If each archive is a class", {"label": "first"})
        doubt = "the names of its archives may be classes"
        raise files.unclear(doubt, map("/".join, flat), as_classes, NO_LABELS)


def _flat_archives(folders: Iterable[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """Those with nothing but their own names to tell their files apart."""
    names = {
        path: ARCHIVE.sub("", path[-1]) for path in folders if path and ARCHIVE.search(path[-1])
    }
    flat = sorted(path for path, name in names.items() if not split_in(name))
    return [path for path in flat if flat[1:] and not _PART.fullmatch(names[path])]


def _without_archives(folders: Folders, label: str | None) -> Folders:
    """An archive's name may give a split. It gives a class only if the user says so."""
    archives = {
        path[: at + 1] for path in folders for at, part in enumerate(path) if ARCHIVE.search(part)
    }
    bare = {path: ARCHIVE.sub("", path[-1]) for path in archives}
    classes = set(_flat_archives(folders)) if label in ("first", "last") else ()

    def renamed(path: tuple[str, ...]) -> tuple[str, ...]:
        parts: list[str] = []
        for at, part in enumerate(path):
            if (archive := path[: at + 1]) not in archives:
                parts.append(part)
                continue
            inner = [name for name in path[at + 1 :] if not ARCHIVE.search(name)]
            is_told = any(map(is_split_word, [*parts, *inner[:2]])) or split_in("".join(inner[:1]))
            if archive in classes or (split_in(bare[archive]) and not is_told):
                parts.append(bare[archive] if archive in classes else split_in(bare[archive]))
        return tuple(parts)

    return _merged((renamed(path) if archives else path, names) for path, names in folders.items())


def _unwrapped(folders: Folders, title: str) -> Folders:
    """Without the folders that an archive puts around everything."""
    while only := _only_folder(folders):
        inner = _inside(folders, only)
        holds_splits = len({split_in(top) for top in _tops(inner)} - {""}) > 1
        is_a_class = list(inner) == [()] and only != ARCHIVE.sub("", title)
        if not (holds_splits or _HOLDER.fullmatch(only)) and (split_in(only) or is_a_class):
            break
        folders = inner
    return folders


def _without_copy(files: Files, folders: Folders) -> Folders:
    """Many archives hold the whole dataset again, in a folder inside it."""

    def listing(some_folders: Folders) -> list[tuple[tuple[str, ...], list[tuple[str, int]]]]:
        return [
            (path, sorted((name.rpartition("/")[2], files.size(name)) for name in names))
            for path, names in some_folders.items()
        ]

    tops = set(_tops(folders))
    for top in sorted({path[0] for path in folders if path[1:] and path[1] in tops - {path[0]}}):
        inner, rest = _inside(folders, top), {p: n for p, n in folders.items() if p[:1] != (top,)}
        if not split_in(top) and inner.keys() == rest.keys() and listing(inner) == listing(rest):
            files.leave_out(files_in(inner), f", since {top} is a copy of the rest")
            return rest
    return folders


def _top_splits(files: Files, folders: Folders, label: str | None) -> dict[str, Folders]:
    """`train` may be a class, and so may `test_tube`. The folders beside them decide."""
    tops = _tops(folders)
    named = [top for top in tops if split_in(top) or is_split_word(top)]
    exact, meanings = list(filter(is_split_word, named)), set(map(split_in, named))
    nested = {path[0] for path in folders if len(path) > 1}.intersection(named)
    is_sure = len(exact) > 1 or nested.intersection(exact) or len(set(map(split_in, nested))) > 1
    if not named or not (is_sure or len(named) == len(tops)):
        return {}
    if not (exact or nested) and len(meanings) < len(named):
        if label is not None or len(meanings) == 1:
            return {}
        alone = files.each_alone([_folder_of(folders[top,][0], top) for top in named])
        raise files.unclear("its folders may be splits or classes", named, AS_CLASSES, *alone)
    splits: dict[str, Folders] = {}
    for top in sorted(named, key=lambda top: (top not in exact, len(top))):
        if name_for(top) in splits:
            notes.add(Code.SPLITS, f"{files.label}: {top} is a split of its own.")
        splits[top if name_for(top) in splits else name_for(top)] = _inside(folders, top)
    classes = {top for inner in splits.values() for top in _tops(inner)}
    others: dict[str, Folders] = {top: {} for top in tops if top not in named}
    for path, names in folders.items():
        if path and path[0] in others:
            others[path[0]][path[1:]] = names
    first = _folder_of(files_in(_inside(folders, named[0]))[0], named[0])
    if label is None and (lost := [top for top in others if top in classes]):
        paths = [_folder_of(files_in(others[top])[0], top) for top in others]
        ways = files.only("For the classes outside", *paths), files.only(f"For {named[0]}", first)
        raise files.unclear("some classes lie outside the splits' folders", lost, *ways)
    splits |= {top: own for top, own in others.items() if _tops(own) and classes >= set(_tops(own))}
    rest = {top: files_in(own) for top, own in others.items() if top not in splits}
    left_out = [name for names in rest.values() for name in names]
    share = len(left_out) / len(files_in(folders))
    if label != "none" and share > (0.1 if len(left_out) > 9 or not nested else 0.4):
        if label and not nested:
            return {}
        largest_first = sorted(rest, key=lambda top: -len(rest[top]))
        paths = [*(_folder_of(rest[top][0], top) for top in largest_first[:2]), first]
        alone = files.each_alone(paths) if nested else [AS_CLASSES, *files.each_alone(paths)]
        raise files.unclear("many files lie outside the splits' folders", left_out, *alone)
    files.leave_out([*folders.get((), []), *left_out], " outside the splits' folders")
    return dict(sorted(splits.items()))


def _without_holders(path: Sequence[str]) -> tuple[str, ...]:
    """As in cat/images and cat/cat."""
    return (path[0], *(p for p in path[1:] if p != path[0] and not _HOLDER.fullmatch(p)))


def _folder_of(name: str, folder: str) -> str:
    """A file's name as far as one of its folders; or its own folder, if an archive gave that."""
    before, found, _ = f"/{name}".rpartition(f"/{folder}/")
    return f"{before}/{folder}"[1:] if found else name.rpartition("/")[0]


def _merged(pairs: Iterable[tuple[tuple[str, ...], list[str]]]) -> Folders:
    found: Folders = {}
    for path, names in sorted(pairs, key=lambda pair: pair[0]):
        found[path] = found[path] + names if path in found else names
    return found


def _tops(folders: Folders) -> list[str]:
    return list(dict.fromkeys(path[0] for path in folders if path))


def _only_folder(folders: Folders) -> str:
    tops = _tops(folders)
    return tops[0] if len(tops) == 1 and () not in folders else ""


def _inside(folders: Folders, top: str) -> Folders:
    return {path[1:]: names for path, names in folders.items() if path[:1] == (top,)}
