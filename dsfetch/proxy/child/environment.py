"""The variables that lead a child's HTTP clients to the proxy, and make them trust its CA."""

from __future__ import annotations

import os
import re
import shutil
import ssl
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import certifi

from dsfetch import fs
from dsfetch.transfer.protocols.network.tls import FILE_VARIABLES

_CA_VARIABLES = (
    *FILE_VARIABLES,
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
)
# A Python from conda has CAs of its own, but curl and git use the system's.
_SYSTEM_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[^-]+-----END [A-Z ]+-----")
_WGET_CA = re.compile(r"^\s*ca[-_]?certificate\s*=\s*(.+?)\s*$", re.IGNORECASE | re.MULTILINE)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def child_environment(proxy_url: str, ca: bytes, folder: Path) -> dict[str, str]:
    """Ours, with changes. The files that they name are written to `folder`, and hold no secret."""
    own = os.environ.get("no_proxy", os.environ.get("NO_PROXY", "")).strip()
    direct = own if own == "*" else ",".join(filter(None, (own, *_LOOPBACK)))
    changes = {"HTTP_PROXY": proxy_url, "HTTPS_PROXY": proxy_url, "NO_PROXY": direct}
    if sys.platform != "win32":  # where names differ by case, some programs read only these
        changes |= {name.lower(): value for name, value in changes.items()}
    shutil.copyfile(Path(__file__).with_name("startup.py"), folder / "sitecustomize.py")
    changes["PYTHONPATH"] = os.pathsep.join(filter(None, (str(folder), os.getenv("PYTHONPATH"))))
    # NLTK refuses every proxy without this. It still checks where a name leads.
    defaults = {"NLTK_ALLOW_PROXIED_URLOPEN": "1"}
    return {**defaults, **os.environ, **changes, **_trust(ca, folder)}


def _trust(ca: bytes, folder: Path) -> dict[str, str]:
    """These variables replace a program's CAs, so each file also holds those that it had."""
    system = (ssl.get_default_verify_paths().openssl_cafile, certifi.where(), *_SYSTEM_FILES)
    usual = [*system, *(os.environ.get(name, "") for name in FILE_VARIABLES)]
    common = _write_bundle(folder / "usual.pem", usual, ca)
    changes = dict.fromkeys(_CA_VARIABLES, common)
    for name in (*_CA_VARIABLES, "PIP_CERT"):
        if own := os.environ.get(name):
            changes[name] = _write_bundle(folder / f"{name}.pem", [own], ca)
    # wget has no variable for this. The user's own settings, which may hold passwords, are not
    # copied: wget reads them in place of the system's.
    settings = os.environ.get("WGETRC") or os.path.expanduser("~/.wgetrc")
    with suppress(OSError):
        own_cas = _WGET_CA.findall(Path(settings).read_text(errors="replace"))
        changes["SYSTEM_WGETRC"] = settings
        if own_cas:
            common = _write_bundle(folder / "wget.pem", [os.path.expanduser(own_cas[-1])], ca)
    (folder / "wgetrc").write_bytes(b"ca_certificate = %s\n" % os.fsencode(common))
    return changes | {"WGETRC": str(folder / "wgetrc")}


def _write_bundle(path: Path, sources: Iterable[str], ca: bytes) -> str:
    found: dict[bytes, None] = {}
    for source in dict.fromkeys(map(os.path.realpath, filter(None, sources))):
        for file in fs.children(Path(source)) if os.path.isdir(source) else [Path(source)]:
            with suppress(OSError):
                found |= dict.fromkeys(_CERTIFICATE.findall(file.read_bytes()))
    path.write_bytes(b"\n".join([*found, ca]))
    return str(path)
