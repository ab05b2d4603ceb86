"""Object stores, through fsspec."""

from __future__ import annotations

import os
import re
from typing import IO, Any
from urllib.parse import unquote

from dsfetch.errors import LocalError
from dsfetch.extras import install_hint, require
from dsfetch.transfer.replies import Fault, Kind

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
    url, version = _without_version(url)
    options |= {"version_aware": True} if version else {}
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


def _without_version(url: str) -> tuple[str, str]:
    """s3fs would pass over it in silence, and give the newest bytes."""
    found = re.fullmatch(r"(?i)(.*)\?versionId=([^&]+)", url)
    return (found[1], unquote(found[2])) if found else (url, "")


def _is_folder(store: Any, facts: dict[str, Any]) -> bool:
    """Some stores and tools stand for a folder with an empty object of its name."""
    if facts["type"] != "file" or facts["size"]:
        return bool(facts["type"] != "file")
    try:
        return any(name.rstrip("/") != facts["name"] for name in store.ls(facts["name"], False))
    except PermissionError:  # a login may read objects, and not list them
        return False


def open_object(url: str) -> tuple[IO[bytes], int]:
    store, path = filesystem(url)
    version = {"version_id": value} if (value := _without_version(url)[1]) else {}
    try:
        if url.endswith("/") or _is_folder(store, facts := store.info(unquote(path), **version)):
            raise Fault(Kind.REFUSED, "is a folder, not a file; give the URL of each file in it")
        # Given a size, s3fs sends no If-Match, which some stores compare with the newest version.
        size = {"size": facts["size"]} if version else {}
        stream = store.open(unquote(path), "rb", block_size=4 << 20, **version, **size)
        return stream, stream.size
    except Fault:
        raise
    except FileNotFoundError as exc:
        raise Fault(Kind.MISSING, "no such object") from exc
    except Exception as exc:  # each store's library has its own classes
        is_network = any(word in type(exc).__name__ for word in ("Connect", "Timeout"))
        kind = Kind.FORBIDDEN if isinstance(exc, PermissionError) else Kind.REFUSED
        raise Fault(Kind.UNREACHABLE if is_network else kind, str(exc)) from exc
