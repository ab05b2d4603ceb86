"""Where each system keeps caches and settings."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Literal

Purpose = Literal["user_cache", "user_config", "site_config"]
_ON_LINUX = {
    "user_cache": ("XDG_CACHE_HOME", "~/.cache"),
    "user_config": ("XDG_CONFIG_HOME", "~/.config"),
    "site_config": ("XDG_CONFIG_DIRS", "/etc/xdg"),
}


def system_folder(purpose: Purpose) -> Path:
    # Importing platformdirs is a quarter of what a warm load adds, so the plain case skips it.
    if sys.platform == "linux" and "ANDROID_ROOT" not in os.environ:
        variable, usual = _ON_LINUX[purpose]
        base = os.environ.get(variable) or os.path.expanduser(usual)
        if os.path.isabs(base) and ":" not in base:
            return Path(base, "dsfetch")

    from platformdirs import PlatformDirs

    return Path(getattr(PlatformDirs("dsfetch", appauthor=False), f"{purpose}_path"))
