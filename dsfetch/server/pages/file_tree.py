"""A dataset's files as folders. Made once, so that a page costs only what it shows."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import quote

from dsfetch.model import Dataset, FileSpec
from dsfetch.text import total_size


@dataclass(slots=True)
class Folder:
    name: str  # its whole path, with a slash at the end; empty for the top
    children: list[Folder | FileSpec] = field(default_factory=list)  # folders first
    count: int = 0  # of the files, at any depth
    size: int = 0
    is_size_exact: bool = True

    @property
    def size_text(self) -> str:
        return total_size([self.size] if self.is_size_exact else [self.size, None])


class FileTree:
    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.usual = dataset.select()  # what a plain `get` takes
        self.size_text = total_size(file.size for file in self.usual)
        self._files = sorted(dataset.files, key=lambda file: file.name)
        self._folded = [file.name.casefold() for file in self._files]
        self.folders = {"": Folder("")}
        for file in self._files:
            self._add(file)
        for folder in self.folders.values():
            folder.children.sort(key=lambda child: not isinstance(child, Folder))

    def matching(self, folder: str, query: str) -> list[FileSpec]:
        """The files under a folder that have each word of the query in their path."""
        start = bisect_left(self._files, folder, key=lambda file: file.name)
        found: range | list[int] = range(start, start + self.folders[folder].count)
        folded = self._folded
        for word in set(query.casefold().split()):
            found = [at for at in found if word in folded[at]]
        return [self._files[at] for at in found]

    @cached_property
    def links(self) -> bytes:
        """A relative URL on each line, for `wget -i`."""
        return "".join(f"{url_path(file.name)}\n" for file in self.usual).encode()

    def _add(self, file: FileSpec) -> None:
        above = [self.folders[""]]
        for part in file.name.split("/")[:-1]:
            name = f"{above[-1].name}{part}/"
            if name not in self.folders:
                self.folders[name] = Folder(name)
                above[-1].children.append(self.folders[name])
            above.append(self.folders[name])
        above[-1].children.append(file)
        for folder in above:
            folder.count += 1
            folder.size += file.size or 0
            folder.is_size_exact &= file.size is not None


def url_path(path: str) -> str:
    return quote(path, safe="/@", errors="replace")
