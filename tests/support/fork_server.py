"""A Python that has imported dsfetch once, and forks a process for each command.

Starting Python and importing dsfetch cost ten times what a small command does. A forked command
is still a process of its own, with its own id, streams, variables, locks and leases. So nothing
that one command does can reach the next, or the test.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path

# Many commands need some of these, and dsfetch imports them only when it does.
LIBRARIES = (
    *("concurrent.futures.thread", "encodings.idna", "encodings.latin_1", "encodings.utf_8_sig"),
    *("detect_secrets.plugins.aws", "filelock", "numpy", "platformdirs", "PIL.Image"),
    *("requests", "truststore"),
)
# Python reads these only as it starts, so a fork cannot change them.
READ_AT_START = ("PYTHON", "LC_", "LANG", "TZ")
LARGEST_REQUEST = 1 << 17


class ForkServer:
    """The tests' end of the server, which starts with the first command."""

    def __init__(self, environment):
        self._environment = dict(environment)
        self._lock = threading.Lock()
        self._process = self._socket = None

    def can_start(self, environment, keywords):
        """Whether a fork would be just like `Popen` with these keywords."""
        return (
            sys.platform == "linux"  # Windows has no fork, and that of macOS is not safe
            and keywords.keys() <= {"cwd", "umask", "stdin", "stdout", "stderr"}
            and keywords.get("stderr") != subprocess.STDOUT
            and _read_at_start(environment) == _read_at_start(self._environment)
        )

    def start(self, arguments, environment, *, cwd=".", umask=None, **streams):
        umask = _umask() if umask is None else umask
        request = json.dumps([arguments, environment, os.path.abspath(cwd), umask]).encode()
        assert len(request) <= LARGEST_REQUEST
        with self._lock, contextlib.ExitStack() as theirs:
            if not self._process:
                self._start_server()
            ends = [_ends(name, streams[name], theirs) for name in ("stdin", "stdout", "stderr")]
            news, their_news = socket.socketpair(type=socket.SOCK_SEQPACKET)
            descriptors = [theirs.enter_context(their_news).fileno(), *(end for _, end in ends)]
            socket.send_fds(self._socket, [request], descriptors)
        return ForkedProcess(arguments, news, *(ours for ours, _ in ends))

    def close(self):
        if self._process:
            self._socket.close()
            self._process.wait()

    def _start_server(self):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                env=self._environment,
                cwd=Path(__file__).parent,
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )


class ForkedProcess:
    """What the tests use of `Popen`. The server tells its id, and later its exit code."""

    def __init__(self, args, news, stdin, stdout, stderr):
        self.args, self.stdin, self.stdout, self.stderr = args, stdin, stdout, stderr
        self._news, self.returncode = news, None
        self.pid = int(news.recv(20))

    def poll(self):
        return self._exit_code(0)

    def wait(self, timeout=None):
        if self._exit_code(timeout) is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def communicate(self, input="", timeout=None):
        texts = {}

        def read(stream):
            with stream:
                texts[stream] = stream.read()

        streams = filter(None, (self.stdout, self.stderr))
        readers = [threading.Thread(target=read, args=[one], daemon=True) for one in streams]
        for reader in readers:
            reader.start()
        if self.stdin and not self.stdin.closed:
            with contextlib.suppress(BrokenPipeError), self.stdin:
                self.stdin.write(input)
        self.wait(timeout)
        for reader in readers:
            reader.join()
        return texts.get(self.stdout), texts.get(self.stderr)

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _exit_code(self, timeout):
        if self.returncode is None:
            (waiter := select.poll()).register(self._news, select.POLLIN)
            if waiter.poll(None if timeout is None else 1000 * timeout):
                with self._news:
                    self.returncode = int(self._news.recv(20))
        return self.returncode


def _read_at_start(environment):
    return {name: value for name, value in environment.items() if name.startswith(READ_AT_START)}


def _umask():
    """Read from /proc, since `os.umask` would change it for the other threads meanwhile."""
    return int(Path("/proc/self/status").read_text().split("Umask:")[1].split()[0], 8)


def _ends(name, stream, to_close):
    """Our file, if it is a pipe, and the command's descriptor."""
    if stream == subprocess.DEVNULL:
        ours, theirs = None, os.open(os.devnull, os.O_RDWR)
    elif stream != subprocess.PIPE:
        return None, stream if isinstance(stream, int) else stream.fileno()
    elif name == "stdin":
        theirs, end = os.pipe()
        ours = os.fdopen(end, "w", buffering=1)
    else:
        end, theirs = os.pipe()
        ours = os.fdopen(end)
    to_close.callback(os.close, theirs)
    return ours, theirs


def serve(connection):
    """The server's own loop. It ends when the tests close their end."""
    listeners = {}  # by process id

    def tell_exit_codes():
        for pid in list(listeners):
            has_ended, status = os.waitpid(pid, os.WNOHANG)
            if has_ended:
                with listeners.pop(pid) as news, contextlib.suppress(OSError):
                    news.send(b"%d" % os.waitstatus_to_exitcode(status))

    _warm_up()
    gc.freeze()  # or each fork would copy every page, to look for garbage in it
    # Each signal leaves a byte here, so that none is missed between two waits.
    alarm, bell = socket.socketpair()
    bell.setblocking(False)
    signal.set_wakeup_fd(bell.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if alarm in select.select([connection, alarm], [], [])[0]:
            alarm.recv(4096)
            tell_exit_codes()
            continue
        request, descriptors, _, _ = socket.recv_fds(connection, LARGEST_REQUEST, 4)
        if not request:
            os._exit(0)
        news, streams = socket.socket(fileno=descriptors[0]), descriptors[1:]
        if not (pid := os.fork()):
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for ours in (connection, alarm, bell, news, *listeners.values()):
                ours.close()
            _become_command(streams, *json.loads(request))
        for stream in streams:
            os.close(stream)
        listeners[pid] = news
        with contextlib.suppress(OSError):
            news.send(b"%d" % pid)


def _warm_up():
    """Do what many commands would each do first. None of it may read a test's settings."""
    import ssl

    import trustme

    import dsfetch
    from dsfetch.cli.main import COMMANDS, build_parser

    ours = [module.name for module in pkgutil.walk_packages(dsfetch.__path__, "dsfetch.")]
    for name in (*LIBRARIES, *ours):
        # Some are for Windows alone. If one is broken, the command that needs it will say so.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    build_parser(list(COMMANDS))
    if prebuilt := sys.modules.get("dsfetch.catalog.lookup.prebuilt"):  # the releases lack it
        prebuilt.shipped_index().entries_with("")
    # Both copies of OpenSSL build their tables on first use.
    trustme.CA().issue_cert("localhost").configure_cert(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))


def _become_command(streams, arguments, environment, cwd, umask):
    code = 1
    try:
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        # The old streams remember what kind of file they were opened on.
        sys.stdin = sys.__stdin__ = os.fdopen(0, closefd=False)
        sys.stdout = sys.__stdout__ = os.fdopen(1, "w", closefd=False)
        sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
        os.chdir(cwd)
        os.umask(umask)
        tempfile.tempdir = None
        sys.modules["sitecustomize"].follow_variables()
        sys.argv = ["dsfetch", *arguments]
        code = importlib.import_module("dsfetch.cli.main").main()
    except SystemExit as stop:
        code = stop.code or 0
    except BaseException:
        traceback.print_exc()
    finally:
        _exit(code)


def _exit(code):
    """As Python ends, but without freeing each object, which takes longer than most commands."""
    try:
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
    finally:
        os._exit(120)  # Python's own code for an error at this stage


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])))
