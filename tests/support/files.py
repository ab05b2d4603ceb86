"""Making and measuring files."""

import hashlib
import io
import os
import random
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[2]
MNIST_FILES = [
    f"{split}-{kind}-ubyte.gz"
    for split in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
]
MINI = ROOT / "registry" / "fashion-mini"
_IDX_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}


def sha256(data):
    return hashlib.sha256(data.read_bytes() if isinstance(data, Path) else data).hexdigest()


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def idx_bytes(array):
    head = bytes([0, 0, _IDX_CODES[array.dtype.name], array.ndim])
    body = array.astype(array.dtype.newbyteorder(">")).tobytes()
    return head + struct.pack(f">{array.ndim}I", *array.shape) + body


def tar_bytes(files, mode="w:gz"):
    """A tar of `files`. A value that is not bytes is a dict of TarInfo's fields."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, value in files.items() if isinstance(files, dict) else files:
            info = tarfile.TarInfo(name)
            data = value if isinstance(value, bytes) else b""
            for field, setting in ({"size": len(data)} if value is data else value).items():
                setattr(info, field, setting)
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zip_bytes(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def encoded(array, format="PNG", **options):
    Image.fromarray(array).save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def write_all(folder, files):
    for name, data in files.items():
        write(Path(folder, name), data)
    return Path(folder)


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def data_files(cache):
    return [path for kind in ("blobs", "datasets", "arrays") for path in files_in(cache / kind)]


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files_in(folder)}


def snapshot(folder, but=None):
    """Enough to notice any write under a folder. `but` names a folder in it to pass over."""
    paths = Path(folder).rglob("*")
    stats = {path: path.stat() for path in paths if path.relative_to(folder).parts[0] != but}
    return {path: (s.st_size, s.st_mtime_ns, s.st_mode, s.st_nlink) for path, s in stats.items()}


def flip_bit(path, at=None):
    """As a failing disk would: the size and the time stay."""
    status = path.stat()
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if at is None else at] ^= 1
    path.chmod(0o644)
    path.write_bytes(data)
    path.chmod(status.st_mode)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def cut(path, size):
    path.chmod(0o644)
    os.truncate(path, size)
