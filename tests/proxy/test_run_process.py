"""`run`: the child's terminal, signals and exit code are its own."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.child import SCRIPT_START, site
from support.files import noise, sha256, write
from support.programs import wait_until

COUNTER = """
import os, signal, sys, time
seen = []
signal.signal(int(sys.argv[1]), lambda *_: seen.append(1))
print("ready", os.getpid(), flush=True)
while not seen: time.sleep(0.01)
time.sleep(1)
print("count", len(seen), flush=True)
sys.exit(7)
"""


def group_is_empty(leader):
    listing = subprocess.run(["ps", "-eo", "pgid=,stat="], capture_output=True, text=True).stdout
    return not any(
        line.split()[0] == str(leader) and "Z" not in line for line in listing.splitlines()
    )


@pytest.fixture
def start(cli):
    """Starts `run` in a process group of its own. Afterwards nothing of it may be left."""
    Path("tmp").mkdir()
    started = []

    def start(*arguments, **keywords):
        env = {"TMPDIR": Path("tmp").absolute()}
        keywords |= {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)} | keywords
        started.append(cli.start("run", *arguments, env=env, start_new_session=True, **keywords))
        return started[-1]

    yield start
    wait_until(lambda: all(group_is_empty(process.pid) for process in started), timeout=10)
    assert not os.listdir("tmp")


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("script", "code"),
    [("exit 0", 0), ("exit 3", 3), ("exit 255", 255), ("kill -TERM $$", -15), ("kill -9 $$", -9)],
)
def test_the_exit_code_is_the_childs(cli, start, script, code):
    cli.finish(start("sh", "-c", script), code)


@pytest.mark.slow
def test_a_command_that_cannot_start_has_a_shells_exit_code(cli, start):
    assert "no-such-program" in cli.finish(start("no-such-program"), 127).err
    cli.finish(start(write(Path("text").absolute(), "")), 126)
    assert "no command" in cli("run", "--", exit=2).err


@pytest.mark.parametrize("flags", [["--mirror", "nowhere"], ["--record", "a b"], ["--wait", "x"]])
def test_a_wrong_option_is_refused_before_the_child_starts(cli, flags):
    cli("run", *flags, "--", "touch", "ran", exit=2)

    assert not Path("ran").exists()


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("separator", [[], ["--"]])
def test_the_childs_arguments_input_and_output_are_untouched(cli, start, separator):
    words = ["--offline", "-q", "--", "--cache", "--help", "a b", ""]
    extra, inlet = os.pipe()
    os.write(inlet, b"extra")
    code = f"import os, sys; print(sys.argv[1:], input(), os.read({extra}, 9))"

    process = start(
        *separator, sys.executable, "-c", code, *words, stdin=subprocess.PIPE, pass_fds=[extra]
    )

    assert process.communicate("typed\n")[0] == f"{words} typed b'extra'\n"


@pytest.mark.slow
@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_child_exactly_once(cli, start, send, number):
    process = start(sys.executable, "-c", COUNTER, int(number))
    process.stdout.readline()

    send(process.pid, number)

    assert cli.finish(process, 7).out == "count 1\n"


@pytest.mark.slow
def test_on_a_terminal_the_child_reads_it_and_gets_one_ctrl_c(cli, start):
    import fcntl
    import termios

    def take_the_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    ours, theirs = pty.openpty()
    code = "import getpass; print(getpass.getpass('word? ')[::-1])" + COUNTER
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = start(sys.executable, "-c", code, 2, preexec_fn=take_the_terminal, **ends)
    shown = b""
    for prompt, typed in ((b"word? ", b"abc\n"), (b"ready", b"\x03"), (b"count", b"")):
        while prompt not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, typed)

    cli.finish(process, 7)
    shown += os.read(ours, 4096)
    assert b"cba" in shown and b"count 1" in shown


def test_an_ignored_signal_stays_ignored(cli, start):
    code = "import signal; print(signal.getsignal(signal.SIGHUP).name)"

    process = start(
        sys.executable, "-c", code, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    )

    assert cli.finish(process).out == "SIG_IGN\n"


def test_killing_dsfetch_leaves_nothing(cli, start):
    process = start(sys.executable, "-c", COUNTER, 2)
    process.stdout.readline()

    process.kill()

    assert cli.finish(process, -9).out == ""


@pytest.mark.slow
def test_ctrl_c_during_a_download_keeps_its_progress(cli, start, mirror, proxy, register):
    register("own", files := {"a": noise(4_000_000)}, site("https://lab.example/"))
    proxy(server := mirror(files, total_rate=1e6))
    process = start(sys.executable, "-c", SCRIPT_START + "fetch('https://lab.example/a').read()")
    server.wait_until_sent(2_000_000)

    os.killpg(process.pid, signal.SIGINT)

    process.communicate()
    assert process.returncode == -signal.SIGINT
    cli("get", "own")
    assert server.sent < 5_000_000


def test_the_childs_own_sitecustomize_still_runs(run):
    done = run("import sitecustomize; print(sitecustomize.is_loopback('localhost'))")

    assert done.out == "True\n"


@pytest.fixture
def job(mirror, proxy):
    """A command that downloads a file once `go` exists, and writes its hash to `out`."""
    proxy(mirror({"a": b"late"}))
    code = "import time\nwhile not os.path.exists('go'): time.sleep(0.02)\nshow('http://lab.example/a')"
    yield f"{sys.executable} {write(Path('train.py'), SCRIPT_START + code)} >out 2>&1"
    Path("go").touch()


@pytest.mark.slow
@pytest.mark.parametrize("way", ["nohup", "setsid"])
def test_a_background_job_keeps_its_network_and_run_returns_at_once(cli, start, job, way):
    done = cli.finish(start("sh", "-c", f"{way} {job} & exit 3"), 3)  # its pipes have closed

    assert "stays in the background" in done.err
    Path("go").touch()
    assert wait_until(Path("out").read_text).strip() == sha256(b"late")
    wait_until(lambda: not os.listdir("tmp"))


@pytest.mark.slow
def test_a_recording_waits_for_a_background_job_and_says_so(cli, start, job):
    process = start("--record", "paper", "sh", "-c", f"nohup {job} &")
    assert any("waiting for" in line for line in process.stderr)

    Path("go").touch()

    cli.finish(process)
    assert sha256(b"late") in Path("dsfetch.toml").read_text()


@pytest.mark.slow
def test_ctrl_c_ends_that_wait_and_saves_the_recording(cli, start, job):
    first = f"{sys.executable} -c \"import urllib.request as u; u.urlopen('http://x.example/a').read()\""
    process = start("--record", "paper", "sh", "-c", f"{first}; nohup {job} &")
    assert any("waiting for" in line for line in process.stderr)

    process.send_signal(signal.SIGINT)

    cli.finish(process, 130)
    Path("go").touch()
    assert sha256(b"late") in Path("dsfetch.toml").read_text()


@pytest.mark.slow
def test_a_recording_does_not_wait_for_a_daemon(cli, start, job):
    done = cli.finish(start("--record", "paper", "sh", "-c", f"setsid {job} &"))

    assert "can download no more" in done.err
