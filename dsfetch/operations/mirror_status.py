"""`mirror list` and `mirror test`: the mirrors, and how they are doing from here."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from dsfetch import progress
from dsfetch.catalog.mirrors import Mirror
from dsfetch.digest import CHUNK
from dsfetch.errors import DsfetchError, UnavailableError
from dsfetch.model import Dataset, FileSpec, Route
from dsfetch.redaction import without_secrets
from dsfetch.resolving.names import address_in
from dsfetch.session import Session
from dsfetch.text import parse_duration, plural
from dsfetch.transfer.disk import host_history
from dsfetch.transfer.policy.host import Reputation
from dsfetch.transfer.policy.tuning import Tuning
from dsfetch.transfer.probe import DEFAULT_TIMEOUT, Probe, probe
from dsfetch.transfer.protocols.client import Control
from dsfetch.transfer.protocols.opener import Opener
from dsfetch.transfer.urls import host_of


class Trial(NamedTuple):
    dataset: str
    file: FileSpec
    route: Route


def list_mirrors(session: Session) -> list[dict[str, Any]]:
    mirrors = session.mirrors
    hosts = host_history.recall(session.cache.home)
    urls = {
        dataset.name: [url for file in dataset.files for url in mirrors.urls(dataset, file)]
        for dataset in session.registry
    }
    rows = []
    named = {mirror.id for mirror in mirrors.named}
    for mirror in {(m.id, *m.bases): m for m in [*mirrors.named, *mirrors.known]}.values():
        seen = (hosts.get(host_of(base)) for base in mirror.bases)
        speed, failures = next(filter(None, seen), (None, 0.0))
        datasets = [name for name, own in urls.items() if any(map(mirror.claims, own))]
        rows.append(
            {
                "id": mirror.id,
                "region": mirror.region,
                "preferred": mirror.id in named,
                "last_resort": mirror.last_resort,
                "urls": [without_secrets(base).url for base in mirror.bases],
                "datasets": None if mirror.url else datasets,
                "speed": speed and round(speed),
                "recent_failures": round(failures),
            }
        )
    return rows


def test_mirrors(session: Session, name: str | None, *, every_url: bool) -> list[dict[str, Any]]:
    """Try a dataset's mirrors, some named mirrors, or all: one file each, unless `every_url`."""
    rows: list[dict[str, Any]] = []
    if (
        name == "hubs" and name not in session.registry and not _is_mirror(session, name)
    ) or _is_on_a_hub(name):
        trials = list(_hub_trials(session, name or "", rows))
    else:
        trials = list(_trials(session, name, every_url))
    if session.settings.offline and any(host_of(trial.route.url) for trial in trials):
        raise UnavailableError("Mirrors cannot be tested offline.", hint="Leave out --offline.")
    results = _try_all(session, trials)
    known = host_history.recall(session.cache.home)
    for _, file, route in trials:
        if host := host_of(route.url):
            before = known.get(host, Reputation(Tuning().usual_speed))
            known[host] = results[route.url].applied_to(before, file)
    host_history.remember(session.cache.folder(""), known)
    return rows + [
        {
            "mirror": _label(session, route.url),
            "dataset": dataset,
            "file": file.name,
            "url": without_secrets(route.url).url,
            "ok": results[route.url].state == "ok",
            **results[route.url]._asdict(),
        }
        for dataset, file, route in trials
    ]


def _try_all(session: Session, trials: list[Trial]) -> dict[str, Probe]:
    """By URL. Hosts are tried together, and each host's URLs one at a time, to be polite."""
    timeout = session.settings.options.get("timeout")
    seconds = parse_duration(timeout) if timeout else DEFAULT_TIMEOUT
    by_host = defaultdict(list)
    for trial in trials:
        by_host[host_of(trial.route.url)].append((trial, Control(timeout=seconds)))
    results: dict[str, Probe] = {}

    def try_host(own: list[tuple[Trial, Control]]) -> None:
        down = None
        for (_, file, route), control in own:
            direct = route._replace(is_private=True)  # or a lab's server would answer in its place
            results[route.url] = result = down or probe(opener, direct, file, control, seconds)
            down = result if result.state in ("unreachable", "silent") else None
            advance(1)

    with (
        closing(Opener(lambda: session.web, CHUNK)) as opener,
        progress.bar("Testing", len(trials), unit=" URLs") as advance,
        ThreadPoolExecutor(16) as pool,
    ):
        try:
            list(pool.map(try_host, by_host.values()))
        finally:
            for own in by_host.values():
                for _, control in own:
                    control.cancel()
    return results


def _hub_trials(session: Session, name: str, rows: list[dict[str, Any]]) -> Iterator[Trial]:
    """List an address, or an example on each hub. Each listing adds to `rows`."""
    from dsfetch.sources.services import SERVICES, entry_of, list_files

    if session.settings.offline:
        raise UnavailableError("Hubs cannot be tested offline.", hint="Leave out --offline.")
    texts = [service.example for service in SERVICES] if name == "hubs" else [name]
    for address in filter(None, map(address_in, texts)):
        started, files = time.perf_counter(), []
        try:
            entry = entry_of(address, list_files(address, session.api_client({"retries": 0})), "")
            files = list(entry.files)
            result = Probe(
                "ok", plural(len(files), "file"), round(time.perf_counter() - started, 4)
            )
        except DsfetchError as error:
            result = Probe("failing", " ".join(error.message.split()))
        row = {"mirror": address.service.name, "dataset": str(address), "file": "(its listing)"}
        rows.append(row | {"url": str(address), "ok": bool(files), **result._asdict()})
        for file in sorted(files, key=lambda file: file.size or 0)[-1:]:
            for tier in session.mirrors.tiers(entry, file, fallback=True):
                yield from (Trial(str(address), file, r) for r in tier if not r.by_hash)


def _trials(session: Session, name: str | None, every_url: bool) -> Iterator[Trial]:
    mirrors = session.mirrors
    datasets: Iterable[Dataset] = (entry.whole() for entry in session.registry)
    wanted: list[Mirror] = []
    is_one_dataset = name is not None and (
        name in session.registry or (session.registry.knows(name) and not _is_mirror(session, name))
    )
    if name and is_one_dataset:
        datasets = [session.registry.resolve(name)]
    elif name:
        wanted = mirrors.lookup(name, Path.cwd())
        mirrors.prefer(wanted)
    if session.settings.options.get("mirror") or not mirrors.fallback:
        wanted = mirrors.named
    seen = set()
    for dataset in datasets:
        for file in sorted(dataset.files, key=lambda file: -(file.size or 0)):
            for tier in mirrors.tiers(dataset.entry, file, fallback=True):
                for route in tier:
                    if wanted and not any(mirror.claims(route.url) for mirror in wanted):
                        continue
                    trial = Trial(dataset.name, file, route)
                    if not is_one_dataset:
                        if route.by_hash:  # it need not hold this dataset, but it has an index
                            index = route.by_hash.removesuffix("by-hash/") + "index.json"
                            trial = Trial("", FileSpec("index.json", {}), route._replace(url=index))
                        elif dataset.entry.manual or not (every_url or mirrors.claimant(route.url)):
                            continue
                    key = trial.route.url if every_url else _label(session, route.url)
                    if key not in seen:
                        seen.add(key)
                        yield trial


def _is_on_a_hub(name: str | None) -> bool:
    """Here, the URL of a folder is a mirror's."""
    return bool(address := address_in(name)) and not str(address).endswith("/")


def _is_mirror(session: Session, name: str) -> bool:
    ids = {word.lower() for mirror in session.mirrors.known for word in (mirror.id, mirror.region)}
    return name.lower() in ids or Path(name).is_dir()


def _label(session: Session, url: str) -> str:
    mirrors = session.mirrors
    named = next((mirror for mirror in mirrors.named if mirror.claims(url)), None)
    mirror = named or mirrors.claimant(url)
    return mirror.id if mirror else host_of(url) or "this machine"
