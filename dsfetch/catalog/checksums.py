"""Lists of checksums: Pooch registries, and what sha256sum, md5sum and their BSD versions write."""

from __future__ import annotations

import re
import shlex

from dsfetch.catalog.file_spec import is_url
from dsfetch.catalog.tables import as_text
from dsfetch.digest import HEX_LENGTHS, is_hex
from dsfetch.errors import UsageError
from dsfetch.model import FileSpec, inner_path

_BSD = re.compile(r"\\?(\w+) ?\((.+)\) ?= ?(\w+)")
_HASH_FIRST = re.compile(r"(\\?)([0-9a-fA-F]{32,128})[ \t]+\*?(.+)")
_HINT = "Each line must be `HASH  NAME`, as sha256sum writes it, or Pooch's `NAME HASH [URL]`."


def parse_checksums(data: bytes, path: str) -> list[FileSpec]:
    text = as_text(data, path)
    stripped = enumerate((line.strip() for line in text.split("\n")), 1)
    lines = [(number, line) for number, line in stripped if line and not line.startswith("#")]
    if not lines:
        raise UsageError(
            f"{path} lists no file.", hint="Give URLs, or checksums, one on each line."
        )
    # Decided for the whole list, since one file's name may look like a hash.
    is_pooch = 2 * sum(bool(_HASH_FIRST.fullmatch(line)) for _, line in lines) <= len(lines)
    files: dict[str, FileSpec] = {}
    for number, line in lines:
        try:
            file = parse_line(line, is_pooch)
            if files.setdefault(file.name, file).hashes != file.hashes:
                raise ValueError(f"{file.name} is listed again, with another hash")
        except ValueError as exc:
            raise UsageError(f"{path}: line {number}: {exc}.", hint=_HINT) from exc
    return list(files.values())


def parse_line(line: str, is_pooch: bool = False) -> FileSpec:
    if found := _BSD.fullmatch(line):
        return _file(_unescaped(found[2], line), f"{found[1]}:{found[3]}")
    if not is_pooch:
        if not (found := _HASH_FIRST.fullmatch(line)):
            raise ValueError("it does not start with a hash and a name")
        return _file(_unescaped(found[3], line), found[2])
    fields = shlex.split(line)
    if len(fields) not in (2, 3):
        raise ValueError(f"it has {len(fields)} fields, not 2 or 3")
    return _file(*fields)


def _unescaped(name: str, line: str) -> str:
    if not line.startswith("\\"):
        return name
    return re.sub(r"\\(.)", lambda match: {"n": "\n", "r": "\r"}.get(match[1], match[1]), name)


def _file(name: str, checksum: str, *urls: str) -> FileSpec:
    stated, _, value = checksum.lower().rpartition(":")
    algorithm = next((known for known in HEX_LENGTHS if is_hex(value, known)), None)
    if algorithm is None or stated not in ("", algorithm):
        raise ValueError(f"{checksum[:80]!r} is not a sha256, sha1 or md5")
    path = inner_path(name)
    if not path or "\n" in path or "\r" in path:
        raise ValueError(f"{name!r} is not a path inside the dataset's folder")
    if not all(map(is_url, urls)):
        raise ValueError("its third field is not a URL")
    return FileSpec(path, {algorithm: value}, urls=urls)
