"""Several projects share one cache, and do things in any order. Any command may be killed.

Whatever has not been removed or damaged can still be got offline, with the right bytes. What a
user has saved in a folder is never lost. Once everything is removed, the cache is empty.
"""

import contextlib
import gzip
import io
import itertools
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import dsfetch
from dsfetch.cli.main import main
from support.files import contents, files_in, flip_bit, noise, sha256, tar_bytes, write

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="each command runs in a forked process"),
    pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning"),
]
MEMBERS = {"m/1": noise(50, 1), "m/2": noise(50, 2)}
ARCHIVE = gzip.compress(tar_bytes(MEMBERS, "w"), mtime=0)
PIECES = [
    {"x.bin": noise(10)},
    {"x.bin": noise(20)},
    {"moved/x.bin": noise(10)},
    {"large.bin": noise(1_100_000)},
    {"a.tar.gz": ARCHIVE},
    {f"many/{n}.bin": noise(8, n + 10) for n in range(101)},
]
BY_HASH = {sha256(data): data for piece in PIECES for data in piece.values()}
PROJECTS, NAMES, VERSIONS = ("p", "q"), ("a", "b"), ("", "@v1", "@v2")
projects, names, versions = map(st.sampled_from, (PROJECTS, NAMES, VERSIONS))
picks = st.integers(0, 99)
kills = st.none() | st.none() | st.integers(0, 12) | st.integers(0, 300)


def command(folder, *words, kill_at=None):
    """Run the real command. With `kill_at`, it gets SIGKILL at that change to the disk."""
    if not (child := os.fork()):
        count = itertools.count()

        def watch(event, arguments):
            is_change = event in ("os.rename", "os.remove", "os.rmdir", "os.link")
            if (is_change or (event == "open" and arguments[2] & 3)) and next(count) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            os.chdir(folder)
            sys.stdout = sys.stderr = io.StringIO()
            sys.addaudithook(watch)
            os._exit(main([*words, "-q"]))
        finally:
            os._exit(99)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, 2, 3, 4, -signal.SIGKILL), words
    return code


class Projects(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self.cache = self.root / "cache"
        os.environ.update(DSFETCH_HOME=str(self.cache), DSFETCH_OFFLINE="1")
        for project in PROJECTS:
            write(self.root / project / "dsfetch.toml", "")
        self.safe = set()  # (project, full name, files) that must be there
        self.saved = set()  # what users have written into folders

    def entries(self):
        found = []
        for project in PROJECTS:
            with contextlib.chdir(self.root / project):
                for name, version in itertools.product(NAMES, (*VERSIONS, "@unversioned")):
                    with contextlib.suppress(dsfetch.UsageError):
                        facts = dsfetch.info(name + version)
                        files = frozenset((file["name"], file["sha256"]) for file in facts["files"])
                        if bool(facts["version"]) == bool(version):
                            found.append((project, name + version, files))
        return found

    def pick(self, number):
        entries = self.entries()
        return entries[number % len(entries)] if entries else None

    @contextlib.contextmanager
    def originals(self, project, files):
        """They are deleted afterwards, so that the cache has the only copy."""
        for name, value in files:
            write(self.root / project / "source" / name, BY_HASH[value])
        yield
        shutil.rmtree(self.root / project / "source")

    def spoil(self, values):
        self.safe = {entry for entry in self.safe if values.isdisjoint(dict(entry[2]).values())}

    @rule(
        project=projects,
        name=names,
        version=versions,
        pieces=st.sets(st.integers(0, 5), min_size=1, max_size=3),
        kill=kills,
    )
    def add(self, project, name, version, pieces, kill):
        chosen = {n: sha256(data) for at in sorted(pieces) for n, data in PIECES[at].items()}
        entry, before = (project, name + version, frozenset(chosen.items())), self.entries()
        with self.originals(project, entry[2]):
            words = ("add", name + version, "source", "--replace", "--force")
            code = command(self.root / project, *words, kill_at=kill)
        after = self.entries()
        assert code != 0 or entry in after
        if code == 0 or (entry in after and entry not in before):
            self.safe.add(entry)
        for old in self.safe.intersection(before).difference(after):
            if version and old[:2] == (project, name):
                self.safe.add((project, f"{name}@unversioned", old[2]))

    @rule(number=picks, kill=kills)
    def get(self, number, kill):
        if entry := self.pick(number):
            code = command(self.root / entry[0], "get", entry[1], kill_at=kill)
            assert code <= 0 or entry not in self.safe

    @rule(number=picks, kill=kills)
    def import_(self, number, kill):
        if entry := self.pick(number):
            with self.originals(entry[0], entry[2]):
                if command(self.root / entry[0], "import", "source", kill_at=kill) == 0:
                    self.safe.add(entry)

    @rule(project=projects, name=names, version=versions, kill=kills)
    def rm(self, project, name, version, kill):
        command(self.root / project, "rm", name + version, kill_at=kill)
        self.safe = {
            e for e in self.safe if not (e[0] == project and e[1].startswith(name + version))
        }

    @rule(project=projects, kill=kills)
    def gc(self, project, kill):
        command(self.root / project, "gc", "--archives", "--arrays", kill_at=kill)

    @rule(project=projects, kill=kills)
    def repair(self, project, kill):
        if command(self.root / project, "verify", "--repair", kill_at=kill) == 0:
            assert command(self.root / project, "verify") == 0

    @rule(number=picks, how=st.sampled_from(["edit", "save", "move"]))
    def change_a_folder(self, number, how):
        if files := [
            p for p in files_in(self.cache / "datasets") if p.read_bytes() not in self.saved
        ]:
            path, own = files[number * 7 % len(files)], os.urandom(33)
            if how != "save" and path.read_bytes() in MEMBERS.values():
                self.spoil({sha256(ARCHIVE)})  # after `gc --archives` it was the only copy
            if how == "move":
                path.rename(path.with_name(own.hex()[:9]))
                return
            path.chmod(0o644)
            write(path if how == "edit" else path.with_name(own.hex()[:9]), own)
            self.saved.add(own)

    @rule(number=picks)
    def damage_a_download(self, number):
        if blobs := files_in(self.cache / "blobs"):
            flip_bit(blob := blobs[number * 7 % len(blobs)], at=0)
            self.spoil({blob.name})

    @invariant()
    def all_that_is_safe_can_be_got(self):
        """From a copy of the cache, so that looking changes nothing."""
        if not (wanted := self.safe.intersection(self.entries())):
            return
        copy = shutil.copytree(self.cache, self.root / "copy")
        for project, name, files in wanted:
            right = {n: BY_HASH[value] for n, value in files if n != "a.tar.gz"}
            right |= MEMBERS if "a.tar.gz" in dict(files) else {}
            with contextlib.chdir(self.root / project):
                assert right.items() <= contents(dsfetch.get(name, cache=copy)).items()
        shutil.rmtree(copy)

    def teardown(self):
        for project, name in itertools.product(PROJECTS, NAMES):
            command(self.root / project, "rm", name)
        command(self.root, "gc")
        left = {path.relative_to(self.cache).parts[0] for path in files_in(self.cache)}
        assert left <= {"FORMAT", "rescued"}, files_in(self.cache)[:9]
        assert self.saved <= set(contents(self.cache / "rescued").values())
        shutil.rmtree(self.root)


@pytest.mark.timeout(1800)
def test_nothing_that_is_needed_is_lost_and_nothing_else_stays(monkeypatch):
    monkeypatch.setenv("DSFETCH_OFFLINE", "1")  # so that it is restored afterwards
    examples = settings().max_examples // 5
    run_state_machine_as_test(
        Projects,
        settings=settings(max_examples=examples, stateful_step_count=20, phases=[Phase.generate]),
    )
