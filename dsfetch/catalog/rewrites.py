"""A mirror's rule for turning a URL into that of its own copy."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple
from urllib.parse import urlsplit

_PART = re.compile(r"\{(\w+)\}")


class Rewrite(NamedTuple):
    """Two prefixes. In their paths, `{word}` stands for the text between two slashes."""

    old: str
    new: str

    @property
    def origin(self) -> str:
        return self.old.partition("{")[0]

    @property
    def base(self) -> str:
        """Where each of its copies is."""
        return self.new.partition("{")[0]

    @property
    def is_valid(self) -> bool:
        """No word may choose a host, and the new prefix may use only those of the old."""
        in_host = any("{" in urlsplit(prefix).netloc for prefix in self)
        return not in_host and set(_PART.findall(self.new)) <= set(_PART.findall(self.old))

    def apply(self, url: str) -> str:
        """Empty if the rule is not for this URL."""
        if not is_under(url, self.origin) or not (found := _pattern(self.old).match(url)):
            return ""
        parts = dict(zip(_PART.findall(self.old), found.groups(), strict=True))
        return _PART.sub(lambda word: parts[word[1]], self.new) + url[found.end() :]


def is_under(url: str, prefix: str) -> bool:
    # Without the second test, https://lab.example would claim https://lab.example.org.
    return url.startswith(prefix) and (
        prefix.count("/") > 2 or urlsplit(url).netloc == urlsplit(prefix).netloc
    )


@cache
def _pattern(prefix: str) -> re.Pattern[str]:
    return re.compile("([^/?#]+)".join(map(re.escape, _PART.split(prefix)[::2])))
