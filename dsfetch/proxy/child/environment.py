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

from dsfetch import fs, progress
from dsfetch.proxy.child import startup, user_settings
from dsfetch.transfer.protocols.network import tls
from dsfetch.transfer.protocols.network.proxies import hosts_excluded

_CA_VARIABLES = (
    *tls.FILE_VARIABLES,
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
)
_ONLY_IF_SET = ("GIT_SSL_CAINFO", "PIP_CERT")
# Without these, NLTK refuses every proxy, and Node uses none.
_UNLESS_SET = {"NLTK_ALLOW_PROXIED_URLOPEN": "1", "NODE_USE_ENV_PROXY": "1"}
# A Python from conda has CAs of its own, but curl and git use the system's.
_SYSTEM_FILES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
)
_CERTIFICATE = re.compile(rb"-----BEGIN (?:TRUSTED )?CERTIFICATE-----[^-]+-----END [A-Z ]+-----")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def child_variables(proxy_url: str, ca: bytes, folder: Path) -> dict[str, str]:
    """Those to set. The files that they name are written to `folder`, and hold no secret."""
    direct = ",".join((*hosts_excluded(), *_LOOPBACK))
    changes = {"HTTP_PROXY": proxy_url, "HTTPS_PROXY": proxy_url, "NO_PROXY": direct}
    if sys.platform != "win32":  # where names differ by case, some programs read only these
        changes |= {name.lower(): value for name, value in changes.items()}
    changes |= {name: value for name, value in _UNLESS_SET.items() if name not in os.environ}
    git, wget = user_settings.git_settings(), user_settings.wget_settings()
    _name_those_not_led(git, wget)
    changes |= _for_trust(ca, folder, user_settings.ca_files(git))
    return changes | _for_python(ca, folder) | _for_git(git, folder) | _for_wget(wget, folder)


def _name_those_not_led(git: dict[str, str], wget: dict[str, str]) -> None:
    """Such a proxy is not replaced, since it may be that program's only way out."""
    if any(key.endswith("proxy") for key in git):
        progress.note("dsfetch: git is not helped where its setting http.proxy applies.")
    for file in wget.values():
        if user_settings.values_in(file, "https?[-_]?proxy"):
            progress.note(f"dsfetch: wget is not helped, since {file} gives it another proxy.")


def _for_python(ca: bytes, folder: Path) -> dict[str, str]:
    here = Path(__file__).parent
    shutil.copyfile(here / "sitecustomize.py", folder / "sitecustomize.py")
    shutil.copyfile(here / "startup.py", folder / "_dsfetch_startup.py")
    (folder / startup.OUR_CA).write_bytes(ca)
    return {"PYTHONPATH": os.pathsep.join(filter(None, (str(folder), os.getenv("PYTHONPATH"))))}


def _for_trust(ca: bytes, folder: Path, in_settings: list[str]) -> dict[str, str]:
    """These variables replace a program's CAs, so each file also holds those that it had."""
    in_variables = {n: os.environ[n] for n in (*_CA_VARIABLES, *_ONLY_IF_SET) if os.environ.get(n)}
    users = [*in_variables.values(), *in_settings]
    tls.also_trust(users)  # where the proxy opens TLS, it checks the host in the program's place
    system = (ssl.get_default_verify_paths().openssl_cafile, certifi.where(), *_SYSTEM_FILES)
    usual = _write_bundle(folder / startup.USUAL_CAS, [*system, *tls.ca_folders(), *users], ca)
    changes = dict.fromkeys(_CA_VARIABLES, usual)
    for name, own in in_variables.items():
        changes[name] = _write_bundle(folder / f"{name}.pem", [own], ca)
    return changes


def _for_git(git: dict[str, str], folder: Path) -> dict[str, str]:
    """As `git -c` does. GIT_SSL_CAINFO would override even the program's own `git -c`."""
    keys = dict.fromkeys(["http.sslcainfo", *(key for key in git if key.endswith("sslcainfo"))])
    settings = (f"{key}={folder / startup.USUAL_CAS}".replace("'", r"'\''") for key in keys)
    words = [os.environ.get("GIT_CONFIG_PARAMETERS"), *(f"'{text}'" for text in settings)]
    return {"GIT_CONFIG_PARAMETERS": " ".join(filter(None, words))}


def _for_wget(wget: dict[str, str], folder: Path) -> dict[str, str]:
    """wget has no variable for CAs, so it gets a file of settings.

    The user's file may hold passwords, so it is not copied. It is read in place of the system's.
    """
    ours = folder / "wgetrc"
    ours.write_bytes(b"ca-certificate = %s\n" % os.fsencode(folder / startup.USUAL_CAS))
    own = {f"SYSTEM_{variable}": file for variable, file in wget.items() if file}
    return dict.fromkeys(wget, str(ours)) | own


def _write_bundle(path: Path, sources: Iterable[str], ca: bytes) -> str:
    found: dict[bytes, None] = {}
    for source in dict.fromkeys(map(os.path.realpath, filter(None, sources))):
        for file in fs.children(Path(source)) if os.path.isdir(source) else [Path(source)]:
            with suppress(OSError):
                found |= dict.fromkeys(_CERTIFICATE.findall(file.read_bytes()))
    path.write_bytes(b"\n".join([*found, ca]))
    return str(path)
