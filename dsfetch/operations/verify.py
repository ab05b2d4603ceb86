"""`verify`: hash everything again."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Unpack

from dsfetch import progress
from dsfetch.arguments import as_list
from dsfetch.catalog.settings import Options
from dsfetch.errors import DataError, LocalError, UnavailableError, local_errors
from dsfetch.folders.damage import Damage, check_each, is_repaired
from dsfetch.folders.in_place import recorded_for
from dsfetch.folders.inventory import Inventory, entries_named, known_names, take_inventory
from dsfetch.resolving.names import cached_name
from dsfetch.session import Session
from dsfetch.store.in_place import Place, places_in
from dsfetch.text import plural, quoted, some

_LISTED = 10
_IN_PLACE = (
    "dsfetch does not repair files that are pinned in place. Mount their disk, or put them back.\n"
    "Or pin what is there with `dsfetch add NAME@VERSION PATH --in-place`, and forget the earlier "
    "version with `dsfetch rm`."
)


@dataclass
class VerifyReport:
    checked: int = 0  # files
    damaged: list[tuple[Path, str]] = field(default_factory=list)  # each with what is wrong
    repaired: list[Path] = field(default_factory=list)
    unreadable: list[Path] = field(default_factory=list)  # by this user, so they were not checked


@local_errors()
def verify(
    names: str | Iterable[str] | None = None, *, repair: bool = False, **options: Unpack[Options]
) -> VerifyReport:
    """Hash what is cached of some datasets, or of all. Raises DataError for damage that remains.

    Without `repair`, this uses no network and changes nothing.
    """
    with Session(options) as session:
        report = check(session, as_list(names), repair=repair)
    raise_for_damage(session, report, as_list(names), was_repair=repair)
    return report


def check(session: Session, names: list[str], *, repair: bool) -> VerifyReport:
    names = known_names(session, [cached_name(session, name) for name in names])
    for name in names:
        cached = take_inventory(session, [name], session.cache.roots)[:2]
        if not any(cached) and not _places(session, [name]):
            raise UnavailableError(f"{name} is not in the cache.", hint=f"Run: dsfetch get {name}")
    report = VerifyReport()
    damage = list(_find_damage(take_inventory(session, names, session.cache.roots), report))
    if repair and damage:
        from dsfetch.operations.verify_repair import repair_damage

        ours = [item for item in damage if item.owner.root == session.cache.home]
        repair_damage(session, ours)
        repaired = dict.fromkeys(item.path for item in ours if is_repaired(item))
        report.repaired = list(repaired)
        damage = [item for item in damage if item.path not in repaired]
    report.damaged = [(item.path, item.problem) for item in damage]
    _check_in_place(_places(session, names), report)
    return report


def _places(session: Session, names: list[str]) -> list[Place]:
    if not names:
        return places_in(session.cache)
    entries = (entry for name in names for entry in entries_named(session, name))
    return list({p.record: p for entry in entries for p in recorded_for(session, entry)}.values())


def _check_in_place(places: list[Place], report: VerifyReport) -> None:
    """They are never repaired. A file that several versions pin is hashed once."""
    problems: dict[tuple[str, str], str] = {}
    with progress.bar("Verifying files in place", None, unit=" files") as advance:
        for place in places:
            for name, pinned in place.files.items():
                # Each record must learn of damage, so a damaged one is hashed again.
                if problems.get(key := (place.location(name), pinned.sha256)) != "":
                    problems[key] = place.problems([name], rehash=True).get(name, "")
                advance(1)
    report.checked += len(problems)
    report.damaged += [(Path(path), what) for (path, _), what in problems.items() if what]


def raise_for_damage(
    session: Session, report: VerifyReport, names: list[str], *, was_repair: bool
) -> None:
    if report.unreadable:
        count, paths = plural(len(report.unreadable), "file"), list(map(str, report.unreadable))
        closed = LocalError(
            f"You have no permission to read {count}, so they were not checked: {some(paths, 3)}.",
            hint="Their owner can run `dsfetch verify`, or share them with `chmod -R g+rX`.",
        )
        if not report.damaged:
            raise closed
        progress.warn(str(closed))
    if not report.damaged:
        return
    lines = [f"Damage in {plural(len(report.damaged), 'file')}:"]
    lines += [f"  {path} {problem}" for path, problem in report.damaged[:_LISTED]]
    lines += [f"  and {len(report.damaged) - _LISTED:,} more"] * (len(report.damaged) > _LISTED)
    command = " ".join(["dsfetch verify --repair", *map(quoted, names)])
    hint = f"Run: {command}"
    if was_repair:
        hint = (
            "No good copy is here, and no entry here says where to download one. Run the `get`, "
            "`add` or `import` that brought these files again."
        )
    cached = [p for p, _ in report.damaged if any(map(p.is_relative_to, session.cache.roots))]
    if not any(path.is_relative_to(session.cache.home) for path in cached):
        hint = f"You can only read that cache. Its owner should run: {command}"
    if len(cached) < len(report.damaged):
        hint = f"{hint}\n{_IN_PLACE}" if cached else _IN_PLACE
    raise DataError("\n".join(lines), hint=hint)


def _find_damage(inventory: Inventory, report: VerifyReport) -> Iterator[Damage]:
    with progress.bar("Verifying", None, unit=" files") as advance:
        for item in check_each(inventory):
            report.checked += not item.is_closed
            advance(1)
            if item.is_closed:
                report.unreadable.append(item.path)
            elif item.problem:
                yield item
