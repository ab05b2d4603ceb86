"""The table of services, and the entry that a listing makes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from dsfetch.digest import FIRST_DOWNLOAD, key_of
from dsfetch.errors import DataError, UsageError
from dsfetch.model import WHO_LISTED, Entry, Provenance
from dsfetch.sources import (
    dataverse,
    doi,
    figshare,
    github,
    github_releases,
    huggingface,
    index_pages,
    kaggle,
    kaggle_competitions,
    modelscope,
    s3,
    zenodo,
)
from dsfetch.sources.address import NO_LOGIN, Address, ApiClient, Listing, RateLimitError, Service
from dsfetch.sources.listing import BadListingError, check_names, splits_in, with_safe_names
from dsfetch.text import plural, printable, some

# The first that knows an address takes it.
SERVICES: tuple[Service, ...] = (
    huggingface.SERVICE,
    modelscope.SERVICE,
    modelscope.INTERNATIONAL,
    kaggle.SERVICE,
    kaggle_competitions.SERVICE,
    github.SERVICE,
    github_releases.SERVICE,
    zenodo.SERVICE,
    figshare.SERVICE,
    dataverse.SERVICE,
    doi.SERVICE,
    s3.SERVICE,
)


def parse_address(text: str) -> Address | None:
    text = text.strip()
    spellings = [text] if ":" in text.partition("/")[0] else [text, f"https://{text}"]
    found = (service.parse(spelling) for spelling in spellings for service in SERVICES)
    address = next(filter(None, found), None) or index_pages.parse(text)  # any other host's
    forms = (one.form for one in SERVICES if one.form.startswith(text.partition(":")[0] + ":"))
    if address is None and "/" in text and (form := next(forms, None)):
        raise UsageError(f"{text} is not a whole address.", hint=f"Write it like {form}.")
    return address


def list_files(address: Address, api: ApiClient) -> Listing:
    with reading_listing(address):
        return checked(address, address.service.resolve(address, api))


def checked(address: Address, listing: Listing) -> Listing:
    check_names(listing.files)
    if not listing.files:
        hint = "\n".join([*map(printable, listing.left_out), "Check the address."])
        raise UsageError(f"{address} has no files.", hint=hint)
    return listing


@contextmanager
def reading_listing(address: Address) -> Iterator[None]:
    """Whatever is wrong with the service's replies becomes a DataError."""
    hint = "Nothing was taken from it. Try again later, or through another --mirror."
    try:
        yield
    except RateLimitError as error:
        if address.service.login != NO_LOGIN:
            error.hint += f"\n{address.service.login}"
        raise
    except BadListingError as exc:
        raise DataError(f"The listing of {address} {exc}.", hint=hint) from exc
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration) as exc:
        message = f"The listing of {address} is not in the form that {address.service.name} uses."
        raise DataError(message, hint=hint) from exc


def entry_of(requested: Address, listing: Listing, listed_by: str) -> Entry:
    files = with_safe_names(listing.files)
    if not listing.address.repository.startswith("models/"):
        files = [file._replace(splits=splits_in(file.name)) for file in files]
    notes = f"{WHO_LISTED} {listed_by}."
    if unpinned := [file.name for file in files if FIRST_DOWNLOAD in file.hashes]:
        notes += f" It states no hash for {plural(len(unpinned), 'file')} ({some(unpinned, 3)})."
    return Entry(
        name=name_for(listing.address),
        version=listing.version or key_of(sorted((f.name, f.pin) for f in files))[:12],
        files=tuple(sorted(files, key=lambda file: file.name)),
        description=_text(listing.title) or str(listing.address._replace(revision="")),
        homepage=_text(listing.homepage),
        licence=_text(listing.licence),
        notes=notes,
        manual=_text(listing.homepage) if listing.needs_login else "",
        splits=tuple(sorted({split for file in files for split in file.splits})),
        addresses=_addresses(requested, listing),
        provenance=Provenance.HUB,
        left_out=tuple(map(printable, listing.left_out)),
    )


def _addresses(requested: Address, listing: Listing) -> tuple[str, ...]:
    """The most exact is first, and the one that was asked for is last."""
    both = (listing.address, requested)
    others = (one._replace(repository=name) for one in both for name in listing.other_names)
    return tuple(dict.fromkeys(map(str, (listing.address, *others, requested))))


def name_for(address: Address) -> str:
    """Readable, and different for each repository, although names ignore case and dashes."""
    bare = str(address._replace(revision=""))
    text = re.sub(r".*10\.\d+/|datasets/", "", bare)
    if address.service in (index_pages.SERVICE, s3.SERVICE):  # a folder's name is in any language
        words = re.findall(r"[^\W_]+", unquote(text).lower())
    else:
        words = re.findall(r"[A-Za-z0-9]+", text)
    return f"{'-'.join(words).lower()[:50].strip('-')}-{key_of(bare)[:8]}"


def _text(value: object) -> str:
    words = value.encode(errors="replace").decode().split() if isinstance(value, str) else ()
    return " ".join(words)[:300]
