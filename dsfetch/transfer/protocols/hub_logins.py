"""The hubs' logins, from where their own clients keep them."""

from __future__ import annotations

import base64
import itertools
import json
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import NamedTuple

from dsfetch import progress
from dsfetch.text import encoding_of

# GitHub's file hosts answer 404 to a bad token, even for a public file. So they get the token only
# for a URL that ends with this, as those of a private repository's listing do.
GITHUB_PRIVATE_MARK = "?private"
_GITHUB_API = "https://api.github.com/"
_GITHUB_FILES = ("https://raw.githubusercontent.com/", "https://media.githubusercontent.com/")


class HubLogin(NamedTuple):
    bases: tuple[str, ...]
    endpoint_variable: str  # where a user has set this, the login is for that place alone
    headers: Callable[[], dict[str, str]]
    only: str = ""  # a pattern that the URL must also have

    def covers(self, url: str, endpoint: str = "") -> bool:
        is_there = url.startswith(f"{endpoint}/" if endpoint else self.bases)
        return is_there and bool(re.search(self.only, url))


def login_headers(url: str) -> dict[str, str]:
    return login.headers() if (login := _login_at(url)) else {}


def is_at_a_hub(url: str) -> bool:
    """A hub gets its login with every request, but needs none for what is public."""
    return bool(_login_at(url)) or any(login.covers(url) for login in _LOGINS)


def _login_at(url: str) -> HubLogin | None:
    for login in _LOGINS:
        if login.covers(url, _variable(login.endpoint_variable).rstrip("/")):
            return login
    return None


def hugging_face_login() -> dict[str, str]:
    caches = _variable("XDG_CACHE_HOME") or "~/.cache"
    home = _variable("HF_HOME") or f"{caches}/huggingface"
    token = _variable("HF_TOKEN") or _variable("HUGGING_FACE_HUB_TOKEN")
    return _bearer(token or _text_in(_variable("HF_TOKEN_PATH") or f"{home}/token"))


def _hugging_face() -> dict[str, str]:
    is_kept_back = _variable("HF_HUB_DISABLE_IMPLICIT_TOKEN").upper() in ("1", "ON", "YES", "TRUE")
    return {} if is_kept_back else hugging_face_login()


def _modelscope() -> dict[str, str]:
    token = _variable("MODELSCOPE_API_TOKEN")  # its saved login is a pickle, so is never loaded
    return _bearer(token) | ({"Cookie": f"m_session_id={token}"} if token else {})


def _github() -> dict[str, str]:
    return _bearer(_variable("GH_TOKEN") or _variable("GITHUB_TOKEN"))


def _github_asset() -> dict[str, str]:
    """Without this header, the API describes the file and does not send it."""
    return login | {"Accept": "application/octet-stream"} if (login := _github()) else {}


def _kaggle() -> dict[str, str]:
    """In the order of Kaggle's own client: a token, an older API key, and `kaggle auth login`."""
    config = _variable("XDG_CONFIG_HOME") or "~/.config"
    chosen = _variable("KAGGLE_CONFIG_DIR")
    folders = [chosen] if chosen else ["~/.kaggle", f"{config}/kaggle"]
    if token := _kaggle_token([*folders, "~/.kaggle"]):
        return _bearer(token)
    keys = itertools.chain(
        [(_variable("KAGGLE_USERNAME"), _variable("KAGGLE_KEY"))],
        (_kaggle_json(path, _text_in(path)) for path in (f"{one}/kaggle.json" for one in folders)),
    )
    if pair := next(filter(all, keys), None):
        return {"Authorization": f"Basic {base64.b64encode(':'.join(pair).encode()).decode()}"}
    return _bearer(_kaggle_session(_text_in("~/.kaggle/credentials.json")))


def _kaggle_token(folders: list[str]) -> str:
    if token := _text_in(_variable("KAGGLE_API_V1_TOKEN")):  # in a notebook on Kaggle
        return token
    if stated := _variable("KAGGLE_API_TOKEN"):
        is_a_path = os.path.exists(stated) or re.match(r"[/\\~.]|\w:[/\\]", stated)
        return _text_in(stated) if is_a_path else stated
    paths = (f"{folder}/access_token{suffix}" for folder in folders for suffix in ("", ".txt"))
    return next(filter(None, map(_text_in, paths)), "")


@cache
def _kaggle_session(text: str) -> str:
    """Its token lasts 12 hours. Renewing it would write to a file that is not ours."""
    if not text:
        return ""
    with suppress(ValueError, LookupError, TypeError):
        saved = json.loads(text)
        if datetime.fromisoformat(saved["access_token_expiration"]).timestamp() > time.time():
            return str(saved["access_token"])
    progress.warn(
        "The login in ~/.kaggle/credentials.json has expired or cannot be read, so it is ignored. "
        "To renew it: kaggle auth login --force"
    )
    return ""


@cache
def _kaggle_json(path: str, text: str) -> tuple[str, str]:
    try:
        saved = json.loads(text or '{"username": "", "key": ""}')
        return str(saved["username"]).strip(), str(saved["key"]).strip()
    except (ValueError, LookupError, TypeError):  # the error's own text may quote the key
        progress.warn(f"{path} has no username and key, so it is ignored.")
        return "", ""


def _bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _text_in(path: str) -> str:
    try:
        with open(os.path.expanduser(os.path.expandvars(path)), "rb") as stream:
            data = stream.read(1 << 16)
    except OSError:
        return ""
    return data.decode(encoding_of(data), "replace").strip()


_LOGINS = (
    HubLogin(("https://huggingface.co/", "https://hf.co/"), "HF_ENDPOINT", _hugging_face),
    HubLogin(
        ("https://modelscope.cn/", "https://www.modelscope.cn/", "https://www.modelscope.ai/"),
        "MODELSCOPE_ENDPOINT",
        _modelscope,
    ),
    HubLogin(("https://www.kaggle.com/", "https://api.kaggle.com/"), "", _kaggle),
    HubLogin((_GITHUB_API,), "", _github_asset, only=r"/releases/assets/\d+$"),
    HubLogin((_GITHUB_API,), "", _github),
    HubLogin(_GITHUB_FILES, "", _github, only=re.escape(GITHUB_PRIVATE_MARK) + "$"),
)
