"""ModelScope often has a Hugging Face repository's large files, under the same name."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from dsfetch.errors import DsfetchError
from dsfetch.model import Dataset, FileSpec
from dsfetch.workspace.session import Session

_WORTH_ASKING = 1 << 20


def with_twins(session: Session, dataset: Dataset, files: Sequence[FileSpec]) -> Sequence[FileSpec]:
    """Add ModelScope's URL to each file that it lists with the same sha256."""
    is_chosen = any(mirror.claims("https://modelscope.cn/") for mirror in session.mirrors.named)
    # A gated repository's name may be a secret, and its terms are the owner's.
    if not (is_chosen and dataset.addresses) or dataset.manual or session.settings.offline:
        return files
    if sum(file.size or 0 for file in files if "sha256" in file.hashes) < _WORTH_ASKING:
        return files
    urls = _urls_by_hash(session, dataset.addresses[0])
    return [f._replace(urls=f.urls + urls.get(f.hashes.get("sha256", ""), ())) for f in files]


@lru_cache(maxsize=16)
def _urls_by_hash(session: Session, text: str) -> dict[str, tuple[str, ...]]:
    from dsfetch.hubs import huggingface, modelscope
    from dsfetch.hubs.services import list_files
    from dsfetch.workspace.hub.addresses import asking

    address = huggingface.parse(text)
    if twin := address and modelscope.parse(f"modelscope://{address.repository}"):
        with suppress(DsfetchError), asking(session, {"retries": 0, "timeout": 15}) as asker:
            return {file.pin.hex: file.urls[:1] for file in list_files(twin, asker).files}
    return {}
