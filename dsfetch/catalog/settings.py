"""Settings: a flag, then the environment, then the project's, user's, site's and shipped files."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict

from dsfetch.catalog.tables import Table, read_table
from dsfetch.errors import UsageError
from dsfetch.fs import StrPath
from dsfetch.model import Provenance
from dsfetch.text import nearest, parse_size

if TYPE_CHECKING:
    from platformdirs.api import PlatformDirsABC

PROJECT_FILE = "dsfetch.toml"
_KEYS = ("format", "prefer", "registry", "mirrors")
_MAX_SIZE, _SMALLEST_MAX_SIZE = "max_size", 10_000
_SIZE_HINT = 'Give it with a unit, like "500M" or "2T". For no limit, write "none".'
_PACKAGE = Path(__file__).parent.parent
# A wheel holds the shipped files inside the package; a checkout, beside it.
SHIPPED = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent


class Options(TypedDict, total=False):
    """The keywords shared by every function that may download."""

    cache: StrPath | None
    mirror: StrPath | Sequence[StrPath] | None
    fallback: bool
    offline: bool | None
    update: bool
    connections: int | None
    limit_rate: int | float | str | None
    retries: int | None
    wait: int | float | str | None
    timeout: int | float | str | None
    space_check: bool
    http2: bool
    client: Any


def check_keywords(given: Iterable[str], others: Iterable[str] = ()) -> None:
    """Refuse a keyword that is neither an option nor one of `others`."""
    allowed = [*Options.__annotations__, *others]
    for key in given:
        if key not in allowed:
            raise TypeError(f"Unexpected keyword argument {key!r}. {nearest(key, allowed)}".strip())


class Preference(NamedTuple):
    """A mirror that is to be tried first."""

    name: str
    base: Path  # where a relative path starts
    named_by: Provenance


class Settings:
    def __init__(self, options: Options) -> None:
        check_keywords(options)
        self.options = options

    def reload(self) -> None:
        """Read the project's file again, which another process may have changed."""
        for name in ("project_file", "project", "local_tables"):
            self.__dict__.pop(name, None)

    @cached_property
    def cache(self) -> Path:
        chosen = self.options.get("cache") or os.environ.get("DSFETCH_HOME")
        return _absolute(chosen or _system_folders().user_cache_path)

    @property
    def has_default_cache(self) -> bool:
        return self.cache.name.lower() in ("dsfetch", "cache") and self.cache == _absolute(
            _system_folders().user_cache_path
        )

    @property
    def shared_caches(self) -> list[Path]:
        return [path for path in _paths_in("DSFETCH_PATH") if path != self.cache]

    @property
    def offline(self) -> bool:
        if (flag := self.options.get("offline")) is not None:
            return flag
        value = os.environ.get("DSFETCH_OFFLINE", "").strip().lower()
        if value not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
            raise UsageError(f"DSFETCH_OFFLINE is {value!r}.", hint="Set it to 1 or 0.")
        return value in ("1", "true", "yes", "on")

    @property
    def max_size(self) -> int | None:
        if text := os.environ.get("DSFETCH_MAX_SIZE", "").strip():
            return _max_size_in(text, "DSFETCH_MAX_SIZE")
        return self._max_size_of(self.user_file, self.site_file)

    @property
    def sites_max_size(self) -> int | None:
        return self._max_size_of(self.site_file)

    def _max_size_of(self, *files: Path) -> int | None:
        for table in map(read_table, filter(os.path.isfile, files)):
            if _MAX_SIZE in table.values:
                return _max_size_in(str(table.values[_MAX_SIZE]), f"{table.source}: `{_MAX_SIZE}`")
        return None

    @property
    def user_file(self) -> Path:
        return _system_folders().user_config_path / "mirrors.toml"

    @property
    def site_file(self) -> Path:
        return _system_folders().site_config_path / "mirrors.toml"

    @cached_property
    def project_file(self) -> Path | None:
        here = Path.cwd()
        candidates = (folder / PROJECT_FILE for folder in (here, *here.parents))
        if found := next(filter(os.path.isfile, candidates), None):
            from dsfetch.catalog.trust import check_project_file

            check_project_file(found)
        return found

    @cached_property
    def project(self) -> Table | None:
        if self.project_file is None:
            return None
        table = read_table(self.project_file)
        if _MAX_SIZE in table.values:  # a stranger's project could empty the cache
            hint = f"Move it to {self.user_file}, or set DSFETCH_MAX_SIZE."
            raise table.error(_MAX_SIZE, "is for the whole cache, so a project cannot set it", hint)
        table.allow(*_KEYS, "datasets")
        return table

    @cached_property
    def local_tables(self) -> list[Table]:
        """The project's, user's and site's files that exist, strongest first."""
        tables = [
            read_table(path) for path in (self.user_file, self.site_file) if os.path.isfile(path)
        ]
        for table in tables:
            table.allow(*_KEYS, _MAX_SIZE)
        return [self.project, *tables] if self.project else tables

    @cached_property
    def shipped_table(self) -> Table:
        return read_table(SHIPPED / "mirrors.toml")

    def provenance_of(self, table: Table) -> Provenance:
        if table is self.project:
            return Provenance.PROJECT
        return Provenance.USER if table in self.local_tables else Provenance.MAIN

    @property
    def preferences(self) -> Iterator[list[Preference]]:
        """The mirrors that each place names to be tried first. The strongest place comes first."""
        here, user = Path.cwd(), Provenance.USER
        if flag := self.options.get("mirror"):
            names = [flag] if isinstance(flag, str | os.PathLike) else flag
            yield [Preference(os.fspath(name), here, user) for name in names]
        if variable := os.environ.get("DSFETCH_MIRROR", "").strip():
            yield [Preference(n.strip(), here, user) for n in variable.split(",") if n.strip()]
        for table in (table for table in self.local_tables if "prefer" in table.values):
            base, source = Path(table.source).parent, self.provenance_of(table)
            yield [Preference(name, base, source) for name in table.texts("prefer")]

    @property
    def registry_folders(self) -> dict[Path, Provenance]:
        """Strongest first, each with who named it."""
        folders = dict.fromkeys(_paths_in("DSFETCH_REGISTRY"), Provenance.USER)
        for folder in folders:
            if not folder.is_dir():
                raise UsageError(
                    f"DSFETCH_REGISTRY names {folder}, which is not a folder.",
                    hint="Point it at a folder of NAME.toml files.",
                )
        for table in self.local_tables:
            for name in table.texts("registry"):
                if not (folder := Path(table.source).parent / os.path.expanduser(name)).is_dir():
                    raise table.error("registry", f"names {folder}, which is not a folder")
                folders.setdefault(folder, self.provenance_of(table))
        return folders | {SHIPPED / "registry": Provenance.MAIN}


def _max_size_in(text: str, source: str) -> int | None:
    if text.strip().lower() == "none":
        return None
    try:
        size = int(parse_size(text))
    except (UsageError, OverflowError):
        raise UsageError(f"{source} is {text!r}, which is not a size.", hint=_SIZE_HINT) from None
    if size < _SMALLEST_MAX_SIZE:  # as when its unit is forgotten
        raise UsageError(f"{source} is only {size} bytes.", hint=_SIZE_HINT)
    return size


def _system_folders() -> PlatformDirsABC:
    from platformdirs import PlatformDirs  # slow to import, and not every call needs it

    return PlatformDirs("dsfetch", appauthor=False)


def _absolute(path: StrPath) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))


def _paths_in(variable: str) -> list[Path]:
    return [_absolute(part) for part in os.environ.get(variable, "").split(os.pathsep) if part]
