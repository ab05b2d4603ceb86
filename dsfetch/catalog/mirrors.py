"""The known mirrors, and the order in which a file's URLs are tried."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple, Protocol
from urllib.parse import quote, urlsplit

from dsfetch.catalog import trust
from dsfetch.catalog.file_spec import checked_url, is_url
from dsfetch.catalog.lookup.url_normalisation import plain_form
from dsfetch.catalog.rewrites import Rewrite, is_under
from dsfetch.catalog.settings import SHIPPED, Settings
from dsfetch.catalog.tables import Table
from dsfetch.errors import UsageError
from dsfetch.model import UNREGISTERED, Entry, FileSpec, Provenance, Route
from dsfetch.redaction import has_a_secret, is_redacted, without_secrets
from dsfetch.text import is_web, nearest

_NO_ENTRY = Entry(UNREGISTERED, ())
_KEYS = (
    "region",
    "url",
    "prefixes",
    "rewrite",
    "token_env",
    "last_resort",
    "pinned_only",
    "run_by",
)

_ENDPOINT_VARIABLES = {
    "HF_ENDPOINT": ("https://huggingface.co/", "https://hf.co/"),
    "MODELSCOPE_ENDPOINT": ("https://modelscope.cn/",),
}


class Mirror(NamedTuple):
    id: str
    region: str = ""
    url: str = ""  # set for a dsfetch mirror, which may hold any dataset
    prefixes: tuple[str, ...] = ()
    rewrite: tuple[Rewrite, ...] = ()  # the most exact first
    token_env: str = ""
    last_resort: bool = False
    pinned_only: bool = False  # until the user names it by its id; its region is not enough
    run_by: str = ""
    named_by: Provenance = Provenance.USER

    @property
    def bases(self) -> list[str]:
        copies = (rule.base for rule in self.rewrite)
        return list(filter(None, dict.fromkeys((self.url, *self.prefixes, *copies))))

    @property
    def is_on_standby(self) -> bool:
        """It waits to be named by its id."""
        return self.pinned_only and self.named_by is not Provenance.USER

    def claims(self, url: str) -> bool:
        bases = _bases_of(self)
        return url.startswith(bases) and any(is_under(url, base) for base in bases)

    def copy_of(self, url: str) -> str:
        """Its URL for the same file, by a rewrite. Empty if it has none."""
        for form in dict.fromkeys((url, plain_form(url))):
            for rule in self.rewrite:
                if copy := rule.apply(form):
                    return copy
        return ""


@cache
def _bases_of(mirror: Mirror) -> tuple[str, ...]:
    return tuple(mirror.bases)


class Servers(Protocol):
    """What is known of the user's servers. `transfer` finds that out."""

    def offers(self, url: str) -> bool: ...

    def is_down(self, url: str) -> bool: ...


class Mirrors:
    def __init__(
        self, settings: Settings, has_login: Callable[[str], bool], state: Callable[[], Servers]
    ) -> None:
        """`has_login` says whether a URL would get one of the user's logins."""
        self._state = state
        self._local = _read_mirrors(settings, settings.local_tables)  # so that a mistake shows now
        self.fallback = settings.options.get("fallback", True)
        self._settings, self._has_login = settings, has_login
        self._with_tokens = [mirror for mirror in self._local.values() if mirror.token_env]
        self._endpoints = list(_endpoints())
        self._lent: dict[str, str] = {}  # tokens, by the base URL that they were sent to

    @cached_property
    def known(self) -> list[Mirror]:
        """The shipped ones are read only now, since `run` can start without them."""
        shipped = _read_mirrors(self._settings, [self._settings.shipped_table])
        return [*self._local.values(), *(m for key, m in shipped.items() if key not in self._local)]

    @cached_property
    def named(self) -> list[Mirror]:
        """The mirrors that are to be tried first, in order."""
        return [m for one in next(self._settings.preferences, []) for m in self.lookup(*one)]

    @cached_property
    def named_by_user(self) -> list[Mirror]:
        """These still count as hers where a project asks for others first."""
        for place in self._settings.preferences:
            if place and place[0].named_by is Provenance.USER:
                found = (mirror for one in place for mirror in self.lookup(*one))
                return [mirror for mirror in found if mirror.named_by is Provenance.USER]
        return []

    @property
    def for_listings(self) -> list[Mirror]:
        """The dsfetch mirrors whose indexes may say what a name or an address means."""
        named = _distinct([*self.named, *self.named_by_user])
        return [mirror for mirror in named if mirror.url and trust.may_list(mirror.named_by)]

    @cached_property
    def servers(self) -> list[Mirror]:
        """The dsfetch mirrors that may fetch from other hosts for the user. So she named them."""
        return [mirror for mirror in self.for_listings if is_web(mirror.url)]

    def may_ask(self, url: str) -> bool:
        """With --no-fallback, only a named mirror."""
        return self.fallback or any(m.claims(url) for m in (*self.named, *self._endpoints))

    def prefer(self, mirrors: list[Mirror]) -> None:
        self.named = mirrors
        for name in ("_copies", "_origins", "_on_standby", "servers"):
            self.__dict__.pop(name, None)

    def lookup(self, name: str, base: Path, named_by: Provenance = Provenance.USER) -> list[Mirror]:
        """The mirrors meant by a region, an id, a URL or a folder."""
        if is_url(name):  # first, so that a warm load need not read the shipped mirrors
            return [Mirror(without_secrets(name).url, url=_as_base(name), named_by=named_by)]
        word = name.lower()
        known = () if os.path.isabs(name) else self.known
        if found := [m for m in known if word in (m.id.lower(), m.region.lower())]:
            # A project cannot pass its own mirror off as one of those that the user means.
            meant = [m for m in found if m.named_by is not Provenance.PROJECT] or [
                m for m in found if m.id.lower() == word
            ]
            is_users = named_by is Provenance.USER
            return [_as_users(m, word) if is_users and m in meant else m for m in found]
        folder = base / os.path.expanduser(name)
        if os.path.isdir(folder) or "/" in name or os.sep in name:
            return [Mirror(name, url=_as_base(folder.resolve().as_uri()), named_by=named_by)]
        words = {word for mirror in self.known for word in (mirror.id, mirror.region) if word}
        raise UsageError(
            f"{name!r} is not a region, a mirror, a URL or a folder.",
            hint=f"{nearest(name, words)}A URL starts with http:// or https://. "
            "`dsfetch mirror list` shows the known mirrors.",
        )

    def tiers(self, entry: Entry, file: FileSpec, *, fallback: bool) -> list[list[Route]]:
        """A file's routes in groups. A group is used only when those before it fail or crawl."""
        groups: dict[tuple[bool, ...], list[Route]] = {}
        routes, named = self._routes(entry, file), self.named
        if self._endpoints:  # each counts as a named mirror, for its own hub's files
            named = named + [m for m in self._endpoints if any(m.claims(r.url) for r in routes)]
        for route in sorted(routes, key=lambda route: route.url.startswith(self._on_standby)):
            is_asked = any(mirror.claims(route.url) for mirror in named)
            unasked = bool(named) and not is_asked
            if fallback or not unasked or self._goes_through_a_server(entry, route.url):
                last = any(mirror.claims(route.url) for mirror in self._last_resorts)
                # Third parties learn what is asked for, so they wait until the file's hosts fail.
                waits = route.url.startswith(self._on_standby) and (last or not is_asked)
                is_down = bool(route.by_hash and self.servers) and self._state().is_down(route.url)
                groups.setdefault((is_down, waits, unasked and not waits, last), []).append(route)
        return [groups[key] for key in sorted(groups)]

    def with_no_pin(self, url: str) -> list[Route]:
        """Where a listing may be asked for, best first."""
        tiers = self.tiers(_NO_ENTRY, FileSpec("", {}, urls=(url,)), fallback=self.fallback)
        return [route for tier in tiers for route in tier]

    def could_supply(self, url: str) -> list[Mirror]:
        """The shipped mirrors that would give a URL with no pin if the user named them, best first.

        None for a URL that is private.
        """
        found = [m for m in self._copies if trust.is_shipped(m.named_by) and m.copy_of(url)]
        if not found or self.endpoint_for(url) or self._is_private(_NO_ENTRY, url):
            return []
        return sorted(found, key=lambda mirror: mirror.last_resort)

    def urls(self, entry: Entry, file: FileSpec) -> list[str]:
        """Every URL of a file, best first, fit to show."""
        tiers = self.tiers(entry, file, fallback=True)
        return [without_secrets(route.url).url for tier in tiers for route in tier]

    def endpoint_for(self, url: str) -> str:
        """The user's replacement for the hub that has this URL; nothing if she has none."""
        pairs = (pair for mirror in self._endpoints for pair in mirror.rewrite)
        return next((new for old, new in pairs if is_under(url, old)), "")

    def lend(self, base: str, token: str) -> None:
        """A token that a program has sent to `base`. It goes there, and nowhere else."""
        self._lent[_as_base(base)] = token

    def exclude(self, hostnames: set[str], port: int) -> None:
        """Never use the dsfetch mirror at this address."""

        def is_other(mirror: Mirror) -> bool:
            addresses = map(urlsplit, (mirror.url, *(rule.base for rule in mirror.rewrite)))
            return not any(one.hostname in hostnames and one.port == port for one in addresses)

        self.known = list(filter(is_other, self.known))
        self._endpoints = list(filter(is_other, self._endpoints))
        self.named_by_user = list(filter(is_other, self.named_by_user))
        self.prefer(list(filter(is_other, self.named)))

    def claimant(self, url: str) -> Mirror | None:
        return next((mirror for mirror in self.known if mirror.claims(url)), None)

    def token_for(self, url: str) -> str:
        holder = next((mirror for mirror in self._with_tokens if mirror.claims(url)), None)
        own = os.environ.get(holder.token_env, "").strip() if holder else ""
        return own or next((t for base, t in list(self._lent.items()) if url.startswith(base)), "")

    @cached_property
    def _copies(self) -> list[Mirror]:
        """The mirrors that may hold a file although its entry does not list them."""
        every = _distinct([*self._endpoints, *self.named, *self.named_by_user, *self.known])
        return [mirror for mirror in every if mirror.url or mirror.rewrite]

    @cached_property
    def _origins(self) -> tuple[str, ...]:
        """The prefixes that some mirror rewrites. Most URLs have none, and that is quick to see."""
        return tuple({rule.origin for mirror in self._copies for rule in mirror.rewrite})

    @cached_property
    def _last_resorts(self) -> list[Mirror]:
        """Found once, since a dataset may have 100,000 files."""
        return [mirror for mirror in self.known if mirror.last_resort]

    @cached_property
    def _on_standby(self) -> tuple[str, ...]:
        return tuple(base for m in self._copies if m.is_on_standby for base in m.bases)

    def _routes(self, entry: Entry, file: FileSpec) -> list[Route]:
        """Every place that may be asked for a file. One of no dataset is on mirrors by hash."""
        has_pin, is_shipped = trust.has_pin(file), trust.is_shipped(entry.provenance)
        routes: dict[str, Route] = {}

        def add(url: str, mirror: Mirror, about: tuple[str, ...], by_hash: str = "") -> None:
            """`about` are the entry's URLs that this request would tell the mirror of."""
            may_tell = not is_shipped and not url.startswith("file:///")

            def is_private() -> bool:
                return may_tell and any(self._is_private(entry, one) for one in about)

            if trust.may_supply(mirror.named_by, has_pin=has_pin, is_private=is_private):
                with_login = trust.may_have_callers_login(mirror.named_by)
                routes.setdefault(url, Route(url, self.token_for(url), by_hash, with_login))

        urls = tuple(url for url in file.urls[: None if has_pin else 1] if not is_redacted(url))
        # With no pin, only a shipped name means the same file on a mirror as it does here.
        is_on_mirrors = has_pin or is_shipped
        for mirror in (mirror for mirror in self._copies if mirror.url and is_on_mirrors):
            by_hash = mirror.url + "by-hash/"
            if entry.name == UNREGISTERED:
                add(by_hash + file.pin.hex, mirror, (), by_hash)
            else:
                add(mirror.url + quote(f"{entry.name}/{file.name}"), mirror, urls, by_hash)
        for url in urls:
            trust.check_source(entry, file, url)
            if url.startswith("package:"):
                url = (SHIPPED / "registry" / url.removeprefix("package:")).as_uri()
            # An endpoint may be another hub, whose names mean other things, and are private.
            is_replaced = (not has_pin or entry.addresses) and self.endpoint_for(url)
            if not is_replaced or url.startswith(tuple(self._lent)):
                with_login = trust.is_callers_own(entry.provenance)
                routes.setdefault(url, Route(url, self.token_for(url), "", with_login))
            if url.startswith(self._origins) or plain_form(url).startswith(self._origins):
                for mirror in self._endpoints if is_replaced else self._copies:
                    # A third party hears of no secret, even if she has named it.
                    copy = mirror.copy_of(url)
                    if copy and not (mirror.pinned_only and has_a_secret(url)):
                        add(copy, mirror, (url,))
        return list(routes.values())

    def _goes_through_a_server(self, entry: Entry, url: str) -> bool:
        """A server has the shipped entries itself."""
        if trust.is_shipped(entry.provenance) or not (is_web(url) and self.servers):
            return False
        return not has_a_secret(url) and self._state().offers(url)

    def _is_private(self, entry: Entry, url: str) -> bool:
        if entry.is_marked_gated or has_a_secret(url):
            return True
        if entry.addresses:  # its hub has said that anyone may read it
            return bool(self.endpoint_for(url))
        return bool(self.token_for(url)) or self._has_login(url)


def _as_users(mirror: Mirror, word: str) -> Mirror:
    """`word` is what she wrote: its id or its region."""
    pinned_only = mirror.pinned_only and word != mirror.id.lower()
    named_by = trust.unless_named_by_id(Provenance.USER, pinned_only=pinned_only)
    return mirror._replace(named_by=named_by)


def _distinct(mirrors: list[Mirror]) -> list[Mirror]:
    """Each in its first place. One that the user has named anywhere counts as hers."""
    found: dict[Mirror, Mirror] = {}
    for mirror in mirrors:
        key = mirror._replace(named_by=Provenance.USER)
        if key not in found or mirror.named_by is Provenance.USER:
            found[key] = mirror
    return list(found.values())


def _endpoints() -> Iterator[Mirror]:
    """The variables by which the hubs' own clients use another host."""
    for variable, origins in _ENDPOINT_VARIABLES.items():
        if url := os.environ.get(variable, "").strip():
            if not url.startswith(("http://", "https://")) or not is_url(url):
                raise UsageError(
                    f"{variable} is not a URL.", hint="Start it with https://, or unset it."
                )
            yield Mirror(variable, rewrite=tuple(Rewrite(old, _as_base(url)) for old in origins))


def _read_mirrors(settings: Settings, files: list[Table]) -> dict[tuple[str, bool], Mirror]:
    """By id, and whether it is a project's."""
    mirrors: dict[tuple[str, bool], Mirror] = {}
    from_project: dict[str, Table] = {}
    for file in files:
        for name, table in file.named_tables("mirrors"):
            mirror = _parse_mirror(name, table, settings.provenance_of(file))
            # A project file may be a stranger's: it must not be able to redirect a token.
            if file is settings.project:
                if mirror.token_env:
                    hint = f"Define this mirror in {settings.user_file} instead."
                    raise table.error("token_env", "is not allowed in a project's file", hint)
                from_project[name] = table
            elif mirror.token_env and name in from_project:
                problem = f"redefines a mirror that has a token in {file.source}"
                raise from_project[name].error("", problem, "Give it another name.")
            mirrors.setdefault((name, file is settings.project), mirror)
    return mirrors


def _parse_mirror(name: str, table: Table, defined_by: Provenance) -> Mirror:
    table.allow(*_KEYS)
    url = table.text("url")
    if url and not is_url(url):
        if not re.match(r"[/\\.~]|\w:[/\\]", url):
            raise table.error("url", "is not a URL or a folder", "Start it with https://, / or ./")
        url = (Path(table.source).parent / os.path.expanduser(url)).resolve().as_uri()
    pinned_only = table.get("pinned_only", bool, False)
    mirror = Mirror(
        id=name,
        region=table.text("region"),
        url=url and _as_base(url),
        prefixes=tuple(checked_url(table, "prefixes", text) for text in table.texts("prefixes")),
        rewrite=_parse_rewrites(table),
        token_env=table.text("token_env"),
        last_resort=table.get("last_resort", bool, False),
        pinned_only=pinned_only,
        run_by=table.text("run_by"),
        named_by=trust.unless_named_by_id(defined_by, pinned_only=pinned_only),
    )
    if not mirror.bases:
        raise table.error("", "has no address", "Give it `url`, `prefixes` or `rewrite`.")
    return mirror


def _parse_rewrites(table: Table) -> tuple[Rewrite, ...]:
    pairs = table.table("rewrite")
    rules = [
        Rewrite(checked_url(table, "rewrite", old), checked_url(table, "rewrite", pairs.text(old)))
        for old in pairs.values
    ]
    if not all(rule.is_valid for rule in rules):
        hint = "It may be only in a path. In the new prefix, use only those of the old one."
        raise table.error("rewrite", "has a {word} where none may be", hint)
    return tuple(sorted(rules, key=lambda rule: -rule.old.count("/")))


def _as_base(url: str) -> str:
    return url if url.endswith("/") else url + "/"
