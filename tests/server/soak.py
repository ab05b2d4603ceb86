"""A lab's server under a cap that is smaller than its data. It needs Linux.

In tests/: python -m server.soak [MINUTES [SEED]]

Clients check every byte, while mirrors lie, the Hub and a URL move on, and the admin adds versions
of her own data. The server is killed often in the first third. One process then runs to the end,
so that its memory and open files can show a trend.
"""

import contextlib
import http.client
import logging
import os
import random
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import tomlkit

import dsfetch
from dsfetch.transfer.protocols import gateway
from support.files import contents, noise, sha256, write, write_all
from support.hubs import Hubs, Repo
from support.mirror import Mirror

MB = 1 << 20
CAP, LARGEST = 24 * MB, 3 * MB
_CLIENTS, _PAUSE, _TRIES = 4, 0.5, 6
_CHANGES = 24  # in a long run. Own versions are only copies, and must leave room under the cap
_SECONDS_TO_FOLLOW = 15


class Sample(NamedTuple):
    cache: int
    cache_files: int
    memory: int
    open_files: int
    threads: int


class Lab:
    """The hosts outside, the admin's project, and her server."""

    def __init__(self, root, stack, rng):
        self.root, self.cache, self.project = root, root / "cache", root / "project"
        self.rng, self.process = rng, None
        self.good, self.web, self.hub, *self.liars = self.hosts = [
            stack.enter_context(contextlib.closing(host))
            for host in (Mirror(total_rate=20e6), Mirror(etag='"0"'), Hubs(), Mirror(), Mirror())
        ]
        self.datasets = {f"set{number}": self._publish(number) for number in range(12)}
        self.own = {}  # by version: when it was added, and its files
        self.unlisted = {}  # by path: every sha256 that it has had
        self.changes = self.lies = 0
        write(self.project / "dsfetch.toml", "")
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/"
        self._variables = {
            "DSFETCH_HOME": str(self.cache),
            "DSFETCH_MAX_SIZE": str(CAP),
            "HF_ENDPOINT": self.hub.url,
        }
        stack.callback(self.kill)
        for _ in range(2):
            self.change()

    def _noise(self, least, most):
        return noise(self.rng.randint(least, most), self.rng.getrandbits(32))

    def _publish(self, number):
        files = {f"{number}-{n}.bin": self._noise(100, 200_000) for n in range(4)}
        files[f"{number}-large.bin"] = self._noise(MB, LARGEST)
        hosts = self.liars if number % 3 == 0 else [self.good]
        for host in hosts:
            host.files |= files
        listed = [
            {"name": n, "sha256": sha256(d), "size": len(d), "urls": [h.url + n for h in hosts]}
            for n, d in files.items()
        ]
        write(self.root / f"registry/set{number}.toml", tomlkit.dumps({"files": listed}))
        return files

    def change(self):
        """A new version of the lab's own data, of one repository, and of the URLs."""
        self.changes += 1
        # They take turns, or the server would learn to avoid one. A pause lets no pull meet two.
        for number, liar in enumerate(self.liars):
            liar.faults.wrong = self.changes % 4 == (2 + 2 * number) % 4
        files = {"same.bin": noise(100_000), "new.bin": self._noise(50_000, 150_000)}
        write_all(self.project / "source", files)
        self.admin("add", f"chars@w{self.changes}", "source")
        shutil.rmtree(self.project / "source")  # so the cache has the only copy
        self.own[f"w{self.changes}"] = time.monotonic(), files

        name, weights = f"lab/model{self.changes % 2}", self._noise(MB, LARGEST)
        old = self.hub.hf.get(name)
        self.unlisted.setdefault(f"/hf/{name}/resolve/main/w.bin", set()).add(sha256(weights))
        self.hub.hf[name] = Repo({"w.bin": weights}, older=[old, *old.older] if old else [])

        files = {f"u{n}.bin": self._noise(200_000, 2 * MB) for n in range(3)}
        tag = f'"{self.changes}"'
        for name, data in files.items():
            path = f"/{gateway.GET_PATH}?url={quote(self.web.url + name, safe='')}"
            self.unlisted.setdefault(path, set()).add(sha256(data))
        self.web.faults.status = 503  # so that no reply has the new bytes and the old ETag
        while self.web.active:
            time.sleep(0.01)
        self.web.files, self.web.faults.etag, self.web.faults.status = files, tag, 0

    def admin(self, *words):
        done = self._start(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        out, said = done.communicate(timeout=120)
        assert done.returncode == 0, f"dsfetch {' '.join(words)}: {said}"
        return out.strip()

    def start(self):
        words = ("serve", "--port", str(self.port), "--allow-host", f"127.0.0.1:{self.web.port}")
        with open(self.root / "log", "a") as log:
            self.process = self._start(words, stdout=subprocess.PIPE, stderr=log)
        assert self.process.stdout.readline(), (self.root / "log").read_text()[-2000:]

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def _start(self, words, **keywords):
        command = [sys.executable, "-m", "dsfetch", *words]
        return subprocess.Popen(
            command, cwd=self.project, env=os.environ | self._variables, **keywords
        )

    def sample(self):
        assert self.process.poll() is None, (self.root / "log").read_text()[-2000:]
        sizes = {}
        for folder, _, names in os.walk(self.cache):
            for name in names:
                with contextlib.suppress(FileNotFoundError):
                    status = os.stat(os.path.join(folder, name))
                    sizes[status.st_ino] = status.st_blocks * 512
        for host in self.hosts:
            self.lies += len(host.requests) * host.faults.wrong
            host.requests.clear()
        proc = Path(f"/proc/{self.process.pid}")
        memory = int((proc / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        counts = (len(os.listdir(proc / name)) for name in ("fd", "task"))
        return Sample(sum(sizes.values()), len(sizes), memory, *counts)


def download(port, path):
    """As wget does it: it resumes after a cut, and checks nothing. None if it gives up."""
    data = b""
    for attempt in range(_TRIES):
        time.sleep(0.3 * attempt)
        headers = {gateway.ASKER_HEADER: "soak"}
        headers |= {"Range": f"bytes={len(data)}-"} if data else {}
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as link:
            try:
                link.request("GET", path, headers=headers)
                reply = link.getresponse()
                if reply.status in (200, 206):
                    data = data if reply.status == 206 else b""
                    return data + reply.read()
                data = b"" if reply.status in (409, 416) else data
            except http.client.IncompleteRead as cut:
                is_pinned = not path.startswith(("/hf/", f"/{gateway.GET_PATH}"))
                data = data + cut.partial if is_pinned else b""  # the others may change
            except (OSError, http.client.HTTPException):
                pass
    return None


def ask(lab, rng, folder):
    """One client's request: its kind, and whether it got the right bytes. None if it got none."""
    kind = rng.choice(["file", "file", "file", "dataset", "own file", "own dataset", "unlisted"])
    if kind == "unlisted":
        path = rng.choice(list(lab.unlisted))
        data = download(lab.port, path)
        kind = "Hub" if path.startswith("/hf/") else "URL"
        return kind, None if data is None else sha256(data) in lab.unlisted[path]
    if kind.startswith("own"):
        known = [(v, at, files) for v, (at, files) in list(lab.own.items())]
        settled = [one for one in known if one[1] < time.monotonic() - _SECONDS_TO_FOLLOW]
        version, _, files = rng.choice(settled or known[:2])
        name = f"chars@{version}"
    else:
        name, files = rng.choice(list(lab.datasets.items()))
    if kind.endswith("file"):
        file = rng.choice([*files, max(files, key=lambda one: len(files[one]))])
        data = download(lab.port, f"/{name}/{file}")
        return kind, None if data is None else data == files[file]
    try:
        options = {"mirror": lab.url, "fallback": False, "wait": 10}
        got = dsfetch.get(name, cache=folder / "cache", out=folder / "out", **options)
        return kind, contents(got) == files
    except dsfetch.DsfetchError as error:
        with open(lab.root / "log", "a") as log:
            print(f"A client failed on {name}: {error.message}", file=log)
        return kind, None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def run(minutes, seed=0):
    """Returns the figures, and what is wrong."""
    seconds, rng, stop = 60 * minutes, random.Random(seed), threading.Event()
    results, stormy, calm, kills = [], [], [], 0
    with contextlib.ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["DSFETCH_REGISTRY"] = str(root / "registry")
        lab = Lab(root, stack, rng)
        lab.start()
        began, before = time.monotonic(), os.times()

        def client(number):
            own = random.Random(f"{seed} {number}")
            while not stop.wait(own.uniform(0, 2 * _PAUSE)):
                is_calm = bool(calm)
                results.append((is_calm, *ask(lab, own, root / f"client{number}")))

        def admin():
            while not stop.wait(max(5, seconds / _CHANGES)):
                lab.change()

        pool = stack.enter_context(ThreadPoolExecutor(_CLIENTS + 1))
        stack.callback(stop.set)
        workers = [pool.submit(admin), *(pool.submit(client, n) for n in range(_CLIENTS))]
        kill_at = min(3, seconds / 6)
        while (now := time.monotonic() - began) < seconds and not any(w.done() for w in workers):
            if kill_at < now < seconds / 3:
                lab.kill()
                lab.start()
                kills, kill_at = kills + 1, time.monotonic() - began + rng.uniform(2, 16)
            (stormy if now < seconds / 3 else calm).append(lab.sample())
            time.sleep(min(1, seconds / 100))
        stop.set()
        for worker in workers:
            worker.result()
        lab.kill()
        cores = (sum(os.times()[:4]) - sum(before[:4])) / (time.monotonic() - began)

        lab.admin("gc")
        lab.admin("verify")
        lost = [
            version
            for version, (_, files) in lab.own.items()
            if contents(Path(lab.admin("get", f"chars@{version}", "--offline"))) != files
        ]
        figures, faults = judge(results, stormy + calm, calm)
        log = (root / "log").read_text()
        figures |= {
            "minutes": minutes,
            "kills": kills,
            "own versions, and lost": (len(lab.own), len(lost)),
            "evictions by the server": log.count("to stay under max_size"),
            "MB on the uplink": round(sum(host.sent for host in lab.hosts) / 1e6),
            "replies with wrong bytes from mirrors": lab.lies,
            "cores used": round(cores, 2),
        }
        faults += [f"chars@{version} is lost" for version in lost]
        faults += ["the server's log has a traceback"] * ("Traceback" in log)
        if faults:
            with tempfile.NamedTemporaryFile("w", suffix="-soak.log", delete=False) as kept:
                kept.write(log)
            figures["the server's log"] = kept.name
    return figures, faults


def judge(results, samples, calm):
    right = Counter(kind for _, kind, outcome in results if outcome)
    wrong = Counter(kind for _, kind, outcome in results if outcome is False)
    failed = Counter(kind for is_calm, kind, outcome in results if outcome is None and is_calm)
    sizes = [sample.cache for sample in samples]
    figures = {
        "right": dict(right),
        "wrong": dict(wrong),
        "failed while the server was being killed": sum(r[2] is None and not r[0] for r in results),
        "failed later": dict(failed),
        "cache as a part of its cap: median, peak": tuple(
            round(size / CAP, 2) for size in (statistics.median(sizes), max(sizes))
        ),
    }
    faults = [f"a wrong {kind}" for kind in wrong]
    faults += ["clients failed with the server up"] * (failed.total() > right.total() // 100)
    # Pulls that start at the same moment may each count on the same free space.
    is_near = statistics.median(sizes) <= CAP and max(sizes) <= CAP + _CLIENTS * LARGEST
    faults += ["the cache was over its cap"] * (not is_near)
    # The first quarter of the last process is its warm-up.
    quarter = len(calm) // 4
    allowed = {"memory": 12 * MB, "open_files": 12, "threads": 12, "cache_files": 10 * _CHANGES}
    for name, growth in allowed.items():
        values = [getattr(sample, name) for sample in calm]
        medians = [statistics.median(values[n * quarter : (n + 1) * quarter]) for n in range(4)]
        shown = [round(value / 1e6, 1) if name == "memory" else round(value) for value in medians]
        figures[f"{name.replace('_', ' ')} in each quarter of the last process"] = shown
        faults += [f"{name} grew"] * (medians[3] > medians[1] + growth)
    return figures, faults


if __name__ == "__main__":
    logging.getLogger("dsfetch").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as home:
        for name in list(os.environ):
            if name.startswith(("DSFETCH_", "XDG_", "HF_")):
                del os.environ[name]
        os.environ["HOME"] = home
        numbers = list(map(float, sys.argv[1:])) or [30]
        figures, faults = run(*numbers)
    for name, figure in figures.items():
        print(f"{name}: {figure}")
    sys.exit("FAILED: " + "; ".join(faults) if faults else 0)
