"""The unit and the nginx settings of docs/lab.md, with only their paths and ports changed."""

import contextlib
import http.client
import os
import re
import shlex
import ssl
import subprocess
import sys
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest
import requests

from support.files import contents, noise, write
from support.hubs import Repo
from support.mirror import unused_port
from support.programs import running, wait_until

pytestmark = pytest.mark.system

GUIDE = (Path(__file__).parents[2] / "docs" / "lab.md").read_text("utf-8")
FILES = {"big.bin": noise(5_000_000), "a b#c?d%41.bin": b"odd"}


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", GUIDE, re.S)


def replaced(text, changes):
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def setting(unit, key):
    [value] = re.findall(rf"^{key}=(.*)", unit, re.M)
    return value


@pytest.fixture
def port():
    return unused_port()


@pytest.fixture
def unit(tmp_path, port):
    (home := tmp_path / "home").mkdir()
    changes = {"/opt/dsfetch/bin": Path(sys.executable).parent, "/var/lib/dsfetch": home}
    return replaced(*blocks("ini"), changes | {"8000": port})


@contextlib.contextmanager
def nginx_with(settings, folder, ca, upstream):
    port, pem = unused_port(), folder / "lab.pem"
    ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    changes = {"listen 443": f"listen 127.0.0.1:{port}", ":8000;": f":{upstream};"}
    changes |= {f"/etc/ssl/lab/{name}.pem": pem for name in ("fullchain", "privkey")}
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; pid {folder}/pid; events {{}}
        http {{
            {" ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)}
            access_log off; {replaced(settings, changes)}
        }}""")
    with running(["nginx", "-e", folder / "error.log", "-c", folder / "nginx.conf"], port):
        yield f"https://127.0.0.1:{port}"


def test_systemd_finds_no_fault_in_the_unit(unit, tmp_path):
    path = write(tmp_path / "dsfetch.service", unit.encode())

    result = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)

    # It exits 0 after an unknown key or a bad value, and only prints them.
    assert result.returncode == 0 and "dsfetch.service" not in result.stdout + result.stderr


@pytest.mark.parametrize("prefix", ["", "/data"])
def test_the_units_server_behind_nginx_gives_a_student_a_dataset(
    cli, unit, port, prefix, ca, tmp_path
):
    settings, under_a_path = blocks("nginx")
    if prefix:
        settings = re.sub(r" *location / .*\n.*\n.*\n", lambda _: under_a_path, settings)
    home, log = Path(setting(unit, "WorkingDirectory")), tmp_path / "log"
    own = {"HOME": str(home), "DSFETCH_HOME": "", "DSFETCH_SERVE_TOKEN": "s3cret"}
    env = os.environ | own | dict([setting(unit, "Environment").split("=")])
    for name, data in FILES.items():
        write(tmp_path / "incoming" / name, data)
    command = shlex.split(setting(unit, "ExecStart"))
    options = {"auth": ("any", "s3cret"), "verify": ca.path, "headers": {"Accept": "text/html"}}

    with (
        open(log, "w") as output,
        running(command, port, cwd=home, env=env, stdout=output, stderr=output) as server,
        nginx_with(settings, tmp_path, ca, port) as origin,
    ):
        url = f"{origin}{prefix}/"
        assert requests.get(url + "healthz", verify=ca.path).ok
        cli("add", "chars@w1", tmp_path / "incoming", cwd=home, env=own)
        reload = setting(unit, "ExecReload").replace("$MAINPID", str(server.pid))
        subprocess.run(shlex.split(reload), check=True)
        wait_until(lambda: requests.get(url + "chars", **options).ok, 20)

        page = requests.get(url + "chars", **options)
        mirror = url.replace("://", "://guest:TOKEN@")
        assert page.url == url + "chars/" and f"DSFETCH_MIRROR={mirror}<" in page.text
        links = re.findall(r'href="([^"]+)" download="(.+?)"', page.text)
        got = {name: requests.get(urljoin(page.url, to), **options).content for to, name in links}
        assert got == FILES
        student = {"DSFETCH_MIRROR": mirror.replace("TOKEN", "s3cret")}
        assert contents(cli.path("get", "chars", env=student)) == FILES

        context = ssl.create_default_context(cafile=ca.path)
        client = http.client.HTTPSConnection(
            urlsplit(url).netloc, context=context, source_address=("127.0.0.77", 0)
        )
        with contextlib.closing(client):
            client.request("GET", f"{prefix}/refs%2Fpr", headers={"X-Forwarded-For": "10.9.9.9"})
            assert client.getresponse().status == 401
        wait_until(lambda: re.search(r"127\.0\.0\.77 .*GET /refs%2Fpr ", log.read_text()), 20)

    assert server.returncode == 0 and "s3cret" not in log.read_text()


def test_the_hub_and_urls_pass_through_nginx_with_long_headers(cli, hubs, lab, ca, tmp_path):
    hubs.hf["lab/model"], answer_as_a_hub = Repo({"a": b"a"}), hubs.hook

    def answer(handler):
        if handler.path != "/b.bin":
            return answer_as_a_hub(handler)
        return handler.reply(200, b"b", {"Content-Security-Policy": "x" * 6000})

    hubs.hook = answer
    server = lab("--allow-host", "example.org", "--token", "s3cret")

    with nginx_with(blocks("nginx")[0], tmp_path, ca, urlsplit(server.url).port) as origin:
        env = {"DSFETCH_MIRROR": origin.replace("//", "//guest:s3cret@")}
        assert contents(cli.path("get", "hf://lab/model", "--http2", env=env)) == {"a": b"a"}
        assert cli.path("get", "https://example.org/b.bin", env=env).read_bytes() == b"b"
