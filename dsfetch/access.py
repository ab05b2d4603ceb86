"""Who may read some data. A copy is no more readable than its original."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal, NamedTuple

from dsfetch.windows import long_path

Gate = Literal["", "login", "owner"]  # it needed a login; or only its owner could read it


class Access(NamedTuple):
    """Beside the owner: everyone, one group, or nobody."""

    everyone: bool = True
    group: int | None = None
    gate: Gate = ""  # why it is shared only with --include-gated

    def __and__(self, other: Access) -> Access:
        """For what is made from both."""
        gate = "login" if "login" in (self.gate, other.gate) else self.gate or other.gate
        groups = {one.group for one in (self, other) if not one.everyone}
        return Access(not groups, groups.pop() if len(groups) == 1 else None, gate)

    def as_original(self) -> Access:
        """For a file that comes into the cache from outside."""
        is_owners_only = not self.everyone and self.group is None
        return self._replace(gate=self.gate or "owner") if is_owners_only else self

    def mode_for(self, status: os.stat_result) -> int:
        """The mode that a copy may have."""
        allowed = 0o7777 if self.everyone else 0o7770 if status.st_gid == self.group else 0o7700
        return stat.S_IMODE(status.st_mode) & allowed


OPEN = Access()
OWNERS_ONLY = Access(everyone=False)


def access_in(status: os.stat_result) -> Access:
    # To read a known file in a folder, it is enough to be let through.
    bit = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
    if status.st_mode & bit:
        return OPEN
    return Access(False, status.st_gid if status.st_mode & bit << 3 else None)


def access_to(paths: Iterable[str | os.PathLike[str]]) -> Access:
    """For what is made from all of these files or folders."""
    access = OPEN
    for one in {access_in(os.stat(long_path(path))) for path in paths}:
        access &= one
    return access


def restrict(path: str | os.PathLike[str], access: Access, *, inside: bool = True) -> None:
    """Take from a file or a folder, and from all `inside` it, what `access` does not allow."""
    if access.everyone:
        return
    status = os.lstat(path := long_path(path))
    with suppress(PermissionError):  # some mounts (SMB, FAT) have no modes
        os.chmod(path, access.mode_for(status))
    if inside and stat.S_ISDIR(status.st_mode):
        for name in os.listdir(path):
            status = os.lstat(child := os.path.join(path, name))
            # Another folder has a linked file too. This one now keeps others away from its own.
            if stat.S_ISDIR(status.st_mode) or status.st_nlink == 1:
                restrict(child, access)
