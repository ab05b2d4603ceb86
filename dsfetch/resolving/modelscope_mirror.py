"""ModelScope often has a Hugging Face repository's large files, under the same name."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from dsfetch.errors import DsfetchError
from dsfetch.model import Entry, FileSpec
from dsfetch.session import Session

_WORTH_ASKING = 1 << 20


def with_modelscope_copies(
    session: Session, entry: Entry, files: Sequence[FileSpec]
) -> Sequence[FileSpec]:
    """Add ModelScope's URL to each file that it lists with the same sha256."""
    is_chosen = any(mirror.claims("https://modelscope.cn/") for mirror in session.mirrors.named)
    # A gated repository's name may be a secret, and its terms are the owner's.
    if not (is_chosen and entry.addresses) or entry.is_marked_gated or session.settings.offline:
        return files
    if sum(file.size or 0 for file in files if "sha256" in file.hashes) < _WORTH_ASKING:
        return files
    urls = _urls_by_hash(session, entry.addresses[0])
    return [f._replace(urls=f.urls + urls.get(f.hashes.get("sha256", ""), ())) for f in files]


@lru_cache(maxsize=16)
def _urls_by_hash(session: Session, text: str) -> dict[str, tuple[str, ...]]:
    from dsfetch.sources import huggingface, modelscope
    from dsfetch.sources.services import list_files

    address = huggingface.parse(text)
    if copy := address and modelscope.parse(f"modelscope://{address.repository}"):
        with suppress(DsfetchError):
            api = session.api_client({"retries": 0, "timeout": 15})
            return {file.pin.hex: file.urls[:1] for file in list_files(copy, api).files}
    return {}
