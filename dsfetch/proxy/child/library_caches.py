"""Where libraries keep their downloads, and which of those files a hash vouches for."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from platformdirs import user_cache_dir

from dsfetch.digest import FIRST_DOWNLOAD, digest_file
from dsfetch.model import FileSpec, inner_path

# PyTorch's names end in the start of a sha256. Whisper's and CLIP's URLs have a whole one.
_HASH_IN_PATH = re.compile(r"-([0-9a-f]{8,64})\.[^/]*$|/([0-9a-f]{64})/[^/]+$")
_HUB_FILE = re.compile(r"/(?:(dataset|space)s/)?([\w.-]+(?:/[\w.-]+)?)/resolve/")


class LibraryCache(NamedTuple):
    folder: Path
    variables: tuple[str, ...]  # each of these moves it
    settings: tuple[str, ...] = ()  # patterns for the files in it that are not downloads


def library_caches() -> dict[str, LibraryCache]:
    """By a short name. None of these folders holds a login."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    hf = os.environ.get("HF_HOME") or f"{caches}/huggingface"
    temporary = tempfile.gettempdir()
    found = {
        "torch": _cache(f"{caches}/torch", "TORCH_HOME", settings=("hub/trusted_list",)),
        "hf-hub": _cache(f"{hf}/hub", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"),
        "hf-assets": _cache(f"{hf}/assets", "HF_ASSETS_CACHE", "HUGGINGFACE_ASSETS_CACHE"),
        "hf-datasets": _cache(f"{hf}/datasets", "HF_DATASETS_CACHE"),
        "hf-xet": _cache(f"{hf}/xet", "HF_XET_CACHE"),
        "keras": _cache("~/.keras", "KERAS_HOME", settings=("*.json",)),
        "sklearn": _cache("~/scikit_learn_data", "SCIKIT_LEARN_DATA"),
        "nltk": LibraryCache(_nltk_folders()[0], ("NLTK_DATA",)),
        "tfds": _cache("~/tensorflow_datasets", "TFDS_DATA_DIR"),
        "tfhub": _cache(f"{temporary}/tfhub_modules", "TFHUB_CACHE_DIR"),
        "gensim": _cache("~/gensim-data", "GENSIM_DATA_DIR"),
        "tiktoken": _cache(
            f"{temporary}/data-gym-cache", "TIKTOKEN_CACHE_DIR", "DATA_GYM_CACHE_DIR"
        ),
        "seaborn": _cache(user_cache_dir("seaborn"), "SEABORN_DATA"),
        "kagglehub": _cache("~/.cache/kagglehub", "KAGGLEHUB_CACHE"),
        "modelscope": _cache("~/.cache/modelscope", "MODELSCOPE_CACHE"),
        # No variable moves these alone. `startup.py` does.
        "whisper": _cache(f"{caches}/whisper"),
        "clip": _cache("~/.cache/clip"),
        "pooch": _cache(user_cache_dir()),  # each package that uses pooch has a folder there
    }
    # Each of these, if it is set, takes the place of a folder above.
    for variable in (
        "TRANSFORMERS_CACHE",
        "SENTENCE_TRANSFORMERS_HOME",
        "HF_DATASETS_DOWNLOADED_DATASETS_PATH",
    ):
        if os.environ.get(variable):
            found[variable.lower()] = _cache("", variable)
    return found


def vouched_copy(url: str, file: FileSpec | None) -> Path | None:
    """A file in the libraries' caches that meets `file`'s pin or, with none, the hash in `url`."""
    if file and file.pin.algorithm != FIRST_DOWNLOAD:
        algorithm, start = file.pin
    elif named := _HASH_IN_PATH.search(urlsplit(url).path):
        algorithm, start = "sha256", named[1] or named[2]
    else:
        return None
    size = file.size if file else None
    for path in dict.fromkeys(_places(url, file)):
        with suppress(OSError, ValueError):
            may_be_it = path.is_file() and size in (None, path.stat().st_size)
            if may_be_it and digest_file(path, [algorithm]).hashes[algorithm].startswith(start):
                return path.resolve()
    return None


def _places(url: str, file: FileSpec | None) -> Iterator[Path]:
    """Where each library would have put it."""
    folders = {name: cache.folder for name, cache in library_caches().items()}
    for address in (url, *file.urls) if file else ():
        if file and (found := _HUB_FILE.match(urlsplit(address).path)):
            repository = f"{found[1] or 'model'}s--{found[2].replace('/', '--')}"
            blobs = folders["hf-hub"] / repository / "blobs"
            yield from (blobs / blob_id for blob_id in file.hashes.values())
    if not (path := inner_path(unquote(urlsplit(url).path).lstrip("/"))):
        return
    parent, name = f"/{path}".split("/")[-2:]
    if ":" in name or ":" in parent:  # on Windows, that would name another drive
        return
    for library, inside in (
        ("torch", "hub/checkpoints"),
        ("torch", "checkpoints"),
        ("keras", "datasets"),
        ("keras", f"datasets/{parent}"),
        ("keras", "models"),
        ("gensim", parent),
        ("seaborn", ""),
        ("whisper", ""),
        ("clip", ""),
    ):
        yield folders[library] / inside / name
    yield from (folder / parent / name for folder in _nltk_folders())
    yield folders["tiktoken"] / hashlib.sha1(url.encode(), usedforsecurity=False).hexdigest()
    by_pooch = f"{hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()}-{name}"
    yield Path(user_cache_dir("pooch"), by_pooch)


def _cache(default: str, *variables: str, settings: tuple[str, ...] = ()) -> LibraryCache:
    folder = next(filter(None, map(os.environ.get, variables)), default)
    return LibraryCache(_absolute(folder), variables, settings)


def _nltk_folders() -> list[Path]:
    named = os.environ.get("NLTK_DATA", "").split(os.pathsep)
    usual = os.environ.get("APPDATA", "~") if os.name == "nt" else "~"
    return [_absolute(folder) for folder in (*named, f"{usual}/nltk_data") if folder]


def _absolute(folder: str) -> Path:
    return Path(os.path.abspath(os.path.expandvars(os.path.expanduser(folder))))
