"""`get --out`: copies of a dataset, as it is or where a framework looks for it."""

from __future__ import annotations

import gzip
import posixpath
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from dsfetch import fs, progress
from dsfetch.access import access_to, restrict
from dsfetch.archives.compression import open_content
from dsfetch.archives.safe_names import SafeNames
from dsfetch.catalog import trust
from dsfetch.catalog.cache_keys import packed
from dsfetch.errors import UnavailableError, UsageError
from dsfetch.fetching.cache_status import CacheStatus, cache_status_of, can_share
from dsfetch.folders import in_place, other_versions, output
from dsfetch.folders.building import ensure_tree, place_for
from dsfetch.folders.other_versions import Exported
from dsfetch.gating import output_access
from dsfetch.model import UNREGISTERED, Dataset, FileSpec
from dsfetch.retention import rescue
from dsfetch.session import Session
from dsfetch.store.in_place import Place, refuse_writing
from dsfetch.text import nearest, plural, some


class Placement(NamedTuple):
    folder: str = ""
    # `published`: the framework checks the hash of the file. `gzipped`: only some versions do.
    form: Literal["unpacked", "published", "gzipped", "flat"] = "unpacked"
    names: tuple[str, ...] = ()  # what the one file must be called


def _keras_cifar(stem: str) -> Placement:
    """Keras renamed these in 3.6."""
    return Placement(form="published", names=(f"{stem}-target_archive", f"{stem}.tar.gz"))


LAYOUTS = {
    "torchvision": {
        "mnist": Placement("MNIST/raw"),
        "fashion-mnist": Placement("FashionMNIST/raw"),
        "fashion-mini": Placement("FashionMNIST/raw"),
        "kmnist": Placement("KMNIST/raw"),
        "qmnist": Placement("QMNIST/raw"),
        "emnist": Placement("EMNIST/raw", "flat"),
        "usps": Placement(form="published"),
        **dict.fromkeys(("cifar10", "cifar100", "svhn", "stl10", "cityscapes"), Placement()),
    },
    "keras": {
        "mnist-npz": Placement(form="published"),
        "fashion-mnist": Placement("fashion-mnist", "gzipped"),
        "cifar10": _keras_cifar("cifar-10-batches-py"),
        "cifar100": _keras_cifar("cifar-100-python"),
    },
    "paddle": {
        "mnist": Placement("mnist", "published"),
        "fashion-mnist": Placement("fashion-mnist", "published"),
        "cifar10": Placement("cifar", "published"),
        "cifar100": Placement("cifar", "published"),
    },
}


def dataset_for(session: Session, dataset: Dataset, layout: str) -> Dataset:
    """The dataset that a framework means by this one."""
    if layout not in LAYOUTS:
        hint = f"{nearest(layout, LAYOUTS)}Choose from: {', '.join(LAYOUTS)}."
        raise UsageError(f"{layout!r} is not a layout.", hint=hint)
    if (layout, dataset.name) == ("keras", "mnist"):
        progress.note("Keras checks the hash of its own mnist.npz, so this gets mnist-npz.")
        return session.registry.resolve("mnist-npz")
    if dataset.name not in LAYOUTS[layout] or dataset.variant == "binary":
        raise UsageError(
            f"dsfetch does not know where {layout} looks for {dataset.label}.",
            hint=f"It does for {some(list(LAYOUTS[layout]), 20)}. Or use --out with no --layout.",
        )
    return dataset


def export(
    session: Session,
    dataset: Dataset,
    files: Sequence[FileSpec],
    out: Path,
    layout: str | None,
    force: bool,
) -> None:
    trust.check_out(dataset.entry, out, session.settings.project_file)
    refuse_writing(session.cache, out)
    placement = LAYOUTS[layout][dataset.name] if layout else Placement()
    sources = {}
    if placement.form in ("published", "gzipped"):
        try:
            sources = _published(session, dataset, files, layout)
            placement = placement._replace(form="published")
        except UnavailableError:
            if placement.form == "published" or not can_share(session, files):
                raise
            progress.warn(
                "Only the unpacked content is cached, so it is gzipped again. Some versions of "
                f"{layout} check the hash of the published files, and will download those."
            )
    parts: list[Exported] = []
    place = None if sources else place_for(session, dataset, files)
    sources = sources or (
        _in_place(place, files, parts) if place else _cached(session, dataset, files, parts)
    )
    access = output_access(session, dataset) & access_to({path.parent for path in sources.values()})
    # A built-in dataset has one version, and each `url` file stands alone.
    has_versions = not (
        layout or trust.is_shipped(dataset.entry.provenance) or dataset.name == UNREGISTERED
    )
    if placement.names:
        sources = dict.fromkeys(placement.names, next(iter(sources.values())))
    with output.staging_in(out) as staging:
        restrict(staging, access)
        if placement.form in ("gzipped", "flat"):
            sources = _recode(sources, placement.form == "gzipped", staging / "recoded")
        names = SafeNames(staging)
        wanted = {names(posixpath.join(placement.folder, key)): sources[key] for key in sources}
        names.report(str(out))
        old = other_versions.left_by_others(session, dataset, out, wanted) if has_versions else []
        edited = other_versions.edited_since(session, dataset, out, wanted) if has_versions else []
        output.check_inside(out, old + edited)
        refuse_writing(session.cache, out, [*wanted, *old, *edited])
        if (old or edited) and not force:
            raise UsageError(
                f"{out} has files of another version of {dataset.name}: {some(edited + old, 4)}.",
                hint="Add --force to remove them, or choose another --out. Your own files stay.",
            )
        (copies := staging / "copies").mkdir()
        for name, source in output.changed_files(wanted, out, force=force).items():
            (copies / name).parent.mkdir(parents=True, exist_ok=True)
            fs.clone(source, copies / name)
            if source.stat().st_mode & 0o100:
                (copies / name).chmod((copies / name).parent.stat().st_mode & 0o777)
        if place:
            in_place.confirm(dataset, place, files)
        restrict(copies, access)
        if edited:
            rescue.copy_aside(session.cache, out, edited, access)
        output.remove_files(out, old + edited)
        output.publish(copies, out, force=force)
    if old:
        progress.note(f"Removed {plural(len(old), 'file')} of another version from {out}.")
    if has_versions:
        other_versions.note(session, dataset, out, parts)


def _cached(
    session: Session, dataset: Dataset, files: Sequence[FileSpec], parts: list[Exported]
) -> dict[str, Path]:
    """The verified files of its folder, not those that a script has left there. Fills `parts`."""
    tree, wanted = ensure_tree(session, dataset, files), {file.name for file in files}
    parts += (Exported.of(manifest) for manifest in tree.manifests() if manifest.part in wanted)
    return {name: tree.path / name for part in parts for name in part.files}


def _in_place(place: Place, files: Sequence[FileSpec], parts: list[Exported]) -> dict[str, Path]:
    hashes = {file.name: place.files[file.name].sha256 for file in files}
    parts += (Exported(name, [sha256], {name: sha256}) for name, sha256 in hashes.items())
    return {name: place.folder / name for name in hashes}


def _published(
    session: Session, dataset: Dataset, files: Sequence[FileSpec], layout: str | None
) -> dict[str, Path]:
    whole = packed(dataset)
    try:
        return _cached(session, whole, whole.select(only=[file.name for file in files]), [])
    except UnavailableError as exc:
        levels = cache_status_of(session, dataset, files)
        content_only = [name for name, level in levels.items() if level is CacheStatus.CONTENT]
        reason = "so a repacked copy cannot be used"
        if content_only:
            reason = f"and the cache has only the content of {some(content_only, 4)}"
        message = f"{layout} checks the hash of the published files, {reason}.\n{exc.message}"
        raise UnavailableError(message, hint=exc.hint) from exc


def _recode(sources: dict[str, Path], compress: bool, folder: Path) -> dict[str, Path]:
    """Each file gzipped, or else gunzipped, and with no folders."""
    folder.mkdir()
    for name, source in sources.items():
        target = folder / (posixpath.basename(name).removesuffix(".gz") + ".gz" * compress)
        with open_content(source) as content, open(target, "wb") as out:
            if compress:
                with gzip.GzipFile("", "wb", 1, out, mtime=0) as packer:
                    packer.writelines(fs.chunks_of(content))
            else:
                out.writelines(fs.chunks_of(content))
    return {path.name: path for path in folder.iterdir()}
