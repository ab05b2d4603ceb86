"""Which files of a repository each of Hugging Face's clients would go on to ask for."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from dsfetch.model import FileSpec

PLAIN, DATASETS = "huggingface_hub", "datasets"
CLIENTS = ("sentence-transformers", "diffusers", "timm", "transformers", DATASETS, PLAIN)

# Where it is not known what a client will take, up to this much is taken.
_ALL_BYTES, _ALL_DATA_BYTES, _ALL_FILES = 1 << 30, 10 << 30, 10_000
_SMALL, _SMALL_TOGETHER, _MOST_SMALL = 50 << 20, 250 << 20, 1000
_BEST_FIRST = (".safetensors", ".bin", ".pth", ".pt", ".ckpt")
_WEIGHTS = (
    *_BEST_FIRST,
    *(".h5", ".keras", ".msgpack", ".onnx", ".onnx_data", ".ot", ".gguf", ".tflite", ".pb"),
    *(".mlmodel", ".nemo"),
)
_FOR_OTHER_PROGRAMS = re.compile(r"(^|/)(onnx|openvino|coreml|original|runs|checkpoint-\d+)/")
_SPARE_WEIGHTS = re.compile(
    r"\.(fp16|bf16|non_ema)[.-]|^(consolidated|openvino_|training_args|optimizer|scheduler)"
)
_SHARD = re.compile(r"-\d+-of-\d+")


def client_of(user_agent: str) -> str:
    named = set(re.findall(r"([\w-]+)/", user_agent.lower()))
    return next((client for client in CLIENTS if client in named), PLAIN)


def files_for(client: str, files: Sequence[FileSpec], asked: Collection[str]) -> list[FileSpec]:
    """`asked` are the files and folders that it has asked for. The repository may lack them."""
    own = [file for file in files if not set(_paths_to(file.name)).isdisjoint(asked)]
    if client == PLAIN:
        more = _if_within(files, _ALL_BYTES) or _small(files)
    elif client == DATASETS:
        more = _data(files, own)
    else:
        usable = [file for file in files if not _FOR_OTHER_PROGRAMS.search(file.name)]
        more = _small(usable) + _weights(usable) + _other_shards(files, own)
    names = {file.name for file in (*own, *more)}
    return [file for file in files if file.name in names]


def _paths_to(name: str) -> list[str]:
    return [name, *(name[:at] for at, mark in enumerate(name) if mark == "/")]


def _if_within(files: Sequence[FileSpec], size: int, count: int = _ALL_FILES) -> list[FileSpec]:
    fits = len(files) <= count and sum(file.size or 0 for file in files) <= size
    return list(files) if fits else []


def _small(files: Sequence[FileSpec]) -> list[FileSpec]:
    """Settings, vocabularies and code. Where there are very many, most of them are data."""
    small = [f for f in files if (f.size or 0) <= _SMALL and not f.name.endswith(_WEIGHTS)]
    top = [file for file in small if "/" not in file.name]
    cards = [file for file in top if file.name.endswith(("README.md", "config.json"))]
    fitting = (_if_within(some, _SMALL_TOGETHER, _MOST_SMALL) for some in (small, top, cards))
    return next(filter(None, fitting), [])


def _weights(files: Sequence[FileSpec]) -> list[FileSpec]:
    """One format, for each folder that has a model's settings."""
    names = {file.name for file in files}
    by_folder = defaultdict(list)
    for file in files:
        by_folder[posixpath.dirname(file.name)].append(file)
    chosen: list[FileSpec] = []
    for folder, inside in by_folder.items():
        # At its top, a pipeline has copies of itself as single files.
        is_a_model = f"{folder}/config.json" in names if folder else "model_index.json" not in names
        weights = [file for file in inside if is_a_model and file.name.endswith(_BEST_FIRST)]
        usual = [f for f in weights if not _SPARE_WEIGHTS.search(posixpath.basename(f.name))]
        formats = ([f for f in usual or weights if f.name.endswith(end)] for end in _BEST_FIRST)
        chosen += next(filter(None, formats), [])
    return chosen


def _other_shards(files: Sequence[FileSpec], own: Sequence[FileSpec]) -> list[FileSpec]:
    shards = {_SHARD.sub("-*", file.name) for file in own}
    return [file for file in files if _SHARD.sub("-*", file.name) in shards]


def _data(files: Sequence[FileSpec], own: Sequence[FileSpec]) -> list[FileSpec]:
    """A large dataset with several folders has subsets, of which a program takes one."""
    if len({posixpath.dirname(file.name) for file in files} - {""}) <= 1:
        return list(files)
    folders = {posixpath.dirname(file.name) for file in own} - {""}
    beside = [file for file in files if posixpath.dirname(file.name) in folders]
    return _if_within(files, _ALL_DATA_BYTES, len(files)) or _small(files) + beside
