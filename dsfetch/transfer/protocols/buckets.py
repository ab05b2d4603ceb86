"""Object stores, through fsspec."""

from __future__ import annotations

import os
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
    options = _s3_options() if url.lower().startswith("s3:") else {}
    try:
        found: tuple[Any, str] = fsspec.core.url_to_fs(url, use_listings_cache=False, **options)
    except ImportError as exc:
        hint = install_hint(SCHEMES[url.partition(":")[0].lower()])
        raise LocalError(f"{url} cannot be opened: {exc}.", hint=hint) from exc
    return found


def _s3_options() -> dict[str, Any]:
    """botocore sends checksums in `aws-chunked` trailers, which OSS, COS, OBS and GCS refuse."""
    config = require("botocore.config", extra="s3", purpose="S3").Config
    settings = {
        key: os.environ.get(f"AWS_{key.upper()}", "when_required")
        for key in ("request_checksum_calculation", "response_checksum_validation")
        if key in config.OPTION_DEFAULTS
    }
    own = require("fsspec", extra="s3", purpose="S3").config.conf.get("s3", {})
    return {"config_kwargs": settings | own.get("config_kwargs", {})}


def open_object(url: str) -> tuple[IO[bytes], int]:
    store, path = filesystem(url)
    try:
        stream = store.open(unquote(path), "rb", block_size=4 << 20)
        return stream, stream.size
    except FileNotFoundError as exc:
        raise Fault(Kind.MISSING, "no such object") from exc
    except Exception as exc:  # each store's library has its own classes
        is_network = any(word in type(exc).__name__ for word in ("Connect", "Timeout"))
        kind = Kind.FORBIDDEN if isinstance(exc, PermissionError) else Kind.REFUSED
        raise Fault(Kind.UNREACHABLE if is_network else kind, str(exc)) from exc
