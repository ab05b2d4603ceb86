"""The commands that a page offers to copy. They are for a POSIX shell, whatever the server runs."""

from __future__ import annotations

import json
from shlex import join
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from dsfetch.catalog.registry import shipped_entry
from dsfetch.catalog.trust import is_shipped
from dsfetch.gating import is_known_as_public
from dsfetch.model import Dataset, Entry, Provenance
from dsfetch.server.pages.file_tree import FileTree, url_path
from dsfetch.text import printable

_TABLES = (".csv", ".tsv", ".jsonl", ".parquet")


class Command(NamedTuple):
    label: str
    text: str


class Commands:
    def __init__(self, base: str, *, has_token: bool) -> None:
        self.has_token = has_token
        self._base = base.replace("://", "://guest:TOKEN@", 1) if has_token else base

    @property
    def setup(self) -> str:
        if self.has_token:
            return join(["export", f"DSFETCH_MIRROR={self._base}"])
        return join(["dsfetch", "mirror", "use", self._base])

    def with_dsfetch(self, tree: FileTree, *, names_version: bool) -> list[Command]:
        name, entry = _name_of(tree.dataset, names_version=names_version), tree.dataset.entry
        pin = Command(
            "A built-in dataset has this name too. In your project, pin this one",
            join(["dsfetch", "add", entry.full_name, "--mirror", self._base, "--update"]),
        )
        function = "load" if _surely_loads(tree) else "get"
        call = f"dsfetch.{function}({json.dumps(name, ensure_ascii=False)})"
        result = "data" if function == "load" else "folder"
        return [
            *([pin] if _is_hidden_by_a_built_in(entry) else []),
            Command("In a terminal", join(["dsfetch", "get", name])),
            Command("In Python", f"import dsfetch\n{result} = {call}"),
        ]

    def without_dsfetch(self, tree: FileTree) -> list[Command]:
        folder = f"{self._base}{url_path(tree.dataset.entry.full_name)}/"
        if len(tree.usual) == 1:
            path = tree.usual[0].name
            saved = "./" + printable(path.rpartition("/")[2]).replace("\n", " ")
            url = folder + url_path(path)
            return [
                Command("With wget", join(["wget", "-O", saved, url])),
                Command("With curl", join(["curl", "-fg", "-o", saved, url])),
            ]
        variant = {"variant": tree.dataset.variant} if tree.dataset.variant else {}
        links = f"{folder}?{urlencode({**variant, 'format': 'links'})}"
        depth = urlsplit(self._base).path.count("/") - 1
        without_prefix = [f"--cut-dirs={depth}"] if depth else []
        wget = ["wget", "-x", "-nH", *without_prefix, "-B", folder, "-i", "-"]
        return [Command("With wget", f"{join(['wget', '-qO-', links])} | {join(wget)}")]


def _name_of(dataset: Dataset, *, names_version: bool) -> str:
    entry = dataset.entry
    if entry.provenance is Provenance.HUB and entry.addresses:
        return entry.addresses[0] if names_version else min(entry.addresses, key=len)
    return dataset.label if names_version else dataset.label.replace(entry.full_name, entry.name, 1)


def _is_hidden_by_a_built_in(entry: Entry) -> bool:
    return shipped_entry(entry.name) is not None and not (
        is_shipped(entry.provenance) or is_known_as_public(entry)
    )


def _surely_loads(tree: FileTree) -> bool:
    """`load` reads many others too, but only their content can show that."""
    is_one_table = len(tree.usual) == 1 and tree.usual[0].name.lower().endswith(_TABLES)
    return bool(tree.dataset.read) or is_one_table
