"""A stamp tells one version of a file from the next at its URL, where no hash is stated."""

from __future__ import annotations

from collections.abc import Mapping

from dsfetch.digest import key_of


def stamp_in(headers: Mapping[str, str], size: int | None) -> str:
    """Nothing if the next change might not show in the reply's headers."""
    from email.utils import parsedate_to_datetime

    etag, modified = headers.get("etag", ""), headers.get("last-modified", "")
    try:
        # Dates count whole seconds, and many servers make the ETag from the date.
        if modified and parsedate_to_datetime(modified) >= parsedate_to_datetime(headers["date"]):
            return ""
    except (KeyError, TypeError, ValueError, OverflowError):
        return ""
    return key_of(etag, modified, size) if etag or modified else ""
