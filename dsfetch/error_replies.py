"""Telling a file from what servers and tools give in its place. All that is pinned passes here."""

from __future__ import annotations

import codecs
import json
import re
from contextlib import suppress

from dsfetch.errors import DataError

_LFS_POINTER = "a Git LFS pointer"
_LONGEST_ERROR = 1 << 16
_BINARY = re.compile(
    r"(?i)\.(zip|tar|tgz|7z|rar|np[yz]|parquet|arrow|feather|h5|hdf5|mat|pth?|ckpt|safetensors|onnx"
    r"|gguf|pkl|pickle|tfrecords?|xlsx?|pdf|jpe?g|png|gif|tiff?|webp|wav|flac|mp[34]|nii|dcm|nc)$"
)
_COMPRESSED = re.compile(r"(?i)\.(gz|bz2|xz|zst)$")  # a server may have unpacked it on the way
_TABLE = re.compile(r"(?i)\.(csv|tsv|arff|data)$")
_OTHER_DATA = re.compile(r"(?i)\.(json|jsonl|ndjson|txt|bin|dat|xml|ya?ml)$|ubyte$")
_PAGE_NAME = re.compile(r"(?i)\.x?html?$")
_PAGE = re.compile(
    rb"(?is)(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)*<(!doctype html|html|head|body|script|meta)[\s>]"
)
_XML_ERROR = re.compile(rb"(?is)(<\?xml[^>]*>\s*)?<(\w+:)?error[\s>]")
_OF_AN_ERROR = re.compile(
    r"(?i)err(or)?s?(_?(code|message|msg|description|type))?|errno|(ret|status)?_?code|status"
    r"|success|ok|message|msg|details?|description|reason|title|type|path|timestamp"
    r"|(request|trace)_?id|documentation_url|data|result"
)


class WrongReplyError(DataError):
    pass


def advice_on(what: str) -> str:
    if what == _LFS_POINTER:
        return "Run `git lfs pull` in its repository, or use the URL of the file itself."
    return "Open its URL in a browser. The site, or this network, may want a login."


def in_place_of(name: str, head: bytes, size: int, *, may_be_a_page: bool) -> str:
    """What arrived in place of the file `name`; nothing if it may be that file.

    `may_be_a_page`: if its name does not say what it is, a web page may be what was wanted.
    """
    start = head[:64].removeprefix(codecs.BOM_UTF8).lstrip()
    if not start.startswith((b"<", b"{", b"v")) or _PAGE_NAME.search(name):
        return ""
    text, name = head.removeprefix(codecs.BOM_UTF8).strip(), _COMPRESSED.sub("", whole := name)
    if size < 1024 and text.startswith(b"version https://git-lfs") and b"\noid " in text:
        return _LFS_POINTER
    is_never_json = bool(_BINARY.search(name) or _TABLE.search(name))
    is_data = is_never_json or name != whole or _OTHER_DATA.search(name)
    if _PAGE.match(text[:4096]) and (is_data or not may_be_a_page):
        title = re.search(rb"(?is)<title[^>]*>(.*?)</", text[:_LONGEST_ERROR])
        return "a web page" + (f' titled "{_brief(title[1])}"' if title else "")
    if size <= _LONGEST_ERROR and (_XML_ERROR.match(text) or _is_an_error(text, is_never_json)):
        return f"an error message ({_brief(text)})"
    return ""


def _is_an_error(text: bytes, is_never_json: bool) -> bool:
    with suppress(ValueError, RecursionError):
        if not isinstance(reply := json.loads(text), dict):
            return False
        fields = {name.lower(): value for name, value in reply.items()}
        has_data = fields.get("data") or fields.get("result")
        if has_data or not all(map(_OF_AN_ERROR.fullmatch, fields)):
            return is_never_json
        states = [str(value).lower() for name, value in fields.items() if "code" in name]
        states.append(str(fields.get("status")).lower())
        return (
            is_never_json
            or any(value for name, value in fields.items() if name.startswith("err"))
            or any(fields.get(name) is False for name in ("success", "ok"))
            or any(re.fullmatch(r"[45]\d\d|error|fail(ed|ure)?", state) for state in states)
        )
    return False


def _brief(text: bytes) -> str:
    """With no long run of characters, which could be a key that the server repeats."""
    words = " ".join(text[:400].decode(errors="replace").split())
    return re.sub(r"[\w-]{16,}", "...", words)[:120]
