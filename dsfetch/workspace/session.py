"""What one call needs, each piece made when it is first used."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from dsfetch.catalog.registry import HUBS_FOLDER, Registry
from dsfetch.catalog.settings import Options, Settings
from dsfetch.store.cache import Cache

if TYPE_CHECKING:
    from dsfetch.catalog.lookup.pin_index import PinIndex
    from dsfetch.catalog.mirrors import Mirrors
    from dsfetch.store.blobs import Blobs
    from dsfetch.transfer.scheduler import Scheduler


class Session:
    def __init__(self, options: Options) -> None:
        self.settings = Settings(options)
        self.cache = Cache(self.settings.cache, self.settings.shared_caches)
        # Entries from hubs and from bundles are kept in the cache, and yield to the user's own.
        kinds = (HUBS_FOLDER, "entries", "bundled")
        folders = [root / name for name in kinds for root in self.cache.roots]
        self.registry = Registry(self.settings, folders)

    @cached_property
    def blobs(self) -> Blobs:
        from dsfetch.store.blobs import Blobs

        return Blobs(self.cache)

    @cached_property
    def mirrors(self) -> Mirrors:
        from dsfetch.catalog.mirrors import Mirrors

        return Mirrors(self.settings)

    @cached_property
    def pins(self) -> PinIndex:
        from dsfetch.catalog.lookup.pin_index import PinIndex

        return PinIndex(self.registry)

    def reload(self) -> None:
        """Read the entries again, after this process or another has changed them."""
        self.registry.reload()
        self.__dict__.pop("pins", None)

    def portable_options(self) -> Options:
        """These settings, spelled out for a process that has other files and variables."""
        return self.settings.options | {
            "cache": str(self.cache.home),
            "mirror": [mirror.url or mirror.id for mirror in self.mirrors.named],
            "offline": self.settings.offline,
            "client": None,
        }

    @cached_property
    def scheduler(self) -> Scheduler:
        from dsfetch.workspace.transfers import new_scheduler

        return new_scheduler(self.settings.options, self.cache, self.blobs)
