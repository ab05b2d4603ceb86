"""The names that dsfetch gives to what it makes in a cache. Nothing else there is ever deleted."""

from __future__ import annotations

import os
import re
from pathlib import Path

_KEY, _SHA256, _TOKEN = "[0-9a-f]{16}", "[0-9a-f]{64}", r"[0-9a-f]{8}-\d+-[0-9a-f]{8}"
_HEX = "(?:[0-9a-f]{16}){1,8}"
_OWN = re.compile(
    "|".join(
        (
            rf"blobs/[0-9a-f]{{2}}/{_SHA256}",
            rf"(manifests/)?(datasets|arrays)/[^/]+-{_KEY}",
            rf"manifests/(datasets|arrays)/[^/]+-{_KEY}/(batch-)?{_KEY}\.json",
            rf"holds/[^/-]+-({_KEY}|({_KEY}|{_TOKEN})\.journal)",
            rf"imported/[^/-]+-{_KEY}",
            rf"leases/used/({_SHA256}|(datasets|arrays)\+[^/]+-{_KEY})",
            rf"labs/{_KEY}/(names\.txt|[^/]+\.json|{_SHA256}(\+rest)?\.(toml|txt))",
            rf"(leases|deleting)/({_KEY}|{_TOKEN})",
            rf"partial/{_HEX}\.([0-9a-f]{{8}}|{_TOKEN})",
            rf"arriving/([^/]+-)?{_KEY}",
            rf"quarantine/{_HEX}\.bad",
            rf"sent/{_HEX}\.{_TOKEN}",
            r"aliases/(sha512|sha1|git_sha1|md5|first_download)-[0-9a-f]{32,128}",
            rf"gated/{_SHA256}\.(login|owner)",
            rf"names/{_SHA256}-{_KEY}",
            rf"(stamps|urls|wanted|leaving)/{_KEY}",
            r"url-sites/([0-9a-f]{2})+",
            rf"in-place/[^/-]+-{_KEY}(\.seen)?",
            rf"exports/{_KEY}-{_KEY}",
            r"(hubs|bundled|entries)/[^/]+\.(toml|txt)",
            rf"(.+/)?\.dsfetch-{_TOKEN}\.tmp",
        )
    )
)


def is_ours(home: Path, path: Path) -> bool:
    text, start = str(path), os.path.join(home, "")
    return text.startswith(start) and bool(_OWN.fullmatch(text[len(start) :].replace(os.sep, "/")))


def own_files(home: Path, folder: str) -> list[Path]:
    """Those in one of a cache's folders, in name order."""
    base = home / folder
    return [base / name for name in sorted(own_names(home, folder))]


def own_names(home: Path, folder: str) -> list[str]:
    """For a folder with a file for each blob. A `Path` for each would take most of the time."""
    try:
        return [name for name in os.listdir(home / folder) if _OWN.fullmatch(f"{folder}/{name}")]
    except (FileNotFoundError, NotADirectoryError):
        return []
