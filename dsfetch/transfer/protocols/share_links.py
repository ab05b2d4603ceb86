"""Links that people share, which lead to a page about a file and not to the file."""

from __future__ import annotations

import re

_REWRITES = (
    (
        r"https?://(?:drive|docs)\.google\.com/(?:u/\d+/)?(?:file/(?:u/\d+/)?d/|open\?id=)([\w-]+)"
        r"(?:.*?(resourcekey=[\w-]+))?.*",
        lambda found: "&".join(
            filter(None, (f"https://drive.google.com/uc?export=download&id={found[1]}", found[2]))
        ),
    ),
    (r"(https://(?:www\.)?dropbox\.com/.*[?&]dl=)0(&.*)?", r"\g<1>1\2"),
    (r"(https://(?:www\.)?github\.com/[^/]+/[^/]+)/blob/(?!.*[?&]raw=)([^?#]+).*", r"\1/raw/\2"),
    (
        r"(https://(?:huggingface\.co|hf\.co|hf-mirror\.com)/(?:datasets/|spaces/)?[^/]+(?:/[^/]+)??)"
        r"/blob/([^?#]+).*",
        r"\1/resolve/\2",
    ),
)
_SIGNS = re.compile(r"/blob/|\.google\.com/|dl=0")


def direct_link(url: str) -> str:
    if _SIGNS.search(url) and "/resolve/" not in url.partition("/blob/")[0]:
        for pattern, replacement in _REWRITES:
            if re.fullmatch(pattern, url):
                return re.sub(pattern, replacement, url, count=1)
    return url


def name_given(disposition: str) -> str:
    """The file name in a Content-Disposition header, as its host wrote it."""
    from email.message import Message

    message = Message()
    message["Content-Disposition"] = disposition.encode("latin-1", "replace").decode(
        errors="replace"
    )
    names = [
        value for key, value in message.get_params([], "content-disposition") if key == "filename"
    ]
    if not names:
        return ""
    if isinstance(name := names[-1], tuple):  # the form with an encoding, which comes last
        return name[2].encode("latin-1", "replace").decode(errors="replace")
    return name
