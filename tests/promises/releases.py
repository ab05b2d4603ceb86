"""The released commits, and how to run one."""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

from conftest import Command
from support.files import ROOT

# The only list of releases. Add each new one at the end.
RELEASES = [
    "40d041d",  # cache 1, TOML 1, index 1
    "d848efa",  # the same; it added holds, versions, recordings, packs and long lists of files
]


class Version(Command):
    """The dsfetch that is in one folder. It uses this environment's other packages."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder

    def start(self, *arguments, env=(), **keywords):
        return super().start(*arguments, env=self._path() | dict(env), **keywords)

    def python(self, *arguments):
        return Command([sys.executable])(*arguments, env=self._path()).out

    def _path(self):
        return {"PYTHONPATH": f"{self.folder}{os.pathsep}{os.environ['PYTHONPATH']}"}


def build(commit, folder):
    """Build a commit's wheel from git history, and unpack it as pip would."""
    source = folder / "source"
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    assert archive.returncode == 0, f"{commit} is not in this clone. Run: git fetch --unshallow"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(source, filter="data")
    command = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    [wheel] = source.glob("dist/*.whl")
    with zipfile.ZipFile(wheel) as packed:
        packed.extractall(folder / "installed")
    return folder / "installed"


def today_with_an_edit(folder, old, new):
    """Today's code with one text replaced, to show that the test would notice."""
    for name in ("dsfetch", "registry"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "mirrors.toml", folder)
    [path] = [path for path in folder.rglob("*.py") if old in path.read_text("utf-8")]
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    return Version(folder)


def copy_of_the_checkout(folder):
    """Today's code, with a registry that a test may change."""
    for name in ("dsfetch", "registry", "scripts"):
        # Bytecode comes along, but not a file of it that another process is still writing.
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.pyc.*"))
    shutil.copy(ROOT / "mirrors.toml", folder)
    return Version(folder)
