"""The SHA256SUMS and MD5SUMS in a folder, which pin the files beside and below them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from dsfetch import progress
from dsfetch.catalog.checksums import parse_line
from dsfetch.concurrently import all_answers
from dsfetch.digest import ALGORITHMS, Pin, digest_of
from dsfetch.model import FileSpec
from dsfetch.sources.listing import check_count
from dsfetch.text import encoding_of, plural, printable, some

_NAMES = {f"{kind}sums{end}" for kind in ("sha256", "sha1", "md5") for end in ("", ".txt")}


class Sums(NamedTuple):
    names: list[str]  # of the sums files
    pins: dict[str, Pin]  # by path

    def pinned(self, file: FileSpec) -> FileSpec:
        pin = self.pins.get(file.name)
        return file._replace(hashes={pin.algorithm: pin.hex}, stamp="") if pin else file

    @property
    def note(self) -> str:
        return f"Its hashes are from {some(self.names, 3)}." if self.names else ""


def read_sums(files: Iterable[FileSpec], read: Callable[[FileSpec], bytes | None]) -> Sums:
    """The strongest hash counts. Among equals, that of the nearest folder does."""
    lists = [file for file in files if file.name.rpartition("/")[2].lower() in _NAMES]
    lists.sort(key=lambda file: (-file.name.count("/"), file.name))
    pins: dict[str, Pin] = {}
    strength = list(ALGORITHMS).index
    for file, data in zip(lists, all_answers(read, lists), strict=True):
        if data is None:
            progress.warn(f"The server refuses {printable(file.name)}, so it pins no file.")
            continue
        for name, pin in _pins_in(file.name, data).items():
            if name not in pins or strength(pin.algorithm) < strength(pins[name].algorithm):
                pins[name] = pin
        pins[file.name] = digest_of(data).pin  # its line about itself cannot be right
        check_count(len(pins))
    return Sums(sorted(file.name for file in lists if file.name in pins), pins)


def warnings_of_absent(names: set[str]) -> list[str]:
    count, first = plural(len(names), "file"), some(sorted(names), 5)
    return [f"The folder's checksums name {count} that it does not have: {first}."] if names else []


def _pins_in(path: str, data: bytes) -> dict[str, Pin]:
    folder, pins, bad = path[: path.rfind("/") + 1], {}, []
    encoding = encoding_of(data)
    text = data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
    for number, line in enumerate(text.split("\n"), 1):
        if (line := line.lstrip().rstrip("\r")) and not line.startswith("#"):
            try:
                file = parse_line(line)
            except ValueError:
                bad.append(str(number))
            else:
                pins[folder + file.name] = file.pin
    if bad:
        progress.warn(
            f"{printable(path)} has {plural(len(bad), 'line')} with no hash and name of a file in "
            f"its folder (line {some(bad, 3)}). The other lines are used."
        )
    return pins
