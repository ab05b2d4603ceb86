"""The CAs and proxies in the user's settings for other programs, which our variables may hide."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from platformdirs import site_config_dir, user_config_dir

_APPLES_TOOLS = ("/Library/Developer/CommandLineTools", "/Applications/Xcode.app")


def git_settings() -> dict[str, str]:
    """Each `http.sslcainfo` and `http.proxy`, also those that are for one URL."""
    git = shutil.which("git")
    if sys.platform == "darwin" and git == "/usr/bin/git":
        # Without Apple's tools, that one opens a window which offers them.
        git = git if any(map(os.path.exists, _APPLES_TOOLS)) else None
    if git:
        command = [git, "config", "-z", "--get-regexp", r"^http\.(.*\.)?(sslcainfo|proxy)$"]
        with suppress(OSError):
            listing = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).stdout
            pairs = (item.partition("\n") for item in os.fsdecode(listing).split("\0"))
            return {key: value for key, _, value in pairs if value}
    return {}


def wget_settings() -> dict[str, str]:
    """The user's file for wget and for wget2, by the variable that names it. Empty if none."""
    config = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    usual = {"WGETRC": ["~/.wgetrc"], "WGET2RC": [f"{config}/wget/wget2rc", "~/.wget2rc"]}
    found = {}
    for variable, files in usual.items():
        paths = map(os.path.expanduser, [os.environ.get(variable, ""), *files])
        found[variable] = next(filter(os.path.isfile, paths), "")
    return found


def ca_files(git: dict[str, str]) -> list[str]:
    """Files and folders of CAs that the user has named for git, pip, conda, AWS or wget."""
    named = [value for key, value in git.items() if key.endswith("sslcainfo")]
    named += values_in(os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config", "ca_bundle")
    named += values_in("~/.condarc", "ssl_verify")
    for file in _pip_files():
        named += values_in(file, "cert")
    for file in wget_settings().values():
        named += values_in(file, "ca[-_]?certificate")
    return list(filter(os.path.exists, map(os.path.expanduser, named)))


def values_in(file: str, key: str) -> list[str]:
    """Of each line `key = value` or `key: value`. `key` is a pattern."""
    try:
        text = Path(os.path.expanduser(file)).read_text("utf-8", "replace")
    except OSError:
        return []
    values = re.findall(rf"(?im)^[ \t]*{key}[ \t]*[=:][ \t]*(\S.*)$", text)
    return [value.strip().strip("\"'") for value in values]


def _pip_files() -> Iterator[str]:
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    folders = [site_config_dir("pip", False), user_config_dir("pip", False, roaming=True)]
    folders += ["/etc", "~/.pip", "~/pip", "~/.config/pip", sys.prefix]
    folders += filter(None, map(os.environ.get, ("VIRTUAL_ENV", "CONDA_PREFIX")))
    yield from (os.path.join(folder, name) for folder in dict.fromkeys(folders))
    yield from filter(None, [os.environ.get("PIP_CONFIG_FILE")])
