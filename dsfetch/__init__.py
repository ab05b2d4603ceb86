"""Datasets by checksum: from any mirror or any folder, verified, unpacked and loaded.

>>> train = dsfetch.load("mnist", "train")
>>> image, label = train[0]
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from dsfetch.errors import DataError, DsfetchError, LocalError, UnavailableError, UsageError
from dsfetch.version import __version__

# Each is imported on first use, so a warm `load` pays for no HTTP or archive code.
_HOMES = {
    "Split": "operations.split",
    "convert": "operations.convert",
    "fetch": "operations.fetch",
    "get": "operations.get",
    "import_files": "operations.ingest",
    "load": "operations.load",
    "read_idx": "formats.idx",
    "sync": "mirror.sync",
    "verify": "operations.verify",
}

__all__ = [
    "DataError",
    "DsfetchError",
    "LocalError",
    "Split",
    "UnavailableError",
    "UsageError",
    "__version__",
    "convert",
    "fetch",
    "get",
    "import_files",
    "load",
    "read_idx",
    "sync",
    "verify",
]

if TYPE_CHECKING:
    from dsfetch.formats.idx import read_idx
    from dsfetch.mirror.sync import sync
    from dsfetch.operations.convert import convert
    from dsfetch.operations.fetch import fetch
    from dsfetch.operations.get import get
    from dsfetch.operations.ingest import import_files
    from dsfetch.operations.load import load
    from dsfetch.operations.split import Split
    from dsfetch.operations.verify import verify
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'dsfetch' has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(f"dsfetch.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
