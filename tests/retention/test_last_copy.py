"""Several projects share one cache, and do things in any order. Any command may be killed.

Projects also move, and new ones take their places. Whatever has not been damaged, or removed with
--yes, can still be got offline, with the right bytes, whatever max_size says. One more dataset is
on a mirror, and shares a file with theirs: it may be evicted, and then comes back whole. What a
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
from support.files import contents, files_in, flip_bit, noise, sha256, tar_bytes, write, write_all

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
    {"t.csv": b"x,label\n1,0\n2,1\n"},
]
BY_HASH = {sha256(data): data for piece in PIECES for data in piece.values()}
PUBLIC = {"x.bin": PIECES[0]["x.bin"], "other.bin": noise(30_000, 5)}
PROJECTS, NAMES, VERSIONS = ("p", "q"), ("a", "b"), ("", "@v1", "@v2")
projects, names, versions = map(st.sampled_from, (PROJECTS, NAMES, VERSIONS))
picks = st.integers(0, 99)
caps = st.sampled_from(["10k", "100k", "1200k"])
kills = st.none() | st.none() | st.integers(0, 12) | st.integers(0, 300)


def load(words):
    """As a command, for a job that loads a dataset and reads a row."""
    try:
        dsfetch.load(words[1])[0]
    except dsfetch.DsfetchError as error:
        return error.exit_code
    return 0


def command(folder, *words, kill_at=None, **variables):
    """Run the real command. With `kill_at`, it gets SIGKILL at that change to the disk."""
    if not (child := os.fork()):
        count = itertools.count()

        def watch(event, arguments):
            is_change = event in ("os.rename", "os.remove", "os.rmdir", "os.link")
            if (is_change or (event == "open" and arguments[2] & 3)) and next(count) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            os.chdir(folder)
            os.environ.update(variables)
            sys.stdout = sys.stderr = io.StringIO()
            sys.addaudithook(watch)
            os._exit((load if words[0] == "load" else main)([*words, "-q"]))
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
        self.places = {project: self.root / project for project in PROJECTS}
        for place in self.places.values():
            write(place / "dsfetch.toml", "")
        self.safe = set()  # (project, full name, files) that must be there
        self.saved = set()  # what users have written into folders

    def entries(self):
        found = []
        for project, place in self.places.items():
            with contextlib.chdir(place):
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
            write(self.places[project] / "source" / name, BY_HASH[value])
        yield
        shutil.rmtree(self.places[project] / "source")

    def spoil(self, values):
        self.safe = {entry for entry in self.safe if values.isdisjoint(dict(entry[2]).values())}

    @rule(
        project=projects,
        name=names,
        version=versions,
        pieces=st.sets(st.integers(0, len(PIECES) - 1), min_size=1, max_size=3),
        kill=kills,
    )
    def add(self, project, name, version, pieces, kill):
        chosen = {n: sha256(data) for at in sorted(pieces) for n, data in PIECES[at].items()}
        entry, before = (project, name + version, frozenset(chosen.items())), self.entries()
        with self.originals(project, entry[2]):
            words = ("add", name + version, "source", "--replace", "--force")
            code = command(self.places[project], *words, kill_at=kill)
        after = self.entries()
        assert code != 0 or entry in after
        if code == 0 or (entry in after and entry not in before):
            self.safe.add(entry)
        for old in self.safe.intersection(before).difference(after):
            if version and old[:2] == (project, name):
                self.safe.add((project, f"{name}@unversioned", old[2]))

    @rule(project=projects, version=versions)
    def add_a_table(self, project, version):
        self.add(project, "a", version, {len(PIECES) - 1}, None)

    @rule(number=picks, kill=kills)
    def load(self, number, kill):
        if entry := self.pick(number):
            code = command(self.places[entry[0]], "load", entry[1], kill_at=kill)
            if entry in self.safe and dict(entry[2]).keys() == {"t.csv"}:
                assert code <= 0

    @rule(project=projects, is_swap=st.booleans())
    def move(self, project, is_swap):
        """To a new place. Then the other project may take the place that it left."""
        old = self.places[project]
        self.places[project] = old.rename(self.root / os.urandom(4).hex())
        if is_swap:
            [other] = set(PROJECTS) - {project}
            self.places[other] = self.places[other].rename(old)

    @rule(project=projects, name=names, version=versions)
    def move_and_start_anew(self, project, name, version):
        old = self.places[project]
        self.move(project, is_swap=False)
        write_all(old, {"dsfetch.toml": "", "source/x.bin": PIECES[0]["x.bin"]})
        assert command(old, "add", name + version, "source") == 0
        assert command(old, "rm", name, "--yes") == 0
        shutil.rmtree(old)

    @rule(number=picks, kill=kills)
    def get(self, number, kill):
        if entry := self.pick(number):
            code = command(self.places[entry[0]], "get", entry[1], kill_at=kill)
            assert code <= 0 or entry not in self.safe

    @rule(number=picks, kill=kills)
    def import_(self, number, kill):
        if entry := self.pick(number):
            with self.originals(entry[0], entry[2]):
                if command(self.places[entry[0]], "import", "source", kill_at=kill) == 0:
                    self.safe.add(entry)

    @rule(project=projects, name=names, version=versions, kill=kills)
    def rm(self, project, name, version, kill):
        """No file has a URL. So this may give up only what another dataset keeps in the cache."""
        before = {path.name for path in files_in(self.cache / "blobs")}
        code = command(self.places[project], "rm", name + version, kill_at=kill)
        assert before == {path.name for path in files_in(self.cache / "blobs")}
        if code != 2:
            self.give_up(project, name, version)

    @rule(project=projects, name=names, version=versions, kill=kills)
    def rm_with_yes(self, project, name, version, kill):
        command(self.places[project], "rm", name + version, "--yes", kill_at=kill)
        self.give_up(project, name, version)

    def give_up(self, project, name, version):
        self.safe = {
            e for e in self.safe if not (e[0] == project and e[1].startswith(name + version))
        }

    @rule(project=projects, kill=kills)
    def gc(self, project, kill):
        command(self.places[project], "gc", "--archives", "--arrays", kill_at=kill)

    @rule(project=projects, cap=caps, is_offline=st.booleans(), kill=kills)
    def evict(self, project, cap, is_offline, kill):
        """Only the mirror's files may go, and only if they can be downloaded."""
        before = {path.name for path in files_in(self.cache / "blobs")}
        variables = {"DSFETCH_MAX_SIZE": cap, "DSFETCH_OFFLINE": str(is_offline)}
        has_journals = any((self.cache / "holds").glob("*.journal"))  # `gc` frees their files
        command(self.places[project], "gc", kill_at=kill, **variables)
        gone = before - {path.name for path in files_in(self.cache / "blobs")}
        assert has_journals or gone <= set(() if is_offline else map(sha256, PUBLIC.values()))

    @rule(project=projects, cap=caps, kill=kills)
    def download_under_a_cap(self, project, cap, kill):
        out, variables = self.root / "out", {"DSFETCH_MAX_SIZE": cap, "DSFETCH_OFFLINE": "0"}
        words = ("get", "public", "--out", str(out), "--no-space-check")
        code = command(self.places[project], *words, kill_at=kill, **variables)
        assert code < 0 or (code == 0 and contents(out) == PUBLIC)
        shutil.rmtree(out, ignore_errors=True)

    @rule(number=picks, cap=caps, kill=kills)
    def get_under_a_cap(self, number, cap, kill):
        if entry := self.pick(number):
            variables = {"DSFETCH_MAX_SIZE": cap, "DSFETCH_OFFLINE": "0"}
            code = command(self.places[entry[0]], "get", entry[1], kill_at=kill, **variables)
            assert code <= 0 or entry not in self.safe

    @rule(project=projects, kill=kills)
    def repair(self, project, kill):
        if command(self.places[project], "verify", "--repair", kill_at=kill) == 0:
            assert command(self.places[project], "verify") == 0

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
            with contextlib.chdir(self.places[project]):
                assert right.items() <= contents(dsfetch.get(name, cache=copy)).items()
        shutil.rmtree(copy)

    def teardown(self):
        for project, name in itertools.product(PROJECTS, NAMES):
            command(self.places[project], "rm", name, "--yes")
        # `gc` leaves a folder alone if a kill came before it was a cache.
        command(self.root, "get", "public", DSFETCH_OFFLINE="0")
        command(self.root, "rm", "public", "--yes")
        command(self.root, "wanted", "--clear")  # an offline miss is noted there
        command(self.root, "gc")
        left = {path.relative_to(self.cache).parts[0] for path in files_in(self.cache)}
        assert left <= {"FORMAT", "rescued", "tally", "hosts.json"}, files_in(self.cache)[:9]
        assert self.saved <= set(contents(self.cache / "rescued").values())
        shutil.rmtree(self.root)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("examples", "steps"),
    [(2, 8), pytest.param(settings().max_examples // 12, 20, marks=pytest.mark.slow)],
)
def test_nothing_that_is_needed_is_lost_and_nothing_else_stays(
    monkeypatch, publish, examples, steps
):
    publish("public", PUBLIC)
    monkeypatch.setenv("DSFETCH_OFFLINE", "1")  # so that it is restored afterwards
    run_state_machine_as_test(
        Projects,
        settings=settings(
            max_examples=examples, stateful_step_count=steps, phases=[Phase.generate]
        ),
    )
