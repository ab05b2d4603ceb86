"""Download, verify, unpack and load datasets, from any mirror or folder.

>>> train = dsfetch.load("mnist", "train")
>>> image, label = train[0]
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from dsfetch.errors import DataError, DsfetchError, LocalError, UnavailableError, UsageError
from dsfetch.version import __version__

# Each is imported on first use, so a warm `load` pays for no HTTP or archive code.
_HOMES = {
    "PhotoSplit": "reading.photo_split",
    "Split": "reading.array_split",
    "TableSplit": "reading.table_split",
    "add": "operations.add",
    "convert": "operations.convert",
    "datasets": "operations.list",
    "enable": "proxy.enable",
    "fetch": "operations.fetch",
    "get": "operations.get",
    "import_files": "operations.importing.import_files",
    "info": "operations.info",
    "inspect": "operations.inspect",
    "load": "operations.load",
    "read_caffe_blob": "formats.caffe.binary",
    "read_caffe_net": "formats.caffe.net",
    "read_cityscapes": "formats.cityscapes",
    "read_cntk": "formats.cntk.ctf",
    "read_idx": "formats.arrays.idx",
    "read_lmdb": "formats.lmdb.datums",
    "read_tfrecord": "formats.tfrecord.examples",
    "repair": "operations.repair",
    "sync": "operations.sync",
    "verify": "operations.verify",
}

__all__ = [
    "DataError",
    "DsfetchError",
    "LocalError",
    "PhotoSplit",
    "Split",
    "TableSplit",
    "UnavailableError",
    "UsageError",
    "__version__",
    "add",
    "convert",
    "datasets",
    "enable",
    "fetch",
    "get",
    "import_files",
    "info",
    "inspect",
    "load",
    "read_caffe_blob",
    "read_caffe_net",
    "read_cityscapes",
    "read_cntk",
    "read_idx",
    "read_lmdb",
    "read_tfrecord",
    "repair",
    "sync",
    "verify",
]

if TYPE_CHECKING:
    from dsfetch.formats.arrays.idx import read_idx
    from dsfetch.formats.caffe.binary import read_caffe_blob
    from dsfetch.formats.caffe.net import read_caffe_net
    from dsfetch.formats.cityscapes import read_cityscapes
    from dsfetch.formats.cntk.ctf import read_cntk
    from dsfetch.formats.lmdb.datums import read_lmdb
    from dsfetch.formats.tfrecord.examples import read_tfrecord
    from dsfetch.operations.add import add
    from dsfetch.operations.convert import convert
    from dsfetch.operations.fetch import fetch
    from dsfetch.operations.get import get
    from dsfetch.operations.importing.import_files import import_files
    from dsfetch.operations.info import info
    from dsfetch.operations.inspect import inspect
    from dsfetch.operations.list import datasets
    from dsfetch.operations.load import load
    from dsfetch.operations.repair import repair
    from dsfetch.operations.sync import sync
    from dsfetch.operations.verify import verify
    from dsfetch.proxy.enable import enable
    from dsfetch.reading.array_split import Split
    from dsfetch.reading.photo_split import PhotoSplit
    from dsfetch.reading.table_split import TableSplit
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'dsfetch' has no attribute {name!r}")
        globals()[name] = value = getattr(_import_module(f"dsfetch.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
