"""The objects under a prefix in an S3 bucket."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote, unquote

from dsfetch.digest import key_of
from dsfetch.errors import UnavailableError
from dsfetch.model import FileSpec, first_download_pin
from dsfetch.sources.address import Address, ApiClient, Listing, Service, refusal
from dsfetch.sources.listing import BadListingError, check_count, check_path
from dsfetch.sources.sums_files import read_sums, warnings_of_absent
from dsfetch.transfer.protocols import buckets
from dsfetch.transfer.replies import Fault, Kind

_ADDRESS = re.compile(r"(?i)s3://([\w.-]+)(?:/(.*/)?)?")
_MOST_PAGES = 20_000


def parse(text: str) -> Address | None:
    found = _ADDRESS.fullmatch(text)
    return Address(SERVICE, f"{found[1]}/{quote(unquote(found[2] or ''))}") if found else None


def resolve(address: Address, api: ApiClient) -> Listing:
    url, reader = str(address), buckets.Reader()

    def read(file: FileSpec) -> bytes:
        with reader.open(file.urls[0]).stream as stream:
            return stream.read()

    try:
        files, used_keys = reader.ask(url, lambda store, _: _files_in(store, address))
        sums = read_sums(files, read)
    except Fault as fault:
        if fault.kind in (Kind.MISSING, Kind.FORBIDDEN):
            error = refusal("missing" if fault.kind is Kind.MISSING else "private", address)
            error.hint += f"\nThe store said: {fault.reason}"
            raise error from fault
        hint = "Check the network, and any AWS_ENDPOINT_URL."
        raise UnavailableError(f"Could not list {url}: {fault.reason}", hint=hint) from fault
    absent = warnings_of_absent(sums.pins.keys() - {file.name for file in files})
    files = list(map(sums.pinned, files))
    return Listing(
        address, "", files, url, needs_login=used_keys, facts={"notes": sums.note}, left_out=absent
    )


def _files_in(store: Any, address: Address) -> list[FileSpec]:
    bucket, _, prefix = unquote(address.repository).partition("/")
    files: list[FileSpec] = []
    tokens: set[str] = set()
    after: dict[str, str] = {}
    while True:
        page = store.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, **after)
        for item in page.get("Contents", ()):
            if not (key := item["Key"]).startswith(prefix):
                raise BadListingError(f"names {key!r:.200}, which is not inside its folder")
            if item["Size"] or not key.endswith(("/", "_$folder$")):
                files.append(_file(key.removeprefix(prefix), f"s3://{bucket}/{quote(key)}", item))
        check_count(len(files))
        if page.get("IsTruncated") is False:
            return _without_markers(files)
        if not (token := page.get("NextContinuationToken")):
            raise BadListingError("is cut short")
        if token in tokens or len(tokens) > _MOST_PAGES:
            raise BadListingError("has pages without end")
        tokens.add(token)
        after = {"ContinuationToken": token}


def _file(name: str, url: str, item: dict[str, Any]) -> FileSpec:
    """A listing does not say whether an ETag is an md5. So here it only tells versions apart."""
    check_path(name)
    size, stamp = item["Size"], key_of(item.get("ETag") or str(item["LastModified"]))
    pin = first_download_pin(url, size, stamp=stamp)
    return FileSpec(name, pin, size, (url,), unpack=False, stamp=stamp)


def _without_markers(files: list[FileSpec]) -> list[FileSpec]:
    """Some tools stand for a folder with an empty object of its name."""
    empty = {file.name for file in files if not file.size}
    parents = (f.name[: at.start()] for f in files for at in re.finditer("/", f.name))
    markers = empty.intersection(parents) if empty else ()
    return [file for file in files if file.name not in markers]


SERVICE = Service(
    "S3",
    parse,
    lambda address: f"s3://{address.repository}",
    resolve,
    login="Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE. For a store that is "
    "not Amazon's, also set AWS_ENDPOINT_URL.",
    keeps_old_files=False,
)
