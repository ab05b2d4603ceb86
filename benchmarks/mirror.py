"""`serve` beside nginx, on tmpfs. Needs nginx, wget, curl and wrk."""

import http.client
import os
import re
import resource
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from download import large_file

from harness import DSFETCH, MIB, ROUNDS, TMPFS, main, race, run, target, workspace
from support.files import noise, write
from support.mirror import unused_port
from support.programs import nginx, running

WGET = ["wget", "-q", "-O", "/dev/null"]
PAGES = ["/", "/?q=image", "/own/", "/own/?q=999", "/own/?page=900"]
SECONDS = 4


@contextmanager
def served():
    """Yields the server's port and process. It logs each request to a file, as nginx does."""
    port = unused_port()
    command = [*DSFETCH, "serve", "--offline", "--port", port]
    with open("log", "w") as log, running(command, port, stdout=log, stderr=log) as server:
        yield port, server


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def wrk(base, paths, clients, seconds):
    """Start clients that each ask for one path after another."""
    listed = ", ".join(f'"{path}"' for path in paths)
    script = f"""
        local paths, at = {{{listed}}}, 0
        request = function() at = at % #paths + 1; return wrk.format("GET", paths[at]) end"""
    command = ["wrk", "-t1", f"-c{clients}", f"-d{seconds}s", "--timeout", f"{seconds}s"]
    command += ["-s", write(Path("paths.lua"), script), base]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def rate_and_failures(process):
    said = process.communicate()[0]
    problems = " ".join(re.findall(r"(?:Socket errors|responses):(.*)", said))
    failures = sum(map(int, re.findall(r"\d+", problems)))
    return float(re.search(r"Requests/sec:\s+(\S+)", said)[1]), failures


def large():
    """1 GiB to one client, and 32 MiB to each of 100 clients at once"""
    with workspace(TMPFS) as site, nginx(site) as (theirs, _):
        large_file(site / "big", 1)
        run(*DSFETCH, "add", "own", "big", write(site / "medium", noise(32 * MIB)))
        with served() as (port, server):
            bases = {"dsfetch": f"http://127.0.0.1:{port}/own/", "nginx": theirs}
            run(*WGET, *(bases["dsfetch"] + name for name in ("big", "medium")))  # it hashes them
            curl = ["curl", "-fs", "--parallel", "--parallel-immediate", "--parallel-max", 100]
            for clients, command in (
                ("1 client", lambda base: [*WGET, base + "big"]),
                ("100 clients", lambda base: [*curl, "-o", "/dev/null", base + "medium?[1-100]"]),
            ):
                costs = race({name: command(base) for name, base in bases.items()}, ROUNDS)
                ratio = costs["dsfetch"].seconds / costs["nginx"].seconds
                target(f"{clients}, time over nginx's", ratio, at_most=1.1)
            target("peak MB", peak_megabytes(server), at_most=200)


def small():
    """1,000 clients at once, on 1,000 files of 10 kB"""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))  # for wrk and nginx
    with workspace(TMPFS) as site, nginx(site) as (theirs, _):
        for number in range(1000):
            write(site / f"own/{number}", noise(10_000, number))
        run(*DSFETCH, "add", "own", "own")
        paths = [f"/own/{number}" for number in range(1000)]
        with served() as (port, server):
            results = {f"http://127.0.0.1:{port}/": [], theirs: []}
            before = cpu_seconds(server)
            for base in [*results] * 3:
                results[base].append(rate_and_failures(wrk(base, paths, 1000, SECONDS)))
            for name, runs in zip(("dsfetch", "nginx"), results.values(), strict=True):
                print(f"  {name:<34} {statistics.median(rate for rate, _ in runs):8,.0f} a second")
            each = (cpu_seconds(server) - before) / Path("log").read_text().count(" GET ")
            print(f"  dsfetch's processor time for each request: {each * 1e6:.0f} µs")
            target("failures", sum(n for _, n in next(iter(results.values()))), at_most=0)
            target("peak MB", peak_megabytes(server), at_most=300)


def times_of_a_file(port, seconds):
    """One request every 5 ms."""
    connection, times = http.client.HTTPConnection("127.0.0.1", port), []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        connection.request("GET", f"/own/{len(times)}")
        reply = connection.getresponse()
        if not reply.read() or reply.status != 200:
            sys.exit(f"A file got {reply.status}.")
        times.append(time.perf_counter() - start)
        time.sleep(0.005)
    return times


def pages():
    """a small file while 20 clients open pages without a pause, with 100,000 files cached"""
    with workspace(TMPFS) as site:
        (site / "own").mkdir()
        for number in range(100_000):
            (site / f"own/{number}").write_bytes(b"%1000d" % number)
        run(*DSFETCH, "add", "own", "own")
        with served() as (port, server):
            base, idle, busy, rates = f"http://127.0.0.1:{port}", [], [], []
            run(*WGET, f"{base}/by-hash/names.json", *(base + page for page in PAGES))
            for _ in range(3):
                idle += times_of_a_file(port, SECONDS / 2)
                visitors = wrk(base, PAGES, 20, SECONDS)
                busy += times_of_a_file(port, SECONDS)
                rates.append(rate_and_failures(visitors))
            peak = peak_megabytes(server)
    for name, times in (("idle", idle), ("with pages", busy)):
        median, mean, worst = (1000 * f(times) for f in (statistics.median, statistics.mean, max))
        print(f"  {name:<12} median {median:.2f} ms, mean {mean:.2f} ms, longest {worst:.0f} ms")
    print(f"  {statistics.median(rate for rate, _ in rates):.0f} pages a second; {peak:.0f} MB")
    target("failed pages", sum(failures for _, failures in rates), at_most=0)
    target("median over idle", statistics.median(busy) / statistics.median(idle), at_most=3)
    target("mean over idle", statistics.mean(busy) / statistics.mean(idle), at_most=3)


if __name__ == "__main__":
    main(large, small, pages)
