"""Arguments that may be one value or several."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from dsfetch.errors import UsageError
from dsfetch.fs import StrPath
from dsfetch.model import addresses_like


def as_list(value: StrPath | Iterable[StrPath] | None) -> list[str]:
    if value is None:
        return []
    values = [value] if isinstance(value, str | os.PathLike) else value
    return [os.fspath(item) for item in values]


def existing_path(name: StrPath) -> Path:
    path = Path(name).expanduser()
    if not path.exists():
        raise UsageError(
            f"{path} does not exist.",
            hint=f"Check the path. {addresses_like(os.fspath(name))}".strip(),
        )
    return path
