"""Asking GitHub about one repository. With no token, it allows 60 requests an hour."""

from __future__ import annotations

from typing import Any

from dsfetch.errors import UnavailableError
from dsfetch.sources.address import Address, ApiClient, Response, quoted, refusal

API, WEB = "https://api.github.com", "https://github.com"
LOGIN = "Set GITHUB_TOKEN or GH_TOKEN to a GitHub token."
# As patterns. A user's page, and GitHub's own pages, have the same form as a repository's.
PAGES = r"https?://(?:www\.)?github\.com/(?!(?:orgs|users|topics|settings)/)"
REPOSITORY = r"(?a:([\w-]+/(?!\.\.?(?![\w.-]))[\w.-]+?)(?:\.git)?)"


class Repository:
    def __init__(self, address: Address, api: ApiClient) -> None:
        name = "/".join(address.repository.split("/")[:2])
        self.api, self._address = api, address
        response = api.json(f"{API}/repos/{name}")
        if response.status == 404:
            raise refusal(
                "private", address._replace(repository=name), had_login=response.had_login
            )
        about = self.data_in(response)
        self.name: str = about["full_name"]  # it may have been renamed
        self.is_private: bool = about["private"]
        self.default_branch: str = about["default_branch"]
        self.title = about.get("description")
        licence = (about.get("license") or {}).get("spdx_id")
        self.licence = "" if licence == "NOASSERTION" else licence

    def ask(self, route: str) -> Response:
        return self.api.json(f"{API}/repos/{self.name}/{route}")

    def get(self, route: str) -> Any:
        return self.data_in(self.ask(route))

    def data_in(self, response: Response) -> Any:
        if response.status == 200:
            return response.data
        message = f"GitHub answered HTTP {response.status} for {self._address}."
        is_about_access = response.status in (401, 403, 404)
        hint = f"{LOGIN} It must be allowed to read the repository's contents."
        step = hint if is_about_access else "Look at its page."
        raise UnavailableError(message, hint=quoted(self._address, response.message) + step)
