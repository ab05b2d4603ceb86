"""Object stores, through fsspec."""

from __future__ import annotations

from typing import IO, Any
from urllib.parse import unquote

from dsfetch.errors import LocalError
from dsfetch.extras import install_hint, require
from dsfetch.transfer.faults import Fault, Kind

# fsspec has many more protocols, which a stranger's entry should not be able to reach.
# Each has the package that it needs.
SCHEMES = {
    "s3": "s3fs",
    "gs": "gcsfs",
    "gcs": "gcsfs",
    "az": "adlfs",
    "abfs": "adlfs",
    "oss": "ossfs",
}


def filesystem(url: str) -> tuple[Any, str]:
    """The filesystem that holds `url`, and the path in it."""
    fsspec = require("fsspec", extra="s3", purpose="An object store")
    try:
        found: tuple[Any, str] = fsspec.core.url_to_fs(url, use_listings_cache=False)
    except ImportError as exc:
        hint = install_hint(SCHEMES[url.partition(":")[0].lower()])
        raise LocalError(f"{url} cannot be opened: {exc}.", hint=hint) from exc
    return found


def open_object(url: str) -> tuple[IO[bytes], int]:
    store, path = filesystem(url)
    try:
        stream = store.open(unquote(path), "rb", block_size=4 << 20)
        return stream, stream.size
    except FileNotFoundError as exc:
        raise Fault(Kind.MISSING, "no such object") from exc
    except Exception as exc:  # each store's library has its own classes
        raise Fault(Kind.REFUSED, str(exc)) from exc
