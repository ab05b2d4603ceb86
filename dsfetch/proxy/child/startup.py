"""A child Python runs a copy of this as `sitecustomize`. It may be an old Python, with no dsfetch.

Two libraries ignore the variables that lead to the proxy: aiohttp uses no proxy by default, and
certifi knows only its own CAs.
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every child
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _use_proxy(module: "Any") -> None:
    """aiohttp's own switch for this, `trust_env`, would also make it send logins from .netrc."""
    from urllib.parse import urlsplit
    from urllib.request import proxy_bypass

    send: Any = getattr(module.ClientSession, "_request", None)

    def send_by_proxy(session: "Any", method: str, url: "Any", **keywords: "Any") -> "Any":
        has_own_way = keywords.get("proxy") or getattr(session, "_default_proxy", None)
        is_tcp = type(session.connector) is module.TCPConnector
        host = urlsplit(str(url)).hostname or getattr(
            getattr(session, "_base_url", None), "host", ""
        )
        if is_tcp and host and not (has_own_way or session.trust_env or proxy_bypass(host)):
            keywords["proxy"] = os.environ.get("HTTPS_PROXY")
        return send(session, method, url, **keywords)

    if send is not None:
        module.ClientSession._request = send_by_proxy


def _trust_proxy(module: "Any") -> None:
    if os.path.exists(os.path.join(_HERE, "usual.pem")):
        module.where = lambda: os.path.join(_HERE, "usual.pem")


_CHANGES = {"aiohttp.client": _use_proxy, "certifi": _trust_proxy}


class _AfterImport:
    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _CHANGES:
            return None
        later = [
            f for f in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(f, "find_spec")
        ]
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in later)), None)
        if spec is None or not hasattr(spec.loader, "exec_module"):
            return spec
        load = spec.loader.exec_module

        def load_and_change(module: "Any") -> None:
            load(module)
            if module.__name__ == name:  # one loader may serve a whole zip
                _CHANGES[name](module)

        spec.loader.exec_module = load_and_change
        return spec


def _run_the_hidden_sitecustomize() -> None:
    from importlib import machinery, util

    folders = [os.path.abspath(folder) for folder in sys.path]
    spec = machinery.PathFinder.find_spec("sitecustomize", folders[folders.index(_HERE) + 1 :])
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterImport())
    _run_the_hidden_sitecustomize()
