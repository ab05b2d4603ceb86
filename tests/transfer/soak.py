"""Downloads from a seeded random mix of faulty mirrors.

In tests/: python -m transfer.soak [RUNS [FIRST_SEED]]

Each run must end, and give either the pinned bytes or a clean error. With a workable mirror in
the mix, only the bytes will do.
"""

import contextlib
import hashlib
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from support.mirror import Mirror, Refusing

_HANG_SECONDS = 150


def workable_faults(rng, size):
    """Quirks that are a nuisance, but still let the whole file through."""
    ranges = rng.choice(
        [
            {},
            {"cut_after": rng.randint(size // 40 + 1, size + 1)},
            {"short_range": rng.randint(size // 40 + 1, size + 1)},
            {"early_range": 100},
            {"ignore_range": True},
            {"no_content_range": True},
            {"lying_range": True},
            {"part_as_200": True},
            {"compress": True},
        ]
    )
    others = [
        {"no_length": True},
        {"picky_agent": True},
        {"most_connections": 2},
        {"content_type": "text/html"},
        {"status": rng.choice([500, 503, 429]), "times": 2},
        {rng.choice(["rate", "total_rate"]): max(size, 50_000) / rng.uniform(0.3, 3)},
    ]
    return ranges | {
        k: v for fault in rng.sample(others, rng.randint(0, 3)) for k, v in fault.items()
    }


def hopeless_faults(rng, size):
    return rng.choice(
        [
            {"status": rng.choice([403, 404, 500, 503])},
            {"redirect": "loop"},
            {"login_page": True},
            {"wrong": True},
            {"wrong": True, "total_rate": max(size, 50_000) / 2},
            {"die_after": size // 2 + 1},
            {"ignore_range": True, "cut_after": size // 3 + 1},
            None,
        ]
    )


def needing_rescue(rng, size):
    """Faults that, alone, would rightly take very long."""
    return rng.choice([{"stall": True}, {"rate": 4000}, {"endless": True}, {"stall_after": 1000}])


def run(seed):
    """Play one scenario. Return its exit code, or raise AssertionError."""
    rng = random.Random(seed)
    size = rng.choice([2, 70_000, 1_500_000, 5_000_000, 9_000_000])
    data = rng.randbytes(size)
    is_workable = rng.random() < 0.85
    makers = (
        [hopeless_faults, workable_faults, needing_rescue] if is_workable else [hopeless_faults]
    )
    mix = [rng.choice(makers)(rng, size) for _ in range(rng.randint(1 - is_workable, 3))]
    mix += [workable_faults(rng, size)] * is_workable
    rng.shuffle(mix)
    flags = ["--size", str(size)] * (rng.random() < 0.7) + ["--http2"] * (rng.random() < 0.2)
    kill_after = rng.uniform(0.2, 1.5) if rng.random() < 0.3 else None
    story = f"seed {seed}: {size} bytes, {flags}, kill after {kill_after}, {mix}"
    with tempfile.TemporaryDirectory() as cache, contextlib.ExitStack() as stack:
        servers = [
            Refusing() if faults is None else Mirror({"f": data}, **faults) for faults in mix
        ]
        urls = [stack.enter_context(contextlib.closing(server)).url + "f" for server in servers]
        pin = hashlib.sha256(data).hexdigest()
        command = [sys.executable, "-m", "dsfetch", "get", *urls, "--sha256", pin, *flags]
        command += ["--cache", cache, "-v", "--wait", "30s" if is_workable else "3s"]
        if kill_after:
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.run(command, capture_output=True, timeout=kill_after)
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=_HANG_SECONDS)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{story}\nhung") from None
        story += f"\nexit {done.returncode}\n{done.stderr[-1500:]}"
        assert done.returncode in ((0,) if is_workable else (0, 3, 4)), story
        assert "Traceback" not in done.stderr, story
        stored = [*Path(cache).glob("blobs/*/*"), *Path(cache).glob("datasets/*/*")]
        assert all(path.read_bytes() == data for path in stored), story
        assert done.returncode or Path(done.stdout.strip()).read_bytes() == data, story
        return done.returncode


def main(runs=400, first=0):
    def outcome(seed):
        start = time.monotonic()
        try:
            result = f"exit {run(seed)}"
        except AssertionError as error:
            print(error, flush=True)
            result = "FAILED"
        return result, time.monotonic() - start, seed

    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(outcome, range(first, first + runs)))
    print(dict(Counter(result for result, _, _ in results)))
    slowest = sorted((seconds, seed) for result, seconds, seed in results if result == "exit 0")
    print(
        "slowest successes:", [f"{seconds:.0f} s (seed {seed})" for seconds, seed in slowest[-5:]]
    )
    return any(result == "FAILED" for result, _, _ in results)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
