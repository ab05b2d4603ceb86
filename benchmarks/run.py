"""`run`, and what the wider registry costs. Needs nginx, curl, and the git history."""

import os
import re
import subprocess
from contextlib import closing
from pathlib import Path

import trustme
from download import large_file

from harness import DSFETCH, PYTHON, TMPFS, clear, main, race, run, target, workspace
from promises.releases import RELEASES, build
from support.files import MINI, noise, sha256
from support.mirror import Mirror
from support.programs import nginx

CURL = ["curl", "-fsS", "-o", "/dev/null"]
URL = "https://lab.example/big"


def start():
    """`run -- true`"""
    with workspace(TMPFS):
        costs = race({"dsfetch": [*DSFETCH, "run", "--", "true"]}, 21)
    target("seconds", costs["dsfetch"].seconds, at_most=0.4)


def throughput():
    """1 GiB to curl by https: from the cache, through a tunnel, and straight from nginx"""
    ca = trustme.CA()
    with workspace(TMPFS) as site:
        pin = large_file(site / "big", 1)
        entry = f'[[files]]\nname = "big"\nsha256 = "{pin}"\nsize = {1 << 30}\nurls = "{URL}"\n'
        (site / "registry/own.toml").write_text(entry)
        run(*DSFETCH, "import", "big")
        ca.cert_pem.write_to_path("ca.pem")
        ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("server.pem")
        tls = f"ssl_certificate {site}/server.pem; ssl_certificate_key {site}/server.pem;"
        tls += "ssl_protocols TLSv1.3;"
        command = [*DSFETCH, "run", "-q", "--", "sh", "-c", "env -0; echo; cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (
            nginx(site, listen="ssl", directives=tls) as (url, _),
            subprocess.Popen(command, **pipes) as proxy,
        ):
            variables = proxy.stdout.readline().split("\0")
            inside = ["env", *(v for v in variables if re.match("https_proxy|CURL_CA", v))]
            from_nginx = [*CURL, "--cacert", "ca.pem", url + "big"]
            commands = {
                "nginx": [*from_nginx, "--noproxy", "*"],
                "cached": [*inside, *CURL, URL],
                "tunnelled": [*inside, *from_nginx, "--noproxy", ""],
            }
            costs = race(commands, 7)
            peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{proxy.pid}/status").read_text())
    for name in ("cached", "tunnelled"):
        ratio = costs["nginx"].seconds / costs[name].seconds
        target(f"{name}: throughput over nginx's", ratio, at_least=0.7)
    target("peak MB", int(peak[1]) * 1024 / 1e6, at_most=150)


def registry():
    """everyday commands, beside a version with only the main datasets (or BEFORE=COMMIT)"""
    data = noise(100_000)
    with workspace(TMPFS) as here, closing(Mirror({"f": data})) as server:
        before = build(os.environ.get("BEFORE", RELEASES[0]), here / "before")
        subprocess.run([PYTHON, "-m", "compileall", "-q", before], check=True)
        cases = {
            "list": ["-m", "dsfetch", "list"],
            "import": ["-m", "dsfetch", "import", MINI / "t10k-images-idx3-ubyte.gz"],
            "get URL": ["-m", "dsfetch", "get", server.url + "f"],
            "get URL --sha256": [
                "-m",
                "dsfetch",
                "get",
                server.url + "f",
                "--sha256",
                sha256(data),
            ],
            "warm load": ["-c", "import dsfetch; dsfetch.load('fashion-mini', cache='warm')"],
        }
        for name, arguments in cases.items():
            commands = {
                f"{name}, before": ["env", f"PYTHONPATH={before}", PYTHON, *arguments],
                name: ["env", "PYTHONPATH=", PYTHON, *arguments],
            }
            old, new = race(commands, 21, lambda: clear("cache")).values()
            target("ratio", new.seconds / old.seconds, at_most=1.05 if "load" in name else 1.5)


if __name__ == "__main__":
    main(start, throughput, registry)
