"""The files that are attached to a release on GitHub."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote, unquote

from dsfetch.errors import UsageError
from dsfetch.sources.address import Address, ApiClient, Listing, Service
from dsfetch.sources.github_api import LOGIN, PAGES, REPOSITORY, WEB, Repository
from dsfetch.sources.listing import listed_file, pages

_PAGE = re.compile(rf"{PAGES}{REPOSITORY}/releases(?:/latest|/tag/([^?#]+?))?/?(?:[?#].*)?")
_PAGE_SIZE = 100


def parse(text: str) -> Address | None:
    found = _PAGE.fullmatch(text)
    return Address(SERVICE, found[1], unquote(found[2] or "")) if found else None


def spell(address: Address) -> str:
    which = f"tag/{quote(address.revision)}" if address.revision else "latest"
    return f"{WEB}/{address.repository}/releases/{which}"


def resolve(address: Address, api: ApiClient) -> Listing:
    repository = Repository(address, api)
    which = f"tags/{quote(address.revision, safe='')}" if address.revision else "latest"
    if (response := repository.ask(f"releases/{which}")).status == 404:
        missing = f"release {address.revision!r}" if address.revision else "full release"
        hint = f"Choose one at {WEB}/{repository.name}/releases, and give the URL of its page."
        raise UsageError(f"{repository.name} has no {missing}.", hint=hint)
    release = repository.data_in(response)

    def page(number: int) -> tuple[list[Any], bool]:
        route = f"releases/{int(release['id'])}/assets?per_page={_PAGE_SIZE}&page={number + 1}"
        response = repository.ask(route)
        return repository.data_in(response), 'rel="next"' in response.headers.get("link", "")

    files = []
    for asset in pages(page, key=lambda asset: asset["id"]):
        if asset["state"] == "uploaded":  # and not one whose upload has failed
            algorithm, _, value = (asset.get("digest") or "").partition(":")
            url = asset["url" if repository.is_private else "browser_download_url"]
            name, size, stamp = asset["name"], asset["size"], str(int(asset["id"]))  # of one upload
            files.append(listed_file(name, size, algorithm, value or None, url, stamp=stamp))
    if not files:
        hint = (
            f"For the repository's own files, use github://{repository.name}@{release['tag_name']}"
        )
        raise UsageError(f"{address} has no files attached.", hint=hint)
    exact = Address(SERVICE, repository.name, release["tag_name"])
    return Listing(
        exact,
        "",  # a file can be replaced under the same tag, so the pins make the version
        files,
        homepage=str(exact),
        title=release.get("name") or repository.title,
        licence=repository.licence,
        needs_login=repository.is_private,
    )


SERVICE = Service("GitHub", parse, spell, resolve, login=LOGIN, keeps_old_files=False)
