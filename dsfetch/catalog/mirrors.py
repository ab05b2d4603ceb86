"""The known mirrors, and the order in which a file's URLs are tried."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from dsfetch.catalog.file_spec import checked_url, is_url
from dsfetch.catalog.settings import SHIPPED, Settings
from dsfetch.catalog.tables import Table
from dsfetch.digest import FIRST_DOWNLOAD
from dsfetch.errors import UsageError
from dsfetch.model import FileSpec, Route
from dsfetch.text import nearest, without_login

_ENDPOINT_VARIABLES = {
    "HF_ENDPOINT": ("https://huggingface.co/", "https://hf.co/"),
    "MODELSCOPE_ENDPOINT": ("https://modelscope.cn/",),
}


class Mirror(NamedTuple):
    id: str
    region: str = ""
    url: str = ""  # set for a dsfetch mirror, which may hold any dataset
    prefixes: tuple[str, ...] = ()
    rewrite: tuple[tuple[str, str], ...] = ()
    token_env: str = ""
    last_resort: bool = False

    @property
    def bases(self) -> list[str]:
        return [base for base in (self.url, *self.prefixes, *dict(self.rewrite).values()) if base]

    def claims(self, url: str) -> bool:
        bases = self.bases
        return url.startswith(tuple(bases)) and any(_is_under(url, base) for base in bases)


class Mirrors:
    def __init__(self, settings: Settings) -> None:
        self.known = _read_mirrors(settings)
        self.fallback = settings.options.get("fallback", True)
        self._settings = settings
        # Sorted once, since a dataset may have 100,000 files.
        self._general = [mirror for mirror in self.known if mirror.url]
        self._last_resorts = [mirror for mirror in self.known if mirror.last_resort]
        self._with_tokens = [mirror for mirror in self.known if mirror.token_env]
        self._endpoints = list(_endpoints())
        self._rewrites = [pair for m in (*self._endpoints, *self.known) for pair in m.rewrite]

    @cached_property
    def named(self) -> list[Mirror]:
        """The mirrors that the user asked for, in order."""
        preferred = self._settings.preferred
        return [mirror for name, base in preferred for mirror in self.lookup(name, base)]

    def lookup(self, name: str, base: Path) -> list[Mirror]:
        """The mirrors meant by a region, an id, a URL or a folder."""
        word = name.lower()
        if found := [m for m in self.known if word in (m.id.lower(), m.region.lower())]:
            return found
        if is_url(name):
            return [Mirror(without_login(name), url=_as_base(name))]
        folder = base / os.path.expanduser(name)
        if os.path.isdir(folder) or "/" in name or os.sep in name:
            return [Mirror(name, url=_as_base(folder.resolve().as_uri()))]
        words = {word for mirror in self.known for word in (mirror.id, mirror.region) if word}
        raise UsageError(
            f"{name!r} is not a region, a mirror, a URL or a folder.",
            hint=f"{nearest(name, words)}A URL starts with http:// or https://. "
            "`dsfetch mirror list` shows the known mirrors.",
        )

    def _routes(self, dataset: str, file: FileSpec) -> list[Route]:
        """Every place that may hold a file. A file of no dataset is found on mirrors by hash."""
        routes: dict[str, Route] = {}
        can_be_checked = FIRST_DOWNLOAD not in file.hashes
        for mirror in (*self.named, *self._general):
            if mirror.url and (dataset or file.hashes) and can_be_checked:
                path = quote(f"{dataset}/{file.name}") if dataset else f"by-hash/{file.pin.hex}"
                routes[mirror.url + path] = Route(mirror.url + path, "", mirror.url + "by-hash/")
        for url in self._with_rewrites(file.urls if can_be_checked else file.urls[:1]):
            routes.setdefault(url, Route(url))
        return [Route(url, self.token_for(url), route.by_hash) for url, route in routes.items()]

    def tiers(self, dataset: str, file: FileSpec, *, fallback: bool) -> list[list[Route]]:
        """A file's routes in groups. A group is used only when those before it fail or crawl."""
        groups: dict[tuple[bool, bool], list[Route]] = {}
        routes, named = self._routes(dataset, file), self.named
        if self._endpoints:  # each counts as a named mirror, for its own hub's files
            named = named + [m for m in self._endpoints if any(m.claims(r.url) for r in routes)]
        for route in routes:
            unasked = bool(named) and not any(mirror.claims(route.url) for mirror in named)
            if fallback or not unasked:
                last = any(mirror.claims(route.url) for mirror in self._last_resorts)
                groups.setdefault((unasked, last), []).append(route)
        return [groups[key] for key in sorted(groups)]

    def urls(self, dataset: str, file: FileSpec) -> list[str]:
        """Every URL of a file, best first, fit to show."""
        tiers = self.tiers(dataset, file, fallback=True)
        return [without_login(route.url) for tier in tiers for route in tier]

    def exclude(self, hostnames: set[str], port: int) -> None:
        """Never use the dsfetch mirror at this address."""

        def is_other(mirror: Mirror) -> bool:
            address = urlsplit(mirror.url)
            return address.hostname not in hostnames or address.port != port

        self.named = list(filter(is_other, self.named))
        self._general = list(filter(is_other, self._general))
        self._rewrites = [pair for pair in self._rewrites if is_other(Mirror("", url=pair[1]))]

    def claimant(self, url: str) -> Mirror | None:
        return next((mirror for mirror in self.known if mirror.claims(url)), None)

    def token_for(self, url: str) -> str:
        holder = next((mirror for mirror in self._with_tokens if mirror.claims(url)), None)
        return os.environ.get(holder.token_env, "").strip() if holder else ""

    def _with_rewrites(self, urls: Iterable[str]) -> Iterable[str]:
        for url in urls:
            if url.startswith("package:"):
                yield (SHIPPED / "registry" / url.removeprefix("package:")).as_uri()
                continue
            yield url
            for old, new in self._rewrites:
                if _is_under(url, old):
                    yield new + url[len(old) :]


def _endpoints() -> Iterator[Mirror]:
    """The variables by which the hubs' own clients use another host."""
    for variable, origins in _ENDPOINT_VARIABLES.items():
        if url := os.environ.get(variable, "").strip():
            if not url.startswith(("http://", "https://")) or not is_url(url):
                raise UsageError(
                    f"{variable} is not a URL.", hint="Start it with https://, or unset it."
                )
            yield Mirror(variable, rewrite=tuple((origin, _as_base(url)) for origin in origins))


def _read_mirrors(settings: Settings) -> list[Mirror]:
    mirrors: dict[str, Mirror] = {}
    from_project: dict[str, Table] = {}
    for file in settings.tables:
        for name, table in file.named_tables("mirrors"):
            mirror = _parse_mirror(name, table)
            # A project file may be a stranger's: it must not be able to redirect a token.
            if file is settings.project:
                if mirror.token_env:
                    hint = f"Define this mirror in {settings.user_file} instead."
                    raise table.error("token_env", "is not allowed in a project's file", hint)
                from_project[name] = table
            elif mirror.token_env and name in from_project:
                problem = f"redefines a mirror that has a token in {file.source}"
                raise from_project[name].error("", problem, "Give it another name.")
            mirrors.setdefault(name, mirror)
    return list(mirrors.values())


def _parse_mirror(name: str, table: Table) -> Mirror:
    table.allow("region", "url", "prefixes", "rewrite", "token_env", "last_resort")
    url = table.text("url")
    if url and not is_url(url):
        if not re.match(r"[/\\.~]|\w:[/\\]", url):
            raise table.error("url", "is not a URL or a folder", "Start it with https://, / or ./")
        url = (Path(table.source).parent / os.path.expanduser(url)).resolve().as_uri()
    rewrite = table.table("rewrite")
    mirror = Mirror(
        id=name,
        region=table.text("region"),
        url=url and _as_base(url),
        prefixes=tuple(checked_url(table, "prefixes", text) for text in table.texts("prefixes")),
        rewrite=tuple(
            (checked_url(table, "rewrite", old), checked_url(table, "rewrite", rewrite.text(old)))
            for old in rewrite.values
        ),
        token_env=table.text("token_env"),
        last_resort=table.get("last_resort", bool, False),
    )
    if not mirror.bases:
        raise table.error("", "has no address", "Give it `url`, `prefixes` or `rewrite`.")
    return mirror


def _as_base(url: str) -> str:
    return url if url.endswith("/") else url + "/"


def _is_under(url: str, prefix: str) -> bool:
    # Without the second test, https://lab.example would claim https://lab.example.org.
    return url.startswith(prefix) and (
        prefix.count("/") > 2 or urlsplit(url).netloc == urlsplit(prefix).netloc
    )
