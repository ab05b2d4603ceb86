"""The words by which people name splits."""

from __future__ import annotations

import re
from collections.abc import Collection

_WORDS = {
    "train": ("train", "training", "训练集", "训练"),
    "test": ("test", "testing", "t10k", "测试集", "测试"),
    "val": ("val", "valid", "validation", "validate", "验证集", "验证"),
    "extra": ("extra",),
    "unlabeled": ("unlabeled", "unlabelled"),
    "unsupervised": ("unsupervised", "unsup"),
    "trainval": ("trainval",),
    "dev": ("dev", "development"),
    "eval": ("eval", "evaluation"),
}
_SPLITS = {word: split for split, words in _WORDS.items() for word in words}
_WORD = re.compile(rf"(?<![a-z])({'|'.join(_SPLITS)})(?:set|data|images|list)?(?![a-z])")
_PLAIN = re.compile(
    r"(?<![a-z])((train|test)(ing)?|t10k|val(id(ation)?)?|extra|unlabeled)(?![a-z])"
)


OF_SPLITS = re.compile(r"(?i)split|partition|fold|setid")  # in the name of a file that lists them


def splits_in(name: str) -> set[str]:
    """Each split that a word of a name suggests."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return {_SPLITS[word] for word in _WORD.findall(words)}


def split_in(name: str) -> str:
    """The split that a name suggests, or nothing."""
    found = splits_in(name)
    return next((split for split in _WORDS if split in found), "")


def plain_split_in(name: str) -> str:
    """Only the commonest words, standing alone. They alone rename a source's only split."""
    return split_in(name) if _PLAIN.search(name.lower()) else ""


def is_split_word(name: str) -> bool:
    return name.lower() in _SPLITS or name == "nist"  # `convert qmnist --to png` writes it


def name_for(word: str) -> str:
    """The split's name for a folder or a file. The usual spellings of `val` stay as they are."""
    return word.lower() if word.lower() in ("valid", "validation") else split_in(word) or word


def same_split(wanted: str, names: Collection[str]) -> str:
    """The one of `names` that `wanted` means, so that `val` finds `validation`; or nothing."""

    def meaning(name: str) -> str:
        return _SPLITS.get(str(name).lower(), str(name).lower())

    matches = [name for name in names if meaning(name) == meaning(wanted)]
    if not matches and meaning(wanted) in ("val", "dev"):
        matches = [name for name in names if meaning(name) in ("val", "dev")]
    return wanted if wanted in names else "".join(matches[:1])
