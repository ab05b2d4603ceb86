"""Protobuf's text format, read with no schema so that forks' fields do no harm."""

from __future__ import annotations

import codecs
import re
import warnings
from pathlib import Path
from typing import Any

from dsfetch.errors import DataError
from dsfetch.formats.text.encodings import bad_line, read_lines

Fields = dict[str, list[Any]]  # each field's values: text, numbers, or more fields
_LARGEST = 16 << 20
_MOST_TOKENS = 1_000_000
_DEEPEST = 50
_TOKEN = re.compile(r"""#.*|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+'|[-+.\w]+|\S""")
_CLOSERS = {"{": "}", "<": ">"}


def parse(path: Path) -> Fields:
    tokens: list[tuple[str, int]] = []
    size = 0
    for number, line in enumerate(read_lines(path), 1):
        if (size := size + len(line)) > _LARGEST:
            raise DataError(f"{path} is over 16 MiB, which is the limit for a prototxt.")
        for found in _TOKEN.finditer(line):
            if found[0] in ("'", '"'):
                raise bad_line(path, number, "a quote is not closed")
            if found[0][0] != "#":
                tokens.append((found[0], number))
            if len(tokens) > _MOST_TOKENS:
                raise DataError(f"{path} has over {_MOST_TOKENS:,} words, which is the limit.")
    parser = _TokenReader(tokens)
    try:
        return parser.message("", 0)
    except ValueError as exc:
        raise bad_line(path, parser.line, exc) from exc


class _TokenReader:
    def __init__(self, tokens: list[tuple[str, int]]) -> None:
        self._tokens = tokens[::-1]
        self.line = 1

    def message(self, closer: str, depth: int) -> Fields:
        if depth > _DEEPEST:
            raise ValueError("blocks are nested too deeply")
        fields: Fields = {}
        while (name := self._take()) != closer:
            if not re.fullmatch(r"[A-Za-z_]\w*", name):
                raise ValueError(
                    f"{name!r} is not a field's name" if name else f"a {closer} is missing"
                )
            has_colon = self._skip(":")
            values = fields.setdefault(name, [])
            if self._skip("["):
                while not self._skip("]"):
                    values.append(self._value(name, True, depth))
                    self._skip(",")
            else:
                values.append(self._value(name, has_colon, depth))
            _ = self._skip(",") or self._skip(";")
        return fields

    def _value(self, name: str, has_colon: bool, depth: int) -> Any:
        token = self._take()
        if token in _CLOSERS:
            return self.message(_CLOSERS[token], depth + 1)
        if not has_colon or not re.match(r"""[-+.\w"']""", token):
            raise ValueError(f"{name} needs a colon and a value")
        if token[0] in "\"'":
            pieces = [token[1:-1]]
            while self._peek()[:1] in ("'", '"'):
                pieces.append(self._take()[1:-1])
            with warnings.catch_warnings(action="ignore"):
                unescaped = codecs.decode("".join(pieces).encode(), "unicode_escape")
            return unescaped.encode("latin-1", "replace").decode(errors="replace")
        if re.fullmatch(r"-?(0[xX][0-9a-fA-F]{1,16}|0[0-7]{0,22}|[1-9][0-9]{0,19})", token):
            return int(token, 8 if re.match(r"-?0[0-7]", token) else 0)
        return token

    def _peek(self) -> str:
        return self._tokens[-1][0] if self._tokens else ""

    def _take(self) -> str:
        token, self.line = self._tokens.pop() if self._tokens else ("", self.line)
        return token

    def _skip(self, token: str) -> bool:
        return self._peek() == token and bool(self._take())
