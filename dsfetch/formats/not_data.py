"""What people end up with in place of the file that they wanted."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal, NamedTuple

from dsfetch.errors import DataError
from dsfetch.formats import foreign
from dsfetch.text import encoding_of, looks_like_html

WrongKind = Literal["empty", "lfs_pointer", "html"]


class WrongFile(NamedTuple):
    format: WrongKind
    what: str
    hint: str

    def error(self, label: object) -> DataError:
        return DataError(f"{label} is {self.what}.", hint=self.hint)


def identify(head: bytes) -> WrongFile | None:
    if not head:
        return WrongFile("empty", "empty", "Get the file again.")
    if head.startswith(b"version https://git-lfs"):
        hint = "Run `git lfs pull` in its repository, or download the file itself."
        return WrongFile("lfs_pointer", "a Git LFS pointer, not the data", hint)
    if looks_like_html(head):
        hint = (
            "A server sent an error or login page in its place. Open it in a browser to see which."
        )
        return WrongFile("html", "an HTML page, not the data", hint)
    return None


def not_a(kind: str, label: object, head: bytes) -> DataError:
    """The error for a file that does not start as a `kind` does."""
    if wrong := identify(head):
        return wrong.error(label)
    return DataError(
        f"{label} is not {kind}: it starts with {head[:8].hex(' ')}.",
        hint="Check that it is the file you meant.",
    )


def is_text(head: bytes, *, is_named_so: bool = False) -> bool:
    text = head.decode(encoding_of(head), errors="replace")
    is_legible = 4 * text.count("\ufffd") < len(text) or len(re.findall("[\n,;\t]", text)) > 2
    return (is_legible or is_named_so) and not re.search(r"[\x00-\x08\x0e-\x19]", text)


def unknown(path: Path) -> DataError:
    """The error for a path of no known format."""
    if other := foreign.identify(path):
        return other.error(path)
    if path.is_dir():
        return DataError(
            f"{path} is a folder whose layout dsfetch does not know.",
            hint="Inspect the files in it.",
        )
    with open(path, "rb") as stream:
        head = stream.read(512)
    if b"\0" in head and 20 * head.count(b"\0") < len(head) and is_text(head.replace(b"\0", b"")):
        message = f"{path} looks like text, but has a NUL at byte {head.index(0):,}."
        return DataError(message, hint="Remove the NUL bytes, or export the file again.")
    return not_a("in a format that dsfetch knows", path, head)
