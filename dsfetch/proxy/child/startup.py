"""Changes to Python libraries, for what the variables cannot do, or would do wrongly.

A child runs a copy of this. It may be Python 3.6, with no dsfetch.
"""

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every child
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Change = Callable[["Patches", Any], None]

# In the run's folder.
OUR_CA, USUAL_CAS, MOVED_CACHES = "ca.pem", "usual.pem", "caches.json"


class Patches:
    """Changes each library now if it has been imported, and otherwise when it is."""

    def __init__(self, folder: str, changes: "dict[str, Change] | None" = None) -> None:
        self.folder = folder
        self._changes = dict(changes or FOR_A_CHILD)
        if os.path.exists(self.path(MOVED_CACHES)):
            self._changes.update(_FOR_A_RECORDING)
        self._is_on = True
        self._undoings: list[Callable[[], object]] = []
        sys.meta_path.insert(0, self)
        for name, change in self._changes.items():
            if sys.modules.get(name):
                change(self, sys.modules[name])

    def undo(self) -> None:
        self._is_on = False
        if self in sys.meta_path:
            sys.meta_path.remove(self)
        while self._undoings:
            self._undoings.pop()()

    def at_undo(self, undoing: "Callable[[], object]") -> None:
        self._undoings.append(undoing)

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def wrap(self, owner: "Any", name: str, around: "Callable[..., Any]") -> None:
        """`around` is called with the original function, and then its arguments."""
        from functools import wraps

        original = getattr(owner, name, None)
        if original is None:  # another version, or another package of that name
            return

        @wraps(original)
        def wrapper(*args: "Any", **keywords: "Any") -> "Any":
            if self._is_on:
                return around(original, *args, **keywords)
            return original(*args, **keywords)  # someone has kept it, or has wrapped it in turn

        def unwrap() -> None:
            if getattr(owner, name) is wrapper:
                setattr(owner, name, original)

        setattr(owner, name, wrapper)
        self.at_undo(unwrap)

    def moved_cache(self, name: str) -> "list[str]":
        """A library's real folder, and the empty one that the recording gives it."""
        import json

        with open(self.path(MOVED_CACHES)) as stream:
            return list(json.load(stream).get(name, ()))

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self._changes:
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
            if module.__name__ == name and self._is_on:  # one loader may serve a whole zip
                self._changes[name](self, module)

        spec.loader.exec_module = load_and_change
        return spec


def moved(path: "Any", old: str, new: str) -> "Any":
    """`path`, of the same type, with `new` in place of the folder `old`. Others are unchanged."""
    whole = os.path.abspath(os.path.expanduser(path))
    is_inside = (whole + os.sep).startswith(old + os.sep)
    return type(path)(new + whole[len(old) :]) if is_inside else path


def _trust_in_every_client(patches: Patches, ssl: "Any") -> None:
    """A program may name its own CAs, or may have loaded them before the variables were set."""
    from weakref import WeakSet

    done: WeakSet[Any] = WeakSet()

    def trusting(place_of_server_side: int) -> "Callable[..., Any]":
        def connect(original: "Any", context: "Any", *args: "Any", **keywords: "Any") -> "Any":
            is_server = keywords.get("server_side") or any(args[place_of_server_side:][:1])
            if not is_server and context not in done and os.path.exists(patches.path(OUR_CA)):
                context.load_verify_locations(patches.path(OUR_CA))
                done.add(context)
            return original(context, *args, **keywords)

        return connect

    # truststore may have put a subclass in its place.
    plain = next(kind for kind in ssl.SSLContext.__mro__ if kind.__module__ == "ssl")
    patches.wrap(plain, "wrap_socket", trusting(1))
    patches.wrap(plain, "wrap_bio", trusting(2))


def _trust_in_certifi(patches: Patches, certifi: "Any") -> None:
    """For clients that do not use `ssl`, such as pycurl."""
    usual = patches.path(USUAL_CAS)
    patches.wrap(certifi, "where", lambda where: usual if os.path.exists(usual) else where())


def _keep_a_sessions_settings(patches: Patches, sessions: "Any") -> None:
    """requests lets the variables override a session's own `verify` and `proxies`."""

    def merge(
        original: "Any",
        session: "Any",
        url: str,
        proxies: "Any",
        stream: "Any",
        verify: "Any",
        cert: "Any",
    ) -> "Any":
        if verify is None and os.environ.get("REQUESTS_CA_BUNDLE") == patches.path(USUAL_CAS):
            verify = session.verify
        if session.proxies and proxies is not None:
            own = dict(session.proxies, **proxies)
            proxies = {scheme: own["all"] for scheme in ("http", "https") if "all" in own}
            proxies.update(own)
        return original(session, url, proxies, stream, verify, cert)

    patches.wrap(sessions.Session, "merge_environment_settings", merge)


def _lead_aiohttp(patches: Patches, module: "Any") -> None:
    """aiohttp's own switch for this, `trust_env`, would also make it send logins from .netrc."""
    from urllib.parse import urlsplit
    from urllib.request import proxy_bypass

    def request(send: "Any", session: "Any", method: str, url: "Any", **keywords: "Any") -> "Any":
        has_own_way = keywords.get("proxy") or getattr(session, "_default_proxy", None)
        is_tcp = type(session.connector) is module.TCPConnector
        host = urlsplit(str(url)).hostname or getattr(
            getattr(session, "_base_url", None), "host", ""
        )
        if is_tcp and host and not (has_own_way or session.trust_env or proxy_bypass(host)):
            keywords["proxy"] = os.environ.get("HTTPS_PROXY")
        return send(session, method, url, **keywords)

    patches.wrap(module.ClientSession, "_request", request)


def _empty_nltk(patches: Patches, data: "Any") -> None:
    """NLTK_DATA only adds a folder. Many scripts download only what no folder has."""
    empty = patches.moved_cache("nltk")[1]
    hidden = [folder for folder in data.path if folder != empty]
    data.path[:] = [empty]

    def show_again() -> None:
        named = map(os.path.expanduser, os.environ.get("NLTK_DATA", "").split(os.pathsep))
        unseen = [folder for folder in named if folder and folder not in hidden]
        data.path[:] = [folder for folder in unseen + hidden + data.path if folder != empty]

    patches.at_undo(show_again)


def _empty_pooch(patches: Patches, pooch: "Any") -> None:
    folders = patches.moved_cache("pooch")
    patches.wrap(pooch, "os_cache", lambda find, project: moved(find(project), *folders))


def _empty_downloads_of(library: str) -> "Change":
    def change(patches: Patches, module: "Any") -> None:
        folders = patches.moved_cache(library)

        def download(
            original: "Any", url: str, root: "Any" = None, *args: "Any", **keywords: "Any"
        ) -> "Any":
            return original(url, moved(root or folders[0], *folders), *args, **keywords)

        patches.wrap(module, "_download", download)

    return change


FOR_ANY_PROCESS: "dict[str, Change]" = {
    "ssl": _trust_in_every_client,
    "aiohttp.client": _lead_aiohttp,
    "requests.sessions": _keep_a_sessions_settings,
    "pip._vendor.requests.sessions": _keep_a_sessions_settings,
}
# Libraries keep the path that certifi gives, so `enable`, whose folder may go, leaves it alone.
FOR_A_CHILD = dict(FOR_ANY_PROCESS, certifi=_trust_in_certifi)
_FOR_A_RECORDING = {
    "nltk.data": _empty_nltk,
    "pooch": _empty_pooch,
    "pooch.core": _empty_pooch,
    "whisper": _empty_downloads_of("whisper"),
    "clip.clip": _empty_downloads_of("clip"),
}
