"""The words with which a host explains a refusal."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from dsfetch.text import printable
from dsfetch.transfer.protocols.client import Reply
from dsfetch.transfer.replies import Fault

_LONGEST_BODY = 1 << 14


def message_in(headers: Mapping[str, str], data: object = None) -> str:
    """One short line of plain text, with no long run of characters that could be a key."""
    text = headers.get("x-error-message", "").encode("latin-1", "replace").decode(errors="replace")
    if not text and isinstance(data, dict) and isinstance(data.get("message"), str):
        text = data["message"]
    return printable(re.sub(r"[A-Za-z0-9_]{20,}", "...", " ".join(text.split()))[:200])


def message_in_body(reply: Reply) -> str:
    """From a refusal in JSON, as Dataverse sends. This reads the reply."""
    body = b""
    with suppress(Fault, ValueError, RecursionError):
        if "json" in reply.headers.get("content-type", ""):
            for chunk in reply.read(_LONGEST_BODY):
                if len(body := body + chunk) > _LONGEST_BODY:
                    break
            return message_in({}, json.loads(body))
    return ""
