"""Runs over links with no faults, each judged by the time and the bytes that its link allows."""

import math
import random

from transfer.simulator.run import File, Run
from transfer.simulator.world import SEGMENT, Site

MOST_CONNECTIONS = 16
# What holds the speed down. Then the most time and the most bytes, over the least possible.
BOUNDS = {
    "the user's line": (1.05, 1.03),
    "each server's line": (1.1, 1.06),
    "a limit on each connection": (1.1, 1.1),
    "loss": (1.2, 1.1),
}


def scenario(seed):
    """A run, its sites, what limits it, and the seconds that its bytes need at full speed."""
    rng = random.Random(seed)
    limit, seconds = rng.choice(list(BOUNDS)), rng.uniform(10, 60)
    round_trip = rng.choice([0.1, 0.3] if limit == "loss" else [0.001, 0.02, 0.05, 0.1, 0.3])
    sites = [
        Site(f"h{n}", round_trip=round_trip, rate=math.inf, has_tcp=True)
        for n in range(rng.choice([1, 1, 2, 3]) if "line" in limit else 1)
    ]
    link_rate = speed = rng.choice([1, 8, 20]) * 2**20
    if limit == "each server's line":
        for site in sites:
            site.total_rate = speed * rng.uniform(0.05, 1)
        link_rate, speed = math.inf, sum(site.total_rate for site in sites)
    elif limit != "the user's line":
        sites[0].loss = rng.choice([0.005, 0.02]) * (limit == "loss")
        sites[0].rate = math.inf if sites[0].loss else speed / MOST_CONNECTIONS
        link_rate, speed = math.inf, MOST_CONNECTIONS * sites[0].connection_rate
    shares = [rng.uniform(0.1, 1) for _ in range(rng.choice([1, 1, 1, 4]))]
    files = [File(int(speed * seconds * share / sum(shares)), [sites]) for share in shares]
    queue = rng.choice([0.01, 0.05, min(round_trip, 0.1)])
    return Run(files, link_rate=link_rate, queue=queue, seed=seed), sites, limit, seconds


def start_up(site, speed, limit):
    """Connecting and slow start; and where each connection adds speed, finding that out."""
    round_trips = 2 + math.log2(1 + speed * site.round_trip / (10 * SEGMENT))
    return round_trips * site.round_trip + (0.5 + 8 * site.round_trip) * (
        limit != "the user's line"
    )


def measure(seed):
    """What limits the run; its time and its bytes over the least possible; its mean connections."""
    run, sites, limit, seconds = scenario(seed)
    size = sum(file.size for file in run.files)
    assert run.play().succeeded
    time = (run.now - start_up(sites[0], size / seconds, limit)) / seconds
    return limit, time, sum(site.sent for site in sites) / size, run.connection_seconds / run.now


def judge(seed):
    limit, time, sent, _ = measure(seed)
    most_time, most_sent = BOUNDS[limit]
    faults = [f"it took {time:.2f} times as long as {limit} allows"] * (time > most_time)
    faults += [f"it took {sent:.2f} times the bytes, limited by {limit}"] * (sent > most_sent)
    assert not faults, "; ".join(faults)
