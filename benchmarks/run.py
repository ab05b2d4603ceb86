"""`run`, and what the wider registry costs. Needs nginx, curl, and the git history."""

import re
import subprocess
from contextlib import closing
from pathlib import Path

import trustme
from download import large_file

from harness import DSFETCH, PYTHON, TMPFS, clear, main, race, run, target, workspace
from promises.releases import RELEASES, build
from support.files import MINI, noise, sha256, write
from support.mirror import Mirror
from support.programs import nginx

CURL = ["curl", "-fsS", "-o", "/dev/null"]
URL = "https://lab.example/big"


def start():
    """`run -- true`, `enable` and a warm `load`, beside the last release"""
    with workspace(TMPFS) as here:
        release = build(RELEASES[-1], here / "release")
        subprocess.run([PYTHON, "-m", "compileall", "-q", release], check=True)
        old, new = (["env", f"PYTHONPATH={path}", PYTHON] for path in (release, ""))
        true, load = ["-m", "dsfetch", "run", "--", "true"], "dsfetch.load('fashion-mini', cache="
        commands = {
            "run, released": [*old, *true],
            "run": [*new, *true],
            "enable": [*new, "-c", "import dsfetch; dsfetch.enable()"],
            "load, released": [*old, "-c", f"import dsfetch; {load}'old')"],
            "load": [*new, "-c", f"import dsfetch; {load}'new')"],
        }
        old_run, new_run, enable, old_load, new_load = (
            c.seconds for c in race(commands, 31).values()
        )
    target("run over the release's", new_run / old_run, at_most=1.1)
    target("enable over run", enable / new_run, at_most=1.1)
    target("load over the release's", new_load / old_load, at_most=1.05)


def recording():
    """recording 500 and 5,000 files, each behind a signed redirect"""
    signed = "return 302 /files/$1?Expires=1&Signature=$request_id;"
    rule = f"location ~ ^/get/(.*) {{ absolute_redirect off; {signed} }}"
    with workspace(TMPFS) as site, nginx(site, directives=rule) as (url, _):
        for number in range(5000):
            write(site / f"files/{number}.bin", noise(2000, number))
        # nginx also answers a request that is meant for a proxy, and so plays any host.
        start = ["env", f"http_proxy={url}", *DSFETCH, "run", "--record", "paper", "--", PYTHON]
        script = "import requests; s = requests.Session(); "
        script += (
            "[s.get(f'http://lab.example/get/{{n}}.bin').raise_for_status() for n in range({})]"
        )
        commands = {f"{n:,} files": [*start, "-c", script.format(n)] for n in (500, 5000)}

        def forget():
            clear("cache", ".dsfetch-project")
            for path in site.glob("dsfetch*"):
                path.unlink() if path.is_file() else clear(path)

        few, many = race(commands, 3, forget).values()
    target("time for ten times the files", many.seconds / few.seconds, at_most=12)
    target("peak MB", many.megabytes, at_most=200)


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
    """everyday commands, beside a version with only the main datasets"""
    data = noise(100_000)
    with workspace(TMPFS) as here, closing(Mirror({"f": data})) as server:
        before = build(RELEASES[0], here / "before")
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
        }
        for name, arguments in cases.items():
            commands = {
                f"{name}, before": ["env", f"PYTHONPATH={before}", PYTHON, *arguments],
                name: ["env", "PYTHONPATH=", PYTHON, *arguments],
            }
            old, new = race(commands, 21, lambda: clear("cache")).values()
            target("ratio", new.seconds / old.seconds, at_most=1.5)


if __name__ == "__main__":
    main(start, recording, throughput, registry)
