"""More changes, for a process that was running before the variables were set, and outlives them.

urllib and httpx read the proxy variables when a client is made. Here each client is made as it
would be without dsfetch, and is led to the proxy for one request at a time. So it does not matter
when it was made. A client with a proxy of its own choice is left alone.
"""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from dsfetch.proxy.child import startup
from dsfetch.proxy.child.startup import Patches

# Where libraries keep the folders that they read from the variables.
_CACHE_PATHS = {
    "huggingface_hub.constants": (
        "HF_HUB_CACHE",
        "HUGGINGFACE_HUB_CACHE",
        "HF_ASSETS_CACHE",
        "HF_XET_CACHE",
    ),
    "datasets.config": ("HF_DATASETS_CACHE", "DOWNLOADED_DATASETS_PATH", "EXTRACTED_DATASETS_PATH"),
    "transformers.utils.hub": ("TRANSFORMERS_CACHE",),
    "gensim.downloader": ("BASE_DIR", "base_dir"),
    "tensorflow_datasets.core.constants": ("DATA_DIR",),
}


def patch_this_process(
    folder: str, proxy_url: str, users_proxies: dict[str, str], caches: dict[str, list[str]]
) -> Patches:
    """`caches` has each library's real folder, and its empty one."""
    route = _Route(proxy_url, users_proxies)
    changes: dict[str, startup.Change] = {
        "urllib.request": route.lead_urllib,
        "httpx": route.lead_httpx,
        "httpx2": route.lead_httpx,
    }
    patches = Patches(folder, {**startup.FOR_ANY_PROCESS, **changes})
    # pooch's folder holds the others, and no library keeps it.
    pairs = [pair for name, pair in caches.items() if name != "pooch"]
    _move_cache_paths(pairs)
    patches.at_undo(lambda: _move_cache_paths([pair[::-1] for pair in pairs]))
    if "nltk" in caches:
        _reset_nltk_downloader(caches["nltk"])
        patches.at_undo(lambda: _reset_nltk_downloader(caches["nltk"][::-1]))
    return patches


def _move_cache_paths(pairs: list[list[str]]) -> None:
    for module, names in _CACHE_PATHS.items():
        values = getattr(sys.modules.get(module), "__dict__", {})
        for name in filter(values.get, names):
            for old, new in pairs:
                if (path := startup.moved(values[name], old, new)) is not values[name]:
                    values[name] = path
                    break


def _reset_nltk_downloader(pair: list[str]) -> None:
    """`nltk.download` has chosen its folder, and remembers the index and what is installed."""
    if module := sys.modules.get("nltk.downloader"):
        downloader = module._downloader
        downloader.download_dir, downloader._index = pair[1], None


class _Route:
    def __init__(self, proxy_url: str, users_proxies: dict[str, str]) -> None:
        self._url = proxy_url
        self._users = users_proxies

    @property
    def _is_set(self) -> bool:
        """False once the program has put another proxy in the variables."""
        return os.environ.get("https_proxy") == self._url

    def _getproxies(self, getproxies: Callable[[], dict[str, str]]) -> dict[str, str]:
        return dict(self._users) if self._is_set else getproxies()

    def lead_urllib(self, patches: Patches, module: Any) -> None:
        def make(original: Any, handler: Any, proxies: Any = None) -> None:
            original(handler, self._getproxies(module.getproxies) if proxies is None else proxies)

        def open_url(original: Any, opener: Any, request: Any, data: Any = None) -> Any:
            scheme = request.type
            handlers = [one for one in opener.handlers if isinstance(one, module.ProxyHandler)]
            own = next(filter(None, (handler.proxies.get(scheme) for handler in handlers)), None)
            is_usual = own == self._users.get(scheme) and not request.has_proxy()
            if not (self._is_set and scheme in ("http", "https") and is_usual):
                return original(opener, request, data)
            if not request._tunnel_host:
                module.ProxyHandler({}).proxy_open(request, self._url, scheme)
            plain = copy.copy(opener)
            plain.handle_open = {
                kind: [handler for handler in chain if handler not in handlers]
                for kind, chain in opener.handle_open.items()
            }
            return original(plain, request, data)

        patches.wrap(module.ProxyHandler, "__init__", make)
        patches.wrap(module.OpenerDirector, "_open", open_url)

    def lead_httpx(self, patches: Patches, httpx: Any) -> None:
        from urllib.request import proxy_bypass

        through_us: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()

        def choose(original: Any, client: Any, url: Any) -> Any:
            usual = original(client, url)
            is_plain = type(usual) in (httpx.HTTPTransport, httpx.AsyncHTTPTransport)
            if not (self._is_set and client.trust_env and is_plain):
                return usual
            pool = usual._pool
            if proxy_bypass(url.host) or not self._is_usual_pool(pool, url.scheme):
                return usual
            if usual not in through_us:
                through_us[usual] = type(usual)(
                    verify=pool._ssl_context or True,
                    http2=pool._http2,
                    limits=httpx.Limits(max_connections=pool._max_connections),
                    proxy=httpx.Proxy(self._url),
                )
            return through_us[usual]

        def close() -> None:
            for transport in list(through_us.values()):
                if isinstance(transport, httpx.HTTPTransport):
                    transport.close()

        patches.wrap(httpx._utils, "getproxies", self._getproxies)
        patches.wrap(httpx.Client, "_transport_for_url", choose)
        patches.wrap(httpx.AsyncClient, "_transport_for_url", choose)
        patches.at_undo(close)

    def _is_usual_pool(self, pool: Any, scheme: str) -> bool:
        """Whether it goes where the user's variables lead."""
        users = self._users.get(scheme) or self._users.get("all")
        own = getattr(pool, "_proxy_url", None)
        if pool._uds or not (own and users):
            return not (pool._uds or own or users)
        address = urlsplit(users if "://" in users else f"http://{users}")
        return (own.host.decode(), own.port) == (address.hostname, address.port)
