"""Object stores, through fsspec."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import unquote

from dsfetch.digest import is_hex
from dsfetch.errors import LocalError
from dsfetch.extras import install_hint, require
from dsfetch.transfer.replies import Cause, Fault, Kind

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
MD5_HEADER = "X-Dsfetch-MD5"  # with capitals, so no web server can send it
_Answer = TypeVar("_Answer")


def filesystem(url: str, *, with_keys: bool = True) -> tuple[Any, str]:
    """The filesystem that holds `url`, and the path in it."""
    fsspec = require("fsspec", extra="s3", purpose="An object store")
    options = _s3_options() if _is_s3(url) else {}
    options |= {} if with_keys else {"anon": True}
    url, version = _without_version(url)
    options |= {"version_aware": True} if version else {}
    try:
        found: tuple[Any, str] = fsspec.core.url_to_fs(url, use_listings_cache=False, **options)
    except ImportError as exc:
        hint = install_hint(SCHEMES[url.partition(":")[0].lower()])
        raise LocalError(f"{url} cannot be opened: {exc}.", hint=hint) from exc
    return found


def _is_s3(url: str) -> bool:
    return url.lower().startswith("s3:")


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


class Object(NamedTuple):
    stream: IO[bytes]
    size: int
    version: str
    md5: str  # empty if the store does not state it
    used_keys: bool = False


class Reader:
    """Asks S3 with no keys first. That shows what is public, and wrong keys cannot spoil it."""

    def __init__(self) -> None:
        self._private: set[str] = set()  # buckets that have needed keys

    def open(self, url: str, *, with_md5: bool = False) -> Object:
        found, used_keys = self.ask(url, lambda store, path: _open(store, path, url, with_md5))
        return found._replace(used_keys=used_keys)

    def ask(self, url: str, question: Callable[[Any, str], _Answer]) -> tuple[_Answer, bool]:
        """`question` takes a filesystem and a path. Also returns whether keys were used."""
        bucket = url.split("/")[2]
        ways = (True, False) if bucket in self._private else (False, True)
        refusals: dict[bool, Fault] = {}
        for with_keys in ways if _is_s3(url) else (True,):
            store, path = filesystem(url, with_keys=with_keys)
            try:
                answer = question(store, path)
            except FileNotFoundError:  # some stores say so of what is private
                refusals[with_keys] = Fault(Kind.MISSING, "no such object")
            except PermissionError as exc:
                refusals[with_keys] = Fault(Kind.FORBIDDEN, str(exc))
            except Exception as exc:
                if not _is_from_a_store(exc):
                    raise
                if type(exc).__name__ != "NoCredentialsError":
                    refusals[with_keys] = _fault_of(exc)
                    if refusals[with_keys].kind is Kind.UNREACHABLE:
                        raise refusals[with_keys] from exc
            else:
                if with_keys:
                    self._private.add(bucket)
                return answer, with_keys
        if True not in refusals and (fault := refusals.get(False)) and fault.kind is Kind.FORBIDDEN:
            raise Fault(fault.kind, f"{fault.reason}; it is not public, and you have no AWS keys")
        # Wrong keys are refused even for what a public bucket does not have.
        missing = [fault for fault in refusals.values() if fault.kind is Kind.MISSING]
        raise missing[0] if missing else refusals.get(True) or refusals[False]


def is_prefix(url: str) -> bool:
    """Whether it names no object, but has objects below it."""
    try:
        Reader().open(url).stream.close()
    except Fault as fault:
        return fault.cause is Cause.FOLDER
    return False


def _is_from_a_store(exc: Exception) -> bool:
    """Each store's library has its own classes."""
    return not type(exc).__module__.startswith("dsfetch.")


def _fault_of(exc: Exception) -> Fault:
    is_network = any(word in type(exc).__name__ for word in ("Connect", "Timeout"))
    return Fault(Kind.UNREACHABLE if is_network else Kind.REFUSED, str(exc))


def _open(store: Any, path: str, url: str, with_md5: bool) -> Object:
    path = unquote(path)
    version = {"version_id": value} if (value := _without_version(url)[1]) else {}
    if url.endswith("/") or _is_folder(store, facts := store.info(path, **version)):
        if _is_s3(url):
            raise Fault(Kind.REFUSED, "is a folder, not a file", cause=Cause.FOLDER)
        raise Fault(Kind.REFUSED, "is a folder, not a file; give the URL of each file in it")
    # Given a size, s3fs sends no If-Match, which some stores compare with the newest version.
    size = {"size": facts["size"]} if version else {}
    stream = store.open(path, "rb", block_size=4 << 20, **version, **size)
    etag = facts.get("ETag", "").strip('"')
    has_md5 = with_md5 and is_hex(etag, "md5") and _etag_is_md5(store, path, etag, value)
    return Object(stream, stream.size, etag, etag if has_md5 else "")


def _etag_is_md5(store: Any, path: str, etag: str, version: str) -> bool:
    """Not under KMS or the customer's own key, nor in a directory bucket."""
    bucket, _, key = path.partition("/")
    of_version = {"VersionId": version} if version else {}
    head = store.call_s3("head_object", Bucket=bucket, Key=key, **of_version)
    is_plain = head.get("ServerSideEncryption", "AES256") == "AES256"
    is_plain = is_plain and "SSECustomerAlgorithm" not in head and not bucket.endswith("--x-s3")
    return is_plain and etag in head.get("ETag", "")
