"""Reading TOML that people wrote, with errors that name the file and the key."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from dsfetch.errors import UsageError
from dsfetch.text import encoding_of, nearest

FORMAT = 1
T = TypeVar("T")
_KINDS = {str: "text in quotes", int: "a whole number", bool: "true or false", dict: "a table"}


def read_text(path: Path) -> str:
    """A settings file or list, whichever editor saved it, with LF line ends."""
    return as_text(path.read_bytes(), path)


def as_text(data: bytes, path: object) -> str:
    try:
        text = data.decode(encoding_of(data))
    except UnicodeError as exc:
        line = data.count(b"\n", 0, getattr(exc, "start", 0)) + 1
        raise UsageError(
            f"{path}: line {line} is not UTF-8 text.", hint="Save the file as UTF-8."
        ) from exc
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_merged(text: str, path: Path) -> None:
    if found := re.search(r"(?ms)^<{7}( [^\n]*)?$.*^>{7}( |$)", text):
        line = text.count("\n", 0, found.start()) + 1
        raise UsageError(
            f"{path} has git's conflict markers, from line {line}.",
            hint="Finish the merge. To keep the datasets of both sides, delete only the lines "
            "that start with <<<<<<<, ======= and >>>>>>>.",
        )


def read_table(path: Path) -> Table:
    try:
        return Table(tomllib.loads(text := read_text(path)), str(path))
    except (tomllib.TOMLDecodeError, RecursionError) as exc:
        check_merged(text, path)
        raise UsageError(
            f"{path} is not valid TOML: {exc}.",
            hint="Correct that line. Text needs straight quotes; a Windows path, single ones.",
        ) from exc


class Table:
    """A TOML or JSON table that checks each value as it is taken."""

    def __init__(self, values: dict[str, Any], source: str, prefix: str = "") -> None:
        self.values = values
        self.source = source
        self._prefix = prefix

    def error(
        self, key: str, problem: str, hint: str = "Correct it, then run the command again."
    ) -> UsageError:
        where = f"{self._prefix}{key}".rstrip(".")
        return UsageError(f"{self.source}: `{where}` {problem}.", hint=hint)

    def allow(self, *keys: str) -> None:
        """Refuse other keys. A newer format is reported first, since it explains them."""
        if "format" in keys and not 1 <= (version := self.get("format", int, FORMAT)) <= FORMAT:
            raise self.error(
                "format",
                f"is {version}, but this dsfetch reads format {FORMAT}",
                "Upgrade dsfetch." if version > FORMAT else f"Set it to {FORMAT}.",
            )
        for key in self.values:
            if key not in keys:
                hint = f"{nearest(key, keys)}The keys here: {', '.join(keys)}."
                raise self.error(key, "is not a known key", hint)

    def get(self, key: str, kind: type[T], default: T) -> T:
        value = self.values.get(key, default)
        if key in self.values and type(value) is not kind:
            raise self.error(key, f"must be {_KINDS[kind]}")
        return value  # type: ignore[no-any-return]

    def text(self, key: str) -> str:
        return self.get(key, str, "").strip()

    def texts(self, key: str) -> tuple[str, ...]:
        """A list of text. A lone string counts as a list of one."""
        value = self.values.get(key, [])
        items = [value] if isinstance(value, str) else value
        if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
            raise self.error(key, 'must be a list of text, like ["a", "b"]')
        return tuple(item.strip() for item in items)

    def among(self, key: str, choices: Iterable[str], listed_in: str) -> tuple[str, ...]:
        for item in (items := self.texts(key)):
            if item not in choices:
                raise self.error(key, f"names {item!r}, which is not in the entry's `{listed_in}`")
        return items

    def table(self, key: str) -> Table:
        return Table(self.get(key, dict, {}), self.source, f"{self._prefix}{key}.")

    def named_tables(self, key: str) -> Iterator[tuple[str, Table]]:
        parent = self.table(key)
        return ((name, parent.table(name)) for name in parent.values)

    def tables(self, key: str) -> list[Table]:
        value = self.values.get(key, [])
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            raise self.error(key, f"must be a list of tables, each headed [[{self._prefix}{key}]]")
        return [
            Table(item, self.source, f"{self._prefix}{key}[{index}].")
            for index, item in enumerate(value)
        ]
