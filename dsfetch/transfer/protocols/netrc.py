"""Reading a .netrc file. The standard library's reader cannot skip a BOM or read UTF-16."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from pathlib import Path

from dsfetch.text import encoding_of

_WORD = re.compile(r'"((?:[^"\\]|\\.)*)"|((?:[^ \t\n\\]|\\.)+)')
_KEYS_WITH_VALUES = ("machine", "login", "user", "account", "password")


def read_netrc(path: str) -> dict[str, tuple[str, str]]:
    """Each host's user name and password. Raises ValueError for a file that is not a netrc.

    The `default` entry is left out, because its password would go to every mirror.
    """
    data = Path(path).read_bytes()
    entries: dict[str, dict[str, str]] = {}
    entry: dict[str, str] = {}
    for key, value in _pairs(io.StringIO(data.decode(encoding_of(data)), newline=None)):
        if key == "machine":
            entry = entries[value.lower()] = {}
        elif key == "default":
            entry = {}
        else:
            entry["login" if key == "user" else key] = value
    return {host: (e.get("login", ""), e.get("password", "")) for host, e in entries.items()}


def _pairs(lines: Iterator[str]) -> Iterator[tuple[str, str]]:
    key = ""
    for line in lines:
        for found in _WORD.finditer(line):
            word = re.sub(r"\\(.)", r"\1", found[2] or found[1])
            if key:
                yield key, word
                key = ""
            elif word.startswith("#"):
                break
            elif word == "macdef":  # an FTP script, which ends at a blank line
                while next(lines, "").strip():
                    pass
                break
            elif word == "default":
                yield word, ""
            elif word in _KEYS_WITH_VALUES:
                key = word
            else:
                raise ValueError("a word is not a key")
