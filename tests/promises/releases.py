"""The released commits, and how to run one."""

import contextlib
import io
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

from filelock import FileLock

from conftest import Command
from support.files import ROOT
from support.fork_server import ForkServer

# The only list of releases. Add each new one at the end.
RELEASES = [
    "40d041d",  # cache 1, TOML 1, index 1
    "d848efa",  # the same; it added holds, versions, recordings, packs and long lists of files
]


class Version(Command):
    """The dsfetch that is in one folder. It uses this environment's other packages."""

    def __init__(self, folder, fork_server=None):
        super().__init__(fork_server=fork_server)
        self.folder = folder

    @contextlib.contextmanager
    def forking(self):
        """For many commands in a row: each is a fork, which saves starting Python."""
        with contextlib.closing(ForkServer(os.environ | self._path())) as self._fork_server:
            yield self
        self._fork_server = None

    def start(self, *arguments, env=(), **keywords):
        return super().start(*arguments, env=self._path() | dict(env), **keywords)

    def python(self, *arguments):
        return Command([sys.executable])(*arguments, env=self._path()).out

    def _path(self):
        if self.folder == ROOT:  # it is the one that is installed
            return {}
        return {"PYTHONPATH": f"{self.folder}{os.pathsep}{os.environ['PYTHONPATH']}"}


def released(commit, tmp_path_factory):
    """A release. It is built once for all of pytest's workers."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / f"release-{commit}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "installed").exists():
            _build(commit, folder)
    return Version(folder / "installed")


def _build(commit, folder):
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


def today_with_an_edit(folder, old, new):
    """Today's code with one text replaced, to show that the test would notice."""
    version = copy_of_the_checkout(folder)
    [path] = [path for path in folder.glob("dsfetch/**/*.py") if old in path.read_text("utf-8")]
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")
    return version


def copy_of_the_checkout(folder):
    """Today's code, with a registry that a test may change."""
    for name in ("dsfetch", "registry", "scripts"):
        # Bytecode comes along, but not a file of it that another process is still writing.
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.pyc.*"))
    shutil.copy(ROOT / "mirrors.toml", folder)
    return Version(folder)
