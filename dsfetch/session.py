"""What one call needs, each piece made when it is first used."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from dsfetch.catalog.lab_folder import LabFolder
from dsfetch.catalog.registry import ENTRY_FOLDERS, Registry
from dsfetch.catalog.settings import Options, Settings
from dsfetch.errors import UsageError
from dsfetch.model import Route
from dsfetch.retention.leases import Lease
from dsfetch.store import trees
from dsfetch.store.cache import Cache
from dsfetch.store.trees import Tree

if TYPE_CHECKING:
    from dsfetch.catalog.lookup.pin_index import PinIndex
    from dsfetch.catalog.mirrors import Mirrors
    from dsfetch.retention.cap import Cap
    from dsfetch.retention.origins import Origins
    from dsfetch.sources.api_client import WebApiClient
    from dsfetch.sources.labs import Labs
    from dsfetch.store.blobs import Blobs
    from dsfetch.transfer.policy.tuning import Tuning
    from dsfetch.transfer.protocols.credentials import Credentials
    from dsfetch.transfer.protocols.gateways import Gateways
    from dsfetch.transfer.protocols.network.dialer import Dialer
    from dsfetch.transfer.protocols.opener import Opener
    from dsfetch.transfer.protocols.web import Web
    from dsfetch.transfer.scheduler import Scheduler


class Session:
    def __init__(self, options: Options) -> None:
        self.settings = Settings(options)
        self.cache = Cache(
            self.settings.cache,
            self.settings.shared_caches,
            is_default=self.settings.has_default_cache,
        )
        self.lease = Lease(self.cache)  # on what this call uses. It ends with a `with` block
        # Entries from hubs and from bundles are kept in the cache, and yield to the user's own.
        folders = [root / name for name in ENTRY_FOLDERS for root in self.cache.roots]
        self.cache.before_growing = lambda size: self.cap.make_room(size, may_refuse=False)
        self.cache.after_growing = lambda size: self.cap.grew(size)
        self.is_importing = False  # so what it holds came by hand, and max_size leaves it
        self.registry = Registry(self.settings, folders, self._lab_folders)

    def __enter__(self) -> Session:
        return self

    def __exit__(self, *_: object) -> None:
        self.shrink_cache()
        self.lease.end()
        if "web" in self.__dict__:
            self.web.close()

    def shrink_cache(self) -> None:
        """At the end of a job, its own downloads may go too. The folders that it gave out stay."""
        if "cap" in self.__dict__:
            self.cap.finish()

    def share_cap(self, first: Session) -> None:
        """For a server's later sessions: all of them are one job."""
        self.lease, self.cap = first.lease, first.cap
        self.cap.new_origins = self._new_origins

    @cached_property
    def cap(self) -> Cap:
        from dsfetch.retention.cap import Cap

        return Cap(self.settings, self.cache, self.lease, self._new_origins)

    def _new_origins(self) -> Origins:
        from dsfetch.retention.origins import Origins

        has_flag = bool(self.settings.options.get("mirror"))
        return Origins(self.mirrors, self._new_labs(), self._new_opener(), has_flag=has_flag)

    def find_tree(self, name: str, parts: Iterable[str]) -> Tree | None:
        """The tree that has all of `parts`. It is leased, and so is one that is then built."""
        self.lease.add([name])
        return trees.find(self.cache, name, parts)

    @cached_property
    def blobs(self) -> Blobs:
        from dsfetch.store.blobs import Blobs

        return Blobs(self.cache)

    @cached_property
    def mirrors(self) -> Mirrors:
        from dsfetch.catalog.mirrors import Mirrors

        return Mirrors(
            self.settings,
            lambda url: self.credentials.has_login_for(url),
            lambda: self.gateways,
        )

    @cached_property
    def gateways(self) -> Gateways:
        from dsfetch.transfer.protocols.gateway import MEMORY_FILE, Gateway
        from dsfetch.transfer.protocols.gateways import Gateways

        mirrors = self.mirrors
        # With --no-fallback, what it offers now decides whether there is a way at all.
        memory = self.cache.home / MEMORY_FILE if mirrors.fallback and self.cache.exists else None

        def at(url: str) -> Gateway:
            def login() -> dict[str, str]:
                return self.credentials.headers(Route(url, mirrors.token_for(url)), url)

            return Gateway(url, login, lambda: self.web.client, memory)

        servers = [] if self.settings.offline else [at(mirror.url) for mirror in mirrors.servers]
        wants_news = bool(self.settings.options.get("update"))
        return Gateways(servers, may_go_direct=mirrors.may_ask, wants_news=wants_news)

    @cached_property
    def credentials(self) -> Credentials:
        from dsfetch.transfer.protocols.credentials import Credentials

        return Credentials()

    @cached_property
    def pins(self) -> PinIndex:
        from dsfetch.catalog.lookup.pin_index import PinIndex

        return PinIndex(self.registry, lambda: self.labs)

    @cached_property
    def labs(self) -> Labs:
        return self._new_labs()

    def _new_opener(self) -> Opener:
        from dsfetch.digest import CHUNK
        from dsfetch.transfer.protocols.opener import Opener

        return Opener(lambda: self.web, CHUNK)

    def _new_labs(self) -> Labs:
        from dsfetch.sources.labs import Labs

        opener, offline = self._new_opener(), self.settings.offline
        return Labs(self.registry, self.cache, opener, self.mirrors.token_for, offline=offline)

    def _lab_folders(self) -> list[LabFolder]:
        if not any(self.settings.preferences):
            return []
        try:
            urls = [mirror.url for mirror in self.mirrors.for_listings]
        except UsageError:  # a wrong name is reported where a mirror is needed
            return []
        return [LabFolder(url, self.cache.roots) for url in urls]

    @cached_property
    def dialer(self) -> Dialer:
        from dsfetch.transfer.protocols.network.dialer import Dialer
        from dsfetch.transfer_setup import tuning_in

        return Dialer(tuning_in(self.settings.options))

    @cached_property
    def web(self) -> Web:
        from dsfetch.transfer.protocols.web import Web
        from dsfetch.transfer_setup import limiter_in, tuning_in

        options = self.settings.options
        return Web(
            self.dialer,
            self.credentials,
            tuning_in(options),
            own_client=options.get("client"),
            http2=options.get("http2", False),
            read_size=limiter_in(options).read_size,
            gateways=self.gateways,
        )

    def api_client(self, limits: Options | None = None) -> WebApiClient:
        """For asking a service's API."""
        from dsfetch.sources.api_client import WebApiClient
        from dsfetch.transfer_setup import tuning_in

        def routes_for(url: str) -> list[Route]:
            return [] if self.settings.offline else self.mirrors.with_no_pin(url)

        return WebApiClient(self.web, tuning_in(self.settings.options | (limits or {})), routes_for)

    def reload(self) -> None:
        """Read the entries again, after this process or another has changed them."""
        self.registry.reload()
        self.__dict__.pop("pins", None)

    def portable_options(self, *, is_private: bool) -> Options:
        """These settings, spelled out for a process that has other files and variables.

        There, each mirror counts as the user's. So for private data a project's are left out.
        """
        named = self.mirrors.named_by_user if is_private else self.mirrors.named
        return self.settings.options | {
            "cache": str(self.cache.home),
            "mirror": [mirror.url or mirror.id for mirror in named if not mirror.is_on_standby],
            "offline": self.settings.offline,
            "client": None,
        }

    @cached_property
    def scheduler(self) -> Scheduler:
        from dsfetch.transfer_setup import tuning_in

        return self.scheduler_with(tuning_in(self.settings.options))

    def scheduler_with(self, tuning: Tuning) -> Scheduler:
        from dsfetch.transfer_setup import new_scheduler

        return new_scheduler(
            self.settings.options,
            tuning,
            self.cache,
            self.blobs,
            lambda: self.web,
            lambda size: self.cap.make_room(size),
        )
