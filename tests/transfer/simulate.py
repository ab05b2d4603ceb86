"""Seeded random runs of the download policy.

In tests/: python -m transfer.simulate [RUNS [FIRST_SEED]]

Each must end. None may flood a host, or give up while a good source would have answered in time.
One seed in fifty also makes a run with no faults, whose time and bytes its link must bound.
"""

import math
import random
import sys
import traceback
from collections import Counter
from multiprocessing import Pool

from transfer.simulator import links
from transfer.simulator.run import File, Run
from transfer.simulator.world import Outage, Site

WAIT, TIMEOUT = 100, 30
KINDS = ("refuse", "drop", "silent", "503", "500")


def random_site(rng, name, size, is_good):
    link = rng.choice(
        [
            {},
            {"round_trip": 0.03},
            {"round_trip": 0.3},
            {"round_trip": 0.3, "loss": 0.02, "record": 16384},
            {"first_byte": rng.choice([2.5, 20])},
            {rng.choice(["rate", "total_rate"]): max(size, 50_000) / rng.uniform(0.3, 20)},
        ]
    )
    nuisances = [
        {},
        {},
        {"cut_after": rng.randint(size // 8 + 1, size + 1)},
        {"short_range": rng.randint(size // 8 + 1, size + 1)},
        {"ignores_range": True},
        {"ignores_range": True, "no_length": True},
        {"ignores_range": [rng.randint(1, 3)], "cut_after": size // 3 + 1},
        {"breaks_range": True},
        {"most_connections": 2},
        {"quota": (rng.randint(2, 10), rng.choice([5, 60]))},
    ]
    lies = [
        {"status": rng.choice([403, 404, 500, 503])},
        {"wrong": True},
        {"wrong": True, "ignores_range": True, "cut_after": size // 2 + 1},
        {"size_factor": rng.choice([0, 0.5, 2])},
        {"same_part": True},
        {"ignores_range": True, "cut_after": size // 3 + 1},
        {"expires": rng.uniform(0, 3)},
        {"outages": [Outage(rng.choice([0, 0.4]), math.inf, rng.choice(KINDS))]},
    ]
    if not link:
        lies.append({"endless": True, "rate": 200e6})
    return Site(name, **link | rng.choice(nuisances if is_good else lies))


def scenario(seed):
    rng = random.Random(seed)
    size = rng.choice([2, 70_000, 1_500_000, 9_000_000])
    kinds = [rng.random() < 0.85, *(rng.random() < 0.3 for _ in range(rng.randint(0, 3)))]
    rng.shuffle(kinds)
    sites = [random_site(rng, f"h{n}", size, is_good) for n, is_good in enumerate(kinds)]
    for _ in range(rng.choice([0, 1, 1, 2])):
        start = rng.choice([0, 0.01, 0.5, 3, 30]) * rng.uniform(0.5, 2)
        outage = Outage(start, start + rng.choice([2, 20, 20, 50, 90, 400]), rng.choice(KINDS))
        for site in rng.choice([sites, [rng.choice(sites)]]):
            site.outages.append(outage)
    named = rng.randint(0, len(sites))
    groups = [group for group in (sites[:named], sites[named:]) if group]
    files = []
    for index in range(rng.choice([1] * 15 + [2, 2, 3, 3, 10])):
        own = size if index == 0 else rng.randint(0, min(size, 200_000))
        saved = [(0, own // 3)] * (own > 3 and rng.random() < 0.15)
        files.append(File(own, groups, rng.random() < 0.7, saved))
    tuning = {"wait": WAIT, "longest_pause": WAIT, "connections": rng.choice([16, 16, 8, 1, 3])}
    # An endless reply is stopped only after gigabytes, which would take hours on a thin link.
    is_thin = rng.random() < 0.5 and not any(site.endless for site in sites)
    link_rate = max(size, 50_000) / 5 if is_thin else math.inf
    return Run(files, link_rate=link_rate, timeout=TIMEOUT, **tuning), sites


def would_have_answered(run, site):
    """Whether `site` was working for long enough before the time was up."""
    if not site.is_good:
        return False
    if not run.is_earned:  # then only a few tries are owed
        return not any(outage.start <= run.now for outage in site.outages)
    deadline = run.progress_at + WAIT
    needed = TIMEOUT + 2 * site.first_byte + 5 + (site.quota[1] if site.quota else 0)
    return not any(o.start <= run.now and o.stop > deadline - needed for o in site.outages)


def play(seed):
    run, sites = scenario(seed)

    def check_that_there_was_no_hope(file):
        good = [site.name for site in sites if would_have_answered(run, site)]
        assert not good, f"gave up at {run.now:.1f} s, although {good} would have answered"

    rng = random.Random(seed)

    def wait_for_a_range():
        """As a server's client does."""
        for download in list(run.policy.downloads):
            if download.size and rng.random() < 0.1:
                run.policy.want(download, rng.randrange(download.size), run.now)

    run.on_give_up = check_that_there_was_no_hope
    if seed % 3 == 1:
        run.on_tick = wait_for_a_range
    return run.play()


def outcome(seed):
    try:
        if seed % 50 == 0:
            links.judge(seed)
        return "succeeded" if play(seed).succeeded else "rightly gave up"
    except Exception:
        print(f"seed {seed}: {traceback.format_exc().splitlines()[-1]}", flush=True)
        return "FAILED"


def main(runs=100_000, first=0):
    with Pool() as pool:
        results = Counter(pool.imap_unordered(outcome, range(first, first + runs), 50))
    print(dict(results))
    return "FAILED" in results


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
