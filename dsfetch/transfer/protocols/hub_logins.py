"""The hubs' logins, from where their own clients keep them."""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from dsfetch import progress
from dsfetch.text import encoding_of


class HubLogin(NamedTuple):
    bases: tuple[str, ...]
    endpoint_variable: str  # where a user has set this, the login is for that place alone
    headers: Callable[[], dict[str, str]]


def login_headers(url: str) -> dict[str, str]:
    return login.headers() if (login := _login_at(url)) else {}


def is_at_a_hub(url: str) -> bool:
    """A hub gets its login with every request, but needs none for what is public."""
    return bool(_login_at(url)) or any(url.startswith(login.bases) for login in _LOGINS)


def _login_at(url: str) -> HubLogin | None:
    for login in _LOGINS:
        endpoint = _variable(login.endpoint_variable).rstrip("/")
        if url.startswith(f"{endpoint}/" if endpoint else login.bases):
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


def _kaggle() -> dict[str, str]:
    folder = _variable("KAGGLE_CONFIG_DIR") or "~/.kaggle"
    if token := _variable("KAGGLE_API_TOKEN") or _text_in(f"{folder}/access_token"):
        return _bearer(token)
    user, key = _variable("KAGGLE_USERNAME"), _variable("KAGGLE_KEY")
    if not (user and key):
        user, key = _kaggle_json(f"{folder}/kaggle.json")
    login = base64.b64encode(f"{user}:{key}".encode()).decode()
    return {"Authorization": f"Basic {login}"} if user and key else {}


@cache
def _kaggle_json(path: str) -> tuple[str, str]:
    try:
        saved = json.loads(_text_in(path) or '{"username": "", "key": ""}')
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
)
