"""Optional packages, imported when a feature first needs them."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any

from dsfetch.errors import LocalError
from dsfetch.text import quoted

# A hint names the packages, since `dsfetch[extra]` can be installed only from dsfetch's source.
PACKAGES = {
    "archives": "inflate64 libarchive-c"
    + ("" if sys.version_info >= (3, 14) else " backports.zstd"),
    "dask": "distributed",
    "images": "pillow tifffile",
    "pandas": "pyarrow pandas",
    "records": "pillow tifffile google-crc32c lmdb",
    "s3": "fsspec s3fs",
    "serve": "aiohttp jinja2",
    "tables": "pyarrow",
}


def require(module: str, *, extra: str, purpose: str) -> Any:
    """Import `module`, or say how to install the extra that brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as exc:
        raise LocalError(
            f"{purpose} needs `{module}`, which cannot be imported ({exc}).",
            hint=install_hint(PACKAGES[extra]),
        ) from exc


def install_hint(packages: str) -> str:
    """A command that installs into the Python which is running, from any folder."""
    import shutil

    python = quoted(sys.executable)
    if importlib.util.find_spec("pip"):
        command = f"{python} -m pip install {packages}"
    elif shutil.which("uv"):  # its environments have no pip
        command = f"uv pip install --python {python} {packages}"
    else:
        command = f"{python} -m ensurepip\nThen run: {python} -m pip install {packages}"
    for_powershell = "\nIn PowerShell, put & before the quoted path." * command.startswith('"')
    return f"Run: {command}{for_powershell}"
