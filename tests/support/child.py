"""For the scripts that tests start under `dsfetch run`."""

from pathlib import Path
from types import SimpleNamespace

ONLY_LOOPBACK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
SCRIPT_START = """
import hashlib, os, sys, urllib.error, urllib.request

def fetch(url, timeout=60, method="GET", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    request = urllib.request.Request(url, headers=headers, method=method)
    return urllib.request.urlopen(request, timeout=timeout)

def show(url, **keywords):
    '''Print the sha256 of a download, its HTTP error, or that it broke off.'''
    try:
        reply, state = fetch(url, **keywords), hashlib.sha256()
        while piece := reply.read(1 << 16):  # which takes an early close as the end
            state.update(piece)
        print(state.hexdigest())
    except urllib.error.HTTPError as error:
        print(error.code)
    except OSError:
        print("broken")
"""


def site(url):
    """Stands for a server in `register`, where the upstream proxy will pose as its host."""
    return SimpleNamespace(url=url)


def everything_under(*folders):
    """The names and bytes of all files, to search for what must not be there."""
    paths = (path for folder in folders for path in Path(folder).rglob("*") if path.is_file())
    return b"".join(bytes(path) + path.read_bytes() for path in paths)
