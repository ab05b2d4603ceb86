"""Real other users, with no power but that of their ids. This needs root."""

import os
import shlex
import stat
import sys
from pathlib import Path

from conftest import Command
from support.files import ROOT

LAB, OTHERS = 5000, 6000


class User(Command):
    """`user(...)` runs dsfetch, and `user.sh(...)` a shell command."""

    def __init__(self, uid, group, place):
        self.uid, self.group, self.home = uid, group, place / f"home-{uid}"
        self.home.mkdir(mode=0o755)
        os.chown(self.home, uid, group)
        self._prefix = [
            *_with_python_in_reach(place),
            *("setpriv", f"--reuid={uid}", f"--regid={group}", "--clear-groups"),
            *("env", "-u", "DSFETCH_REGISTRY", "-u", "XDG_CONFIG_DIRS", f"HOME={self.home}"),
        ]
        super().__init__([*self._prefix, sys.executable, "-B", "-m", "dsfetch"])

    def start(self, *arguments, **keywords):
        return super().start(*arguments, **{"cwd": self.home, "umask": 0o022} | keywords)

    def sh(self, line, **keywords):
        return Command([*self._prefix, "sh", "-c"])(line, **{"cwd": self.home} | keywords).out

    def finds(self, text, *folders):
        """Whether she can read this text anywhere under them, even knowing each file's name."""
        paths = [str(path) for folder in folders for path in folder.rglob("*") if path.is_file()]
        return bool(self.sh(f"grep -ls {shlex.quote(text)} {shlex.join(paths)}; true"))


def _with_python_in_reach(place):
    """Python may be under a closed folder, such as /root. In a mount namespace, that is open."""
    needed = (ROOT, Path(sys.prefix), Path(sys.base_prefix))
    folders = {folder for path in needed for folder in (path, *path.resolve().parents)}
    closed = sorted(folder for folder in folders if not folder.stat().st_mode & stat.S_IXOTH)
    (top := place / "open").mkdir(mode=0o755, exist_ok=True)
    mounts = [
        shlex.join(["mount", "-t", "overlay", "-o", f"lowerdir={top}:{one}", "overlay", str(one)])
        for one in closed
    ]
    return ["unshare", "--mount", "sh", "-c", " && ".join([*mounts, 'exec "$@"']), "-"]
