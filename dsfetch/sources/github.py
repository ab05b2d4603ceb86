"""A repository on GitHub, or a folder or file of one. Each of these is a dataset of its own.

An address's `repository` is OWNER/REPO[/PATH], so that only that path's tree is listed. A ref may
have slashes, so until GitHub is asked, the start of PATH may be the rest of the ref.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Sequence
from urllib.parse import quote, unquote

from dsfetch.concurrently import all_answers
from dsfetch.errors import UnavailableError, UsageError
from dsfetch.model import FileSpec
from dsfetch.sources import git_attributes
from dsfetch.sources.address import Address, ApiClient, Listing, Service, refusal
from dsfetch.sources.git_trees import FOLDER, LINK, SUBMODULE, Node, Trees, object_id
from dsfetch.sources.github_api import LOGIN, PAGES, REPOSITORY, WEB, Repository
from dsfetch.sources.listing import BadListingError, listed_file
from dsfetch.text import plural, some, without_login
from dsfetch.transfer.protocols.hub_logins import GITHUB_PRIVATE_MARK

_RAW, _LFS = "https://raw.githubusercontent.com", "https://media.githubusercontent.com/media"
_ADDRESS = re.compile(rf"github://{REPOSITORY}(?:@([^/]+))?(/.*)?")
_PAGE = re.compile(rf"{PAGES}{REPOSITORY}(?:/tree/([^/?#]+)(/[^?#]*)?|/?)(?:[?#].*)?")
_MOST_REF_PARTS = 8
_FEW_SUBMODULES = 5
_FEW_BLOBS = 5  # these are read through the API, since some networks block the host of raw files


def parse(text: str) -> Address | None:
    if not (found := _ADDRESS.fullmatch(text) or _PAGE.fullmatch(text)):
        return None
    name, ref, path = found.groups("")
    if found.re is _PAGE:
        ref, path = unquote(ref), unquote(path)
    ref, _, rest = ref.replace("%2F", "/").partition("/")
    parts = [part for part in f"{rest}/{path}".split("/") if part not in ("", ".")]
    return Address(SERVICE, "/".join([name, *parts]), ref)


def spell(address: Address) -> str:
    owner, name, *path = address.repository.split("/")
    ref = f"@{address.revision}" if address.revision else ""
    return "/".join([f"github://{owner}/{name}{ref}", *path])


def resolve(address: Address, api: ApiClient) -> Listing:
    repository = Repository(address, api)
    commit, path, top = _locate(address, repository)
    if top.item.mode == SUBMODULE:
        raise UsageError(
            f"{top.path} is a submodule of {repository.name}: its files are in another repository.",
            hint=f"Use that one: {commit.address_of(top)}",
        )
    is_a_folder = top.item.mode == FOLDER
    nodes = dict(commit.trees.files_in(top)) if is_a_folder else {path.rpartition("/")[2]: top}
    files = commit.files(nodes)
    return Listing(
        Address(SERVICE, f"{repository.name}/{path}".rstrip("/"), commit.id),
        commit.id[:12],
        files,
        homepage=f"{WEB}/{repository.name}",
        title=repository.title,
        licence=repository.licence,
        needs_login=repository.is_private,
        left_out=list(commit.left_out()),
    )


def _locate(address: Address, repository: Repository) -> tuple[_Commit, str, Node]:
    """The first reading of the address whose ref and path both exist."""
    error: Exception = refusal("revision", address._replace(repository=repository.name))
    for ref, path in _readings(address, repository.default_branch):
        response = repository.ask(f"commits?sha={quote(ref, safe='')}&per_page=1")
        if response.status == 409:
            raise UsageError(f"github://{repository.name} is empty.", hint="Check the address.")
        if response.status in (404, 422):
            continue
        newest = repository.data_in(response)[0]
        commit = _Commit(repository, newest["sha"], newest["commit"]["tree"]["sha"])
        if top := commit.trees.find(commit.trees.root, path):
            return commit, path, top
        error = UsageError(
            f"github://{repository.name}@{ref} has no file or folder {path!r}.",
            hint=f"Letter case counts. See what it has: {WEB}/{repository.name}/tree/{quote(ref)}",
        )
    raise error


def _readings(address: Address, default_branch: str) -> Iterator[tuple[str, str]]:
    parts = address.repository.split("/")[2:]
    if not address.revision:
        yield default_branch, "/".join(parts)
        return
    for at in range(2 if address.revision == "refs" else 0, min(len(parts) + 1, _MOST_REF_PARTS)):
        yield "/".join([address.revision, *parts[:at]]), "/".join(parts[at:])


class _Commit:
    def __init__(self, repository: Repository, commit_id: str, tree_id: str) -> None:
        if not re.fullmatch("[0-9a-f]{40}", commit_id):
            raise BadListingError(f"names the commit {commit_id!r:.80}")
        self.id, self._repository = commit_id, repository
        self.trees = Trees(tree_id, lambda tree: repository.get(f"git/trees/{tree}"), self._read)
        self._blobs: dict[str, bytes] = {}

    def files(self, nodes: dict[str, Node]) -> list[FileSpec]:
        in_lfs = self._given_to_lfs(list(nodes.values()))
        stated = zip(in_lfs, self._read(in_lfs), strict=True)
        pointers = {node.path: git_attributes.pointer_in(data) for node, data in stated}
        return [self._file(name, node, pointers.get(node.path)) for name, node in nodes.items()]

    def left_out(self) -> Iterator[str]:
        left_out = self.trees.left_out.items()
        if links := [name for name, node in left_out if node.item.mode == LINK]:
            yield (
                f"Left out {plural(len(links), 'symbolic link')}, whose target is missing, outside "
                f"the repository or a loop: {some(links)}."
            )
        submodules = [(name, node) for name, node in left_out if node.item.mode == SUBMODULE]
        for name, node in submodules[:_FEW_SUBMODULES]:
            yield f"Left out the submodule {name}. It is {self.address_of(node)}"
        if others := [name for name, _ in submodules[_FEW_SUBMODULES:]]:
            yield f"Left out more submodules, which .gitmodules lists: {some(others)}."

    def address_of(self, submodule: Node) -> str:
        settings = self.trees.child(self.trees.root, ".gitmodules")
        text = self._read([settings])[0].decode(errors="replace") if settings else ""
        for section in text.split("[submodule"):
            values = dict(re.findall(r'(?m)^\s*(path|url)\s*=\s*"?(.*?)"?\s*$', section))
            if values.get("path") == submodule.path and (url := values.get("url")):
                url = re.sub(r"^(?:\w+://)?(?:git@)?github\.com[:/]|^\.\./\.\./", f"{WEB}/", url)
                url = re.sub(r"^\.\./", f"{WEB}/{self._repository.name.split('/')[0]}/", url)
                if address := parse(url):
                    return str(address._replace(revision=submodule.item.id))
                return f"commit {submodule.item.id} of {without_login(url)}"
        return f"commit {submodule.item.id} of a repository that .gitmodules does not name"

    def _file(self, name: str, node: Node, pointer: tuple[str, int] | None) -> FileSpec:
        if not pointer:
            return listed_file(
                name, node.item.size, "git_sha1", node.item.id, self._url(_RAW, node)
            )
        urls = [self._url(_LFS, node)]
        if not self._repository.is_private:  # the same file, as mirrors know it
            urls.append(f"{WEB}/{self._repository.name}/raw/{self.id}/{quote(node.path)}")
        return listed_file(name, pointer[1], "sha256", pointer[0], *urls)

    def _url(self, base: str, node: Node) -> str:
        url = f"{base}/{self._repository.name}/{self.id}/{quote(node.path)}"
        return url + GITHUB_PRIVATE_MARK if self._repository.is_private else url

    def _given_to_lfs(self, nodes: list[Node]) -> list[Node]:
        small = [node for node in nodes if node.item.size in git_attributes.POINTER_SIZES]
        above: dict[Node | None, list[Node]] = {}  # the .gitattributes files that rule a folder
        for node in small:
            if node.parent not in above:
                found = (self.trees.child(one, ".gitattributes") for one in node.folders_above())
                above[node.parent] = [one for one in found if one and one.item.size]
        self._read([one for own in above.values() for one in own])
        rules = {
            own: git_attributes.rules_in(
                (one.path.rpartition("/")[0], self._blobs[one.item.id]) for one in own
            )
            for own in set(map(tuple, above.values()))
        }
        by_folder = {folder: rules[tuple(own)] for folder, own in above.items()}
        return [one for one in small if git_attributes.is_in_lfs(one.path, by_folder[one.parent])]

    def _read(self, nodes: Sequence[Node]) -> list[bytes]:
        if new := {node.item.id: node for node in nodes if node.item.id not in self._blobs}:
            by_api = len(self._blobs) + len(new) <= _FEW_BLOBS
            blobs = all_answers(lambda node: self._blob(node, by_api), new.values())
            self._blobs.update(zip(new, blobs, strict=True))
        return [self._blobs[node.item.id] for node in nodes]

    def _blob(self, node: Node, by_api: bool) -> bytes:
        if by_api:
            data = base64.b64decode(self._repository.get(f"git/blobs/{node.item.id}")["content"])
        else:
            response = self._repository.api.page(url := self._url(_RAW, node))
            if response.status != 200:
                message = f"GitHub answered HTTP {response.status} for {url}."
                raise UnavailableError(message, hint="Try again later.")
            data = response.body
        if object_id("blob", data) != node.item.id:
            raise BadListingError(f"does not match the bytes that were sent for {node.path}")
        return data


SERVICE = Service(
    "GitHub",
    parse,
    spell,
    resolve,
    form="github://OWNER/REPO[@REF][/PATH]",
    login=LOGIN,
    example="github://zalandoresearch/fashion-mnist/data/fashion",
)
