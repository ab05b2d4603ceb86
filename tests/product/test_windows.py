"""Windows: its conditions emulated, and then a real Windows Python under Wine."""

import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import dsfetch
from conftest import OUTER_ENVIRONMENT, Command
from support.child import SCRIPT_START, site
from support.files import MINI, contents, files_in, flip_bit, noise, sha256, write, zip_bytes
from support.programs import wait_until
from support.proxy import tls_for
from support.wine import Wine, windows_path

FILES = {"a.bin": noise(3_000_000), "图片/b c.txt": b"text\n"}
WRITERS = ("npy", "npz", "cntk", "cntk-legacy", "idx", "csv", "tfrecord", "lmdb", "png")


@pytest.mark.slow
def test_a_clock_that_ticks_slowly_does_no_harm(publish):
    publish("own", {"a": b"a"})
    code = "import dsfetch\nfor n in range(12): dsfetch.load('fashion-mini', cache=f'c{n}')"
    code += "; dsfetch.get('own', cache=f'c{n}')"

    Command([sys.executable])("-c", code, env={"GUARD_COARSE_CLOCK": 1})

    assert len(files_in("c11/arrays")) == 3


@pytest.mark.slow
def test_a_ca_that_the_system_lacks_is_taken_from_certifi(mirror, ca):
    cli = Command()  # a new Python, which finds the certifi.py in its folder
    url = mirror(FILES, tls=tls_for(ca, "127.0.0.1")).url + "a.bin"
    write(Path("certifi.py"), f"def where(): return {str(ca.path)!r}")

    path = cli.path("get", url, env={"SSL_CERT_FILE": ""})

    assert path.read_bytes() == FILES["a.bin"]


def test_a_member_that_looks_like_a_drive_is_renamed_everywhere(cli, publish):
    publish("own", {"a.zip": zip_bytes({"a:b": b"1", "d/a:b": b"2", "aux.txt": b"3"})})

    done = cli("get", "own")

    assert contents(done.out.strip()) == {"a_b": b"1", "d/a:b": b"2", "aux.txt": b"3"}
    assert "a:b is a_b" in done.err


@pytest.fixture
def wine():
    assert "DSFETCH_TEST_WINE" in OUTER_ENVIRONMENT, "See .ci/install-wine-python."
    command = Wine(OUTER_ENVIRONMENT["DSFETCH_TEST_WINE"])
    command.boot()
    yield command
    for process in command.started:
        process.kill()
        process.wait()


@pytest.mark.system
class TestUnderWine:
    def test_get_verify_rm_and_gc(self, wine, cli, publish, cache):
        publish("own", FILES | {"c.zip": zip_bytes({"深/d": noise(2_000_000)})})
        on_linux = cli.path("get", "own", "--cache", "linux")

        folder = wine.path("get", "own")

        assert folder.name == on_linux.name and contents(folder) == contents(on_linux)
        flip_bit(folder / "a.bin")
        wine("verify", exit=4)
        wine("verify", "--repair")
        assert contents(folder) == contents(on_linux)
        assert wine.json("gc", "--archives")["freed"] > 2_000_000
        wine("rm", "own")
        assert not any(files_in(cache / kind) for kind in ("blobs", "datasets", "staging"))

    def test_run_answers_records_and_gives_the_childs_exit_code(
        self, wine, mirror, proxy, register, ca
    ):
        register("own", FILES, site("https://lab.example/"))
        proxy(mirror(FILES | {"new": b"new"}))
        code = "show('https://lab.example/a.bin'); show('https://else.example/new'); sys.exit(3)"
        write(Path("train.py"), SCRIPT_START + code)
        keywords = {"env": {"SSL_CERT_FILE": windows_path(ca.path)}, "exit": 3}

        for flags in (["--record", "paper"], ["--offline"]):
            done = wine("run", *flags, "--", wine.python, "train.py", **keywords)

            assert done.out.split() == [sha256(FILES["a.bin"]), sha256(b"new")]
        write(Path("go.bat"), "@exit /b 5")
        wine("run", "go", exit=5)

    def test_enable_records_for_the_process_and_its_child(self, wine, mirror, proxy, ca):
        proxy(mirror({"a": b"a", "b": b"b"}))
        child = SCRIPT_START + "show('https://else.example/b')"
        code = f"""{SCRIPT_START}
import dsfetch, subprocess
before = dict(os.environ)
with dsfetch.enable(record="paper"):
    show("https://else.example/a")
    subprocess.run([sys.executable, "-c", {child!r}])
assert os.environ == before
"""

        done = wine.script(code, env={"SSL_CERT_FILE": windows_path(ca.path)})

        assert sorted(done.out.split()) == sorted([sha256(b"a"), sha256(b"b")])
        assert "paper now pins 2 files" in done.err

    def test_a_cache_from_linux_is_used_in_place(self, wine, publish):
        publish("own", FILES)
        folder = dsfetch.get("own")

        assert wine.path("get", "own", "--offline") == folder

    def test_import_add_bundle_and_sync(self, wine):
        assert "is complete" in wine("import", windows_path(MINI) + "\\*.gz").out
        for name, data in FILES.items():
            write(Path("mine", name), data)
        wine("add", "mine", windows_path("mine"))
        wine("add", "one", "mine\\a.bin")
        wine("bundle", "mine", "--out", "mine.tar")
        wine("mirror", "sync", windows_path("site"), "mine")

        assert contents(wine.path("get", "one")) == {"a.bin": FILES["a.bin"]}
        from_site = wine.path("get", "mine", "--mirror", windows_path("site"), "--cache", "other")
        dsfetch.import_files("mine.tar", cache="linux")
        assert contents(dsfetch.get("mine", cache="linux")) == contents(from_site) == FILES

    def test_convert_writes_the_same_bytes(self, wine):
        code = f"for to in {WRITERS}: dsfetch.convert('fashion-mini', to=to, out=OUT, split='test')"
        exec(code, {"dsfetch": dsfetch, "OUT": "linux"})

        wine.script(f"import dsfetch\nOUT = 'windows'\n{code}")

        def read(folder):  # each build of Pillow compresses in its own way
            return {
                name: Image.open(f"{folder}/{name}").tobytes() if name.endswith(".png") else data
                for name, data in contents(folder).items()
            }

        ours, theirs = read("linux"), read("windows")
        assert ours.keys() == theirs.keys()
        assert [name for name in ours if ours[name] != theirs[name]] == []

    def test_loaded_data_goes_to_spawned_workers(self, wine):
        dsfetch.convert("fashion-mini", to="lmdb", out="out", split="test", cache="linux")
        code = """
import multiprocessing, dsfetch
def total(data): return sum(int(image.sum()) + label for image, label in data)
if __name__ == "__main__":
    with multiprocessing.Pool(1) as pool:
        sets = [dsfetch.load("fashion-mini", "test"), dsfetch.read_lmdb("out/test_lmdb")]
        print(*pool.map(total, sets))
"""
        test = dsfetch.load("fashion-mini", "test", cache="linux")

        assert (
            wine.script(code).out.split() == [str(int(test.images.sum() + test.labels.sum()))] * 2
        )

    def test_names_that_windows_cannot_hold_are_changed_with_a_note(self, wine, publish):
        safe = {
            "snli_1.0/Icon\r": "snli_1.0/Icon_",
            "a:b": "a_b",
            "aux.txt": "aux_.txt",
            "ends./why?": "ends_/why_",
            "A/x": "A/x",
            "a/x": "a_2/x",
            "README.md": "README.md",
            "readme.md": "readme_2.md",
            "long/" * 70 + "x": "long/" * 70 + "x",
        }
        plain = {"B.txt": b"upper", "b.txt": b"lower"}
        publish("own", {"odd.zip": zip_bytes({name: name for name in safe}), **plain})
        wine("get", "own", "--only", "b.txt")

        done = wine("get", "own")

        wanted = {new: old.encode() for old, new in safe.items()}
        wanted |= {"B.txt": b"upper", "b_2.txt": b"lower"}
        assert contents(wine.path("get", "own")) == wanted and "a:b is a_b" in done.err
        wine("verify")
        wine("rm", "own")

    def test_killed_downloads_leave_nothing_behind(self, wine, mirror, register, cache):
        register("own", FILES, server := mirror(FILES, total_rate=400_000))
        for count in (500_000, 1_000_000, 1_500_000):
            victim = wine.start("get", "own")
            server.wait_until_sent(count)
            victim.kill()
            wait_until(lambda: not server.active)
        assert wine.json("gc", "--dry-run")["removed"]
        server.faults.total_rate = 0

        assert contents(wine.path("get", "own")) == FILES
        assert not files_in(cache / "partial")

    def test_output_may_go_to_nul_or_a_gbk_console(self, wine, register):
        register("own", FILES, description="手写数字 \N{SNOWMAN}")
        shell = Wine(wine.folder, "cmd", "/c", wine.python, "-m", "dsfetch")

        shell("list", ">NUL")

        shown = wine("info", "own", env={"PYTHONIOENCODING": "gbk"}, encoding="gbk").out
        assert "手写数字 \\u2603" in shown

    def test_rm_of_data_in_use_removes_nothing(self, wine, cache):
        code = "import dsfetch; data = dsfetch.load('fashion-mini'); print(flush=True); input()"
        script = wine.start_script(code, stdin=subprocess.PIPE)
        script.stdout.readline()
        before = files_in(cache)

        assert "is using this" in wine("rm", "fashion-mini").out

        assert {path.parent.name for path in set(before) - set(files_in(cache))} <= {"locks"}
        script.communicate("\n")
        wine("rm", "fashion-mini")
        assert not files_in(cache / "arrays")

    def test_a_rename_waits_for_a_virus_scanner(self, wine, publish):
        publish("own", FILES)
        write(Path("out/a.bin"), b"old")

        wine.script("""
import dsfetch, sys, threading
scanner, renames = open("out/a.bin"), []
def close_soon(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith("out\\\\a.bin"):
        renames.append(threading.Timer(0.3, scanner.close).start())
sys.addaudithook(close_soon)
dsfetch.get("own", out="out", force=True)
assert len(renames) > 1
""")

        assert contents("out") == FILES

    def test_a_suggested_command_runs_in_cmd(self, wine):
        [path] = dsfetch.convert("fashion-mini", to="tfrecord", out="my data", split="test")
        flip_bit(path)
        hint = wine("inspect", windows_path(path), exit=4).err.partition(": dsfetch ")[2]
        write(Path("hint.bat"), f"{wine.python} -m dsfetch {hint.strip()}\r\n")

        Wine(wine.folder, "cmd", "/c")("hint.bat")

        assert len(list(dsfetch.read_tfrecord("FILE"))) == 99
