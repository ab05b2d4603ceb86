"""Microsoft's share links, which lead to a file; and the links that only a person can follow."""

from __future__ import annotations

import re
from typing import NamedTuple

from dsfetch.errors import UnavailableError
from dsfetch.redaction import without_secrets

# The letter that follows says what is shared: `f` is a folder, `x` a workbook, `u` any file.
_MICROSOFT = r"https?://(?:(?:[\w-]+\.sharepoint\.(?:com|cn|us)|onedrive\.live\.com)/:|1drv\.ms/)"
_MICROSOFT_FILE = re.compile(rf"{_MICROSOFT}[a-eg-z]:?/", re.IGNORECASE)
_IN_A_BROWSER = "Open it in a browser, and choose Download."


class ByHand(NamedTuple):
    what: str
    step: str

    @property
    def reason(self) -> str:
        return f"is {self.what}, which dsfetch cannot download"

    @property
    def steps(self) -> list[str]:
        return [
            f"1. {self.step}",
            "2. Pin what you got: dsfetch add NAME PATH",
            "   Or, if a dataset already pins those files: dsfetch import PATH",
        ]


_BY_HAND = {
    r"https?://drive\.google\.com/(?:(?:[^?#]*/)?folders/|(?:embedded)?folderview\b)": ByHand(
        "a Google Drive folder", f"{_IN_A_BROWSER} Or give dsfetch the link of each file in it."
    ),
    rf"{_MICROSOFT}f:?/": ByHand(
        "a SharePoint or OneDrive folder",
        f"{_IN_A_BROWSER} Or give dsfetch the link of each file in it.",
    ),
    r"https?://(?:pan|e?yun)\.baidu\.com/(?:s|share|wap)/": ByHand(
        "a Baidu Netdisk link",
        "Open it in a browser, enter its code, and download it with Baidu's own program.",
    ),
    r"ftps?://": ByHand(
        "an FTP address",
        "Many FTP sites have the same path at https://, which dsfetch can use. If this one does "
        "not, download it with curl, wget or FileZilla.",
    ),
    r"sftp://": ByHand("an SFTP address", "Download it with sftp, scp or FileZilla."),
}
_ANY_BY_HAND = re.compile("|".join(f"({pattern})" for pattern in _BY_HAND), re.IGNORECASE)


def by_hand(url: str) -> ByHand | None:
    found = _ANY_BY_HAND.match(url)
    return list(_BY_HAND.values())[found.lastindex - 1] if found and found.lastindex else None


def refuse_if_by_hand(url: str) -> None:
    if link := by_hand(url):
        message = f"{without_secrets(url).url} {link.reason}."
        raise UnavailableError(message, hint="\n".join(link.steps))


def is_microsoft_file(url: str) -> bool:
    return bool(_MICROSOFT_FILE.match(url))


def as_download(url: str) -> str:
    """Without `download=1`, such a link leads to a viewer. Any other URL stays as it is."""
    if not is_microsoft_file(url):
        return url
    address, _, query = url.partition("#")[0].partition("?")
    kept = [one for one in query.split("&") if one.partition("=")[0] not in ("", "download", "web")]
    return f"{address}?{'&'.join([*kept, 'download=1'])}"
