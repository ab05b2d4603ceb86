"""Files that dsfetch does not read: other formats, and what arrives in place of the data."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Literal, NamedTuple

from dsfetch.archives.compression import head_of, open_content
from dsfetch.errors import DataError
from dsfetch.text import encoding_of, looks_like_html

_SHEET = "Save the sheet as CSV, or read it with pandas.read_excel."
WrongKind = Literal["empty", "lfs_pointer", "html"]


class Foreign(NamedTuple):
    format: str
    start: bytes  # a pattern for the file's first bytes
    what: str
    hint: str
    is_archive: bool = False

    def error(self, label: object) -> DataError:
        return DataError(f"{label} is {self.what}, which dsfetch does not read.", hint=self.hint)


def _archive(format: str, start: bytes, what: str, command: str) -> Foreign:
    hint = f"Unpack it with `{command} FILE`, then give dsfetch what it holds."
    return Foreign(format, start, what, hint, is_archive=True)


def _arrays(format: str, start: bytes, what: str, tool: str) -> Foreign:
    return Foreign(format, start, what, f"Read it with {tool}, and save it with numpy.savez.")


def _table(format: str, start: bytes, what: str, tool: str) -> Foreign:
    return Foreign(format, start, what, f"Read it with {tool}, and save it as Parquet or CSV.")


_BY_CONTENT = (
    _archive("lz4", rb"\x04\x22M\x18", "an LZ4 file", "lz4 -d"),
    _archive("compress", rb"\x1f\x9d", "a .Z file", "gzip -d"),
    _arrays("hdf5", rb"\x89HDF\r\n", "an HDF5 file", "h5py"),
    _arrays("hdf5", rb"MATLAB 7\.3", "a MATLAB 7.3 (HDF5) file", "h5py"),
    _arrays("netcdf", rb"CDF[\x01\x02\x05]", "a NetCDF file", "xarray"),
    _arrays("fits", rb"SIMPLE  =", "a FITS file", "astropy"),
    _arrays("dicom", rb".{127}\0DICM", "a DICOM file", "pydicom"),
    _arrays("nifti", rb".{344}n[+i]1\0", "a NIfTI file", "nibabel"),
    _arrays("recordio", rb"\x0a#\xd7\xce", "a RecordIO file", "MXNet"),
    _arrays("safetensors", rb'.{4}\0{4}\{"', "a safetensors file", "safetensors"),
    _arrays("gguf", rb"GGUF.\0", "a GGUF model", "gguf"),
    _table("arrow", rb"ARROW1\0|\xff{4}..\0\0\x10\0", "an Arrow or Feather file", "pyarrow"),
    _table("avro", rb"Obj\x01", "an Avro file", "fastavro"),
    _table("orc", rb"ORC[\0-\x08\x11]", "an ORC file", "pandas.read_orc"),
    _table("sqlite", rb"SQLite format 3\0", "an SQLite database", "pandas.read_sql"),
    _table("stata", rb"<stata_dta>", "a Stata file", "pandas.read_stata"),
    _table("spss", rb"\$FL[23]@", "an SPSS file", "pandas.read_spss"),
    _table("rdata", rb"RD[XA][23]\n|X\n\0\0\0", "an R data file", "R"),
    _table("arff", rb"(?i)(?:%[^\n]*\n|\s)*@relation ", "an ARFF file", "scipy.io.arff"),
    _table("xml", rb"(?:\xef\xbb\xbf)?<\?xml ", "an XML file", "pandas.read_xml"),
    Foreign("xls", rb"\xd0\xcf\x11\xe0", "an old Excel or Word file", _SHEET),
    Foreign("pdf", rb"%PDF-", "a PDF document", "Check that it is the file you meant."),
    Foreign("heic", rb"\0...ftyp(?:hei|mif1|avif)", "a HEIC or AVIF picture", "Save it as JPEG."),
    Foreign(
        "audio",
        rb"RIFF.{4}WAVE|fLaC\0|OggS\0|ID3[\x02-\x04]|\0...ftypM4A",
        "an audio file",
        "`load` of its folder gives a table of paths and labels.",
    ),
    Foreign(
        "video", rb"\0...ftyp|RIFF.{4}AVI |\x1aE\xdf\xa3", "a video", "Save its frames with ffmpeg."
    ),
)
_XLSX = Foreign("xlsx", b"", "a spreadsheet", _SHEET)
_TORCH = _arrays("pytorch", b"", "a PyTorch file", "torch.load")
# These are zips or pickles, so only their names tell them apart.
_BY_SUFFIX = {".xlsx": _XLSX, ".xlsm": _XLSX, ".ods": _XLSX, ".pt": _TORCH, ".pth": _TORCH}
_LEVELDB = _arrays("leveldb", b"", "a LevelDB database", "plyvel")
_ZARR = _arrays("zarr", b"", "a Zarr store", "zarr")


def by_content(head: bytes) -> Foreign | None:
    return next((kind for kind in _BY_CONTENT if re.match(kind.start, head, re.DOTALL)), None)


def identify(path: Path) -> Foreign | None:
    if path.is_dir():
        if (path / "CURRENT").is_file() and any(path.glob("MANIFEST-*")):
            return _LEVELDB
        is_zarr = any((path / name).is_file() for name in (".zarray", ".zgroup", "zarr.json"))
        return _ZARR if is_zarr else None
    try:
        with open_content(path) as stream:
            head = head_of(stream)
    except DataError:
        return None
    is_container = head.startswith((b"PK\3\4", b"\x80"))
    return by_content(head) or (_BY_SUFFIX.get(path.suffix.lower()) if is_container else None)


class WrongFile(NamedTuple):
    format: WrongKind
    what: str
    hint: str

    def error(self, label: object) -> DataError:
        return DataError(f"{label} is {self.what}.", hint=self.hint)


def wrong_file(head: bytes) -> WrongFile | None:
    if not head:
        return WrongFile("empty", "empty", "Get the file again.")
    if head.startswith(b"version https://git-lfs"):
        hint = "Run `git lfs pull` in its repository, or download the file itself."
        return WrongFile("lfs_pointer", "a Git LFS pointer, not the data", hint)
    if looks_like_html(head):
        hint = (
            "A server sent an error or login page in its place. Open it in a browser to see which."
        )
        return WrongFile("html", "an HTML page, not the data", hint)
    return None


def not_a(kind: str, label: object, head: bytes) -> DataError:
    """The error for a file that does not start as a `kind` does."""
    if wrong := wrong_file(head):
        return wrong.error(label)
    return DataError(
        f"{label} is not {kind}: it starts with {head[:8].hex(' ')}.",
        hint="Check that it is the file you meant.",
    )


def is_text(head: bytes, *, is_named_so: bool = False) -> bool:
    text = head.decode(encoding_of(head), errors="replace")
    is_legible = 4 * text.count("\ufffd") < len(text) or len(re.findall("[\n,;\t]", text)) > 2
    return (is_legible or is_named_so) and not re.search(r"[\x00-\x08\x0e-\x19]", text)


def unknown(path: Path) -> DataError:
    """The error for a path of no known format."""
    if other := identify(path):
        return other.error(path)
    if path.is_dir():
        return DataError(
            f"{path} is a folder whose layout dsfetch does not know.",
            hint="Inspect the files in it.",
        )
    with open(path, "rb") as stream:
        head = stream.read(512)
    if b"\0" in head and 20 * head.count(b"\0") < len(head) and is_text(head.replace(b"\0", b"")):
        message = f"{path} looks like text, but has a NUL at byte {head.index(0):,}."
        return DataError(message, hint="Remove the NUL bytes, or export the file again.")
    return not_a("in a format that dsfetch knows", path, head)
