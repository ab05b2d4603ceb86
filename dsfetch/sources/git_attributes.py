"""Which files `.gitattributes` gives to Git LFS, and what their pointers say."""

from __future__ import annotations

import codecs
import fnmatch
import re
from collections.abc import Iterable
from typing import NamedTuple

POINTER_SIZES = range(120, 1024)
_POINTER = re.compile(
    rb"version https://(?:git-lfs|hawser)\.github\.com/spec/v1\r?\n"
    rb"oid sha256:([0-9a-f]{64})\r?\nsize (\d{1,18})\s*"
)
_LINE = re.compile(r'\s*(?:"((?:[^"\\]|\\.)*)"|([^\s#!]\S*))\s+(.*)')
_CLASSES = {"[:space:]": " \t", "[:digit:]": "0-9", "[:alpha:]": "a-z", "[:alnum:]": "a-z0-9"}


class Rule(NamedTuple):
    pattern: tuple[str, ...]  # a glob for each part of a path from the repository's root
    is_lfs: bool

    def matches(self, parts: list[str]) -> bool:
        reached = {0}  # how many of the parts the globs so far can take
        for glob in self.pattern:
            if glob == "**":
                reached = set(range(min(reached), len(parts)))
            else:
                left = (at for at in reached if at < len(parts))
                reached = {at + 1 for at in left if fnmatch.fnmatchcase(parts[at], glob)}
            if not reached:
                return False
        return len(parts) in reached


def rules_in(files: Iterable[tuple[str, bytes]]) -> list[Rule]:
    """From each folder and its `.gitattributes`, the outermost first."""
    rules, meanings = [], {"filter=lfs": True}  # a macro adds a word
    for folder, data in files:
        start = [re.sub(r"([*?[])", r"[\1]", part) for part in folder.lower().split("/") if part]
        for found in filter(
            None, map(_LINE.match, data.decode("utf-8-sig", "replace").split("\n"))
        ):
            words = [w for w in found[3].split() if w in meanings or re.match(r"[-!]?filter\b", w)]
            if not words:
                continue
            is_lfs, pattern = meanings.get(words[-1], False), found[2] or _unquoted(found[1])
            if pattern.startswith("[attr]"):
                meanings[pattern.removeprefix("[attr]")] = is_lfs
            else:
                rules.append(Rule((*start, *_globs_in(pattern.lower())), is_lfs))
    return rules


def is_in_lfs(path: str, rules: list[Rule]) -> bool:
    """Case is ignored, as it is by a git that makes pointers on Windows or macOS."""
    parts = path.lower().split("/")
    return next((rule.is_lfs for rule in reversed(rules) if rule.matches(parts)), False)


def pointer_in(data: bytes) -> tuple[str, int] | None:
    """The sha256 and size of the content. A file that was committed without LFS has none."""
    found = _POINTER.fullmatch(data)
    return (found[1].decode(), int(found[2])) if found else None


def _unquoted(text: str) -> str:
    return codecs.escape_decode(text.encode())[0].decode(errors="replace")


def _globs_in(pattern: str) -> list[str]:
    for name, members in _CLASSES.items():
        pattern = pattern.replace(name, members)
    pattern = re.sub(r"\\(.)", lambda one: f"[{one[1]}]" if one[1] in "*?[" else one[1], pattern)
    globs = pattern.replace("[^", "[!").removeprefix("/").split("/")
    globs = globs if "/" in pattern else ["**", *globs]
    return [*globs, "*"] if globs[-1] == "**" else globs
