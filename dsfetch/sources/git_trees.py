"""The folders of one commit on GitHub, each asked for only when it is needed."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from dsfetch.sources.listing import BadListingError, check_count, check_path

FOLDER, LINK, SUBMODULE = "040000", "120000", "160000"
_MOST_LINKS = 40  # in one path, as on Linux


class Item(NamedTuple):
    mode: str
    id: str
    size: int = 0


class Node(NamedTuple):
    """An item at its real place in the repository."""

    item: Item
    path: str = ""
    parent: Node | None = None

    def folders_above(self) -> list[Node]:
        """The outermost is first."""
        return [*self.parent.folders_above(), self.parent] if self.parent else []


class Trees:
    def __init__(
        self,
        root_id: str,
        ask: Callable[[str], Any],
        read: Callable[[Sequence[Node]], list[bytes]],
    ) -> None:
        """`ask` gives the reply for a tree's id and a query. `read` gives small files."""
        self.root = Node(Item(FOLDER, root_id))
        self.left_out: dict[str, Node] = {}  # submodules, and links that lead to nothing here
        self._ask, self._read = ask, read
        self._folders: dict[str, dict[str, Item]] = {}  # by id
        self._count = 0

    def child(self, folder: Node, name: str) -> Node | None:
        item = self._items_of(folder.item.id).get(name)
        return item and Node(item, f"{folder.path}/{name}" if folder.path else name, folder)

    def find(self, start: Node, path: str) -> Node | None:
        """As a file system would, through links. It stops at a submodule."""
        node: Node | None = start
        parts, links = path.split("/")[::-1], 0
        while node and parts and node.item.mode != SUBMODULE:
            if node.item.mode != FOLDER:
                return None
            if (part := parts.pop()) == "..":
                node = node.parent
            elif part not in ("", "."):
                node = self.child(node, part)
            if node and node.item.mode == LINK:
                target = self._read([node])[0].decode(errors="replace")
                if target.startswith("/") or (links := links + 1) > _MOST_LINKS:
                    return None
                node, parts = node.parent, parts + target.split("/")[::-1]
        return node

    def files_in(
        self, top: Node, prefix: str = "", followed: tuple[str, ...] = ()
    ) -> Iterator[tuple[str, Node]]:
        """Each file's name below `top`. A link stands for what it leads to."""
        links = []
        for name, node in self._walk(top, prefix):
            if node.item.mode == LINK:
                links.append((name, node))
            elif node.item.mode == SUBMODULE:
                self.left_out[name] = node
            else:
                yield name, node
        self._read([link for _, link in links])  # all at once, which is quicker
        for name, link in links:
            target = self.find(self.root, link.path)
            is_a_loop = link.path in followed or target in link.folders_above()
            if not target or is_a_loop or target.item.mode == SUBMODULE:
                self.left_out[name] = link
            elif target.item.mode == FOLDER:
                yield from self.files_in(target, f"{name}/", (*followed, link.path))
            else:
                yield name, target

    def _walk(self, folder: Node, prefix: str) -> Iterator[tuple[str, Node]]:
        if folder.item.id not in self._folders:
            self._ask_recursively(folder.item.id)
        for name, item in self._items_of(folder.item.id).items():
            self._count += 1
            check_count(self._count)
            node = Node(item, f"{folder.path}/{name}" if folder.path else name, folder)
            if item.mode == FOLDER:
                check_path(f"{prefix}{name}/")
                yield from self._walk(node, f"{prefix}{name}/")
            else:
                yield prefix + name, node

    def _items_of(self, tree_id: str) -> dict[str, Item]:
        if tree_id not in self._folders:
            if (reply := self._ask(tree_id))["truncated"]:
                raise BadListingError("is cut short: GitHub does not list so large a folder")
            self._folders[tree_id] = {one["path"]: _item_in(one) for one in reply["tree"]}
        return self._folders[tree_id]

    def _ask_recursively(self, tree_id: str) -> None:
        """Of a truncated reply, the folders that are whole are kept. Their ids show which."""
        reply = self._ask(f"{tree_id}?recursive=1")
        ids, folders = {"": tree_id}, defaultdict[str, dict[str, Item]](dict)
        for one in reply["tree"]:
            parent, _, name = one["path"].rpartition("/")
            folders[parent][name] = item = _item_in(one)
            if item.mode == FOLDER:
                ids[one["path"]] = item.id
        for path, own_id in ids.items():
            if not reply["truncated"] or _tree_id(folders[path]) == own_id:
                self._folders[own_id] = folders[path]


def object_id(kind: str, data: bytes) -> str:
    head = f"{kind} {len(data)}\0".encode()
    return hashlib.sha1(head + data, usedforsecurity=False).hexdigest()


def _item_in(stated: Any) -> Item:
    return Item(stated["mode"], stated["sha"], stated["size"] if stated["type"] == "blob" else 0)


def _tree_id(items: dict[str, Item]) -> str:
    order = sorted(items, key=lambda name: f"{name}/" if items[name].mode == FOLDER else name)
    lines = (
        f"{items[name].mode.lstrip('0')} {name}\0".encode() + bytes.fromhex(items[name].id)
        for name in order
    )
    return object_id("tree", b"".join(lines))
