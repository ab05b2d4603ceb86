"""Optional packages, imported when a feature first needs them."""

from __future__ import annotations

import importlib
from typing import Any

from dsfetch.errors import LocalError


def require(module: str, *, extra: str, purpose: str) -> Any:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as exc:
        raise LocalError(
            f"{purpose} needs `{module}`, which cannot be imported ({exc}).",
            hint=f"In dsfetch's source folder, run: pip install '.[{extra}]'",
        ) from exc
