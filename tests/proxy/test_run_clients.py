"""`run`: clients with habits and settings of their own."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import dsfetch
from support.child import site
from support.files import noise, sha256, write

DATA = noise(200_000)
URL = "https://lab.example/a.bin"
COMPANY = "https://company.example/"
NODE = """
fetch(process.argv[1]).then(reply => reply.arrayBuffer())
    .then(data => require("fs").writeFileSync("out", Buffer.from(data)))
"""
PROGRAMS = {
    "curl": ["curl", "-fsSo", "out"],
    "wget": ["wget", "-O", "out"],
    "node": ["node", "-e", NODE],
    "python": [
        sys.executable,
        "-c",
        "import sys, urllib.request as u; u.urlretrieve(sys.argv[1], 'out')",
    ],
}
system, slow = pytest.mark.system, pytest.mark.slow


@pytest.fixture
def cached(register):
    register("own", {"a.bin": DATA}, site("https://lab.example/"), site("https://192.0.2.7/"))
    dsfetch.import_files(write(Path("a.bin"), DATA))


@pytest.fixture
def company(mirror, proxy, ca, monkeypatch):
    """Hosts whose CA is in no variable. `lab.example` is among them, and dsfetch reads its TLS."""
    proxy(server := mirror({"a.bin": DATA, "new": b"new"}))
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO", "PIP_CERT", "PIP_CONFIG_FILE"):
        monkeypatch.delenv(name, raising=False)
    server.ca = ca.path
    return server


@system
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_url_with_an_ip_address(cli, cached, program):
    cli("run", "--offline", "--", *PROGRAMS[program], "https://192.0.2.7/a.bin")

    assert Path("out").read_bytes() == DATA


@system
def test_node_waits_for_a_mirror_that_is_slow_to_start(cli, mirror, proxy, register):
    register("own", {"a.bin": DATA}, site("https://lab.example/"))
    proxy(mirror({"a.bin": DATA}, hook=lambda handler: time.sleep(2.5)))

    assert "fetched and verified" in cli("run", "--", *PROGRAMS["node"], URL).err
    assert Path("out").read_bytes() == DATA


@system
def test_wget2_needs_no_password_and_keeps_its_settings(cli, cached):
    write(Path.home() / ".wget2rc", "output-document = out\n")

    cli("run", "--offline", "--", "wget2", URL.replace("https", "http"))

    assert Path("out").read_bytes() == DATA


@system
def test_a_wget_that_sends_no_password_with_connect(cli, cached):
    """As wget2 does from version 2. Debian's is older, and cannot use a proxy for https."""
    script = f"https_proxy=http://${{https_proxy#*@}} wget -O out {URL}"

    cli("run", "--offline", "--", "sh", "-c", script)

    assert Path("out").read_bytes() == DATA


@system
def test_a_wget_that_was_not_given_the_password_is_refused(cli, cached):
    script = f"env -i http_proxy=http://${{http_proxy#*@}} {shutil.which('wget')} http://lab.example/a.bin"

    assert "407" in cli("run", "--offline", "--", "sh", "-c", script, exit=8).err


@system
def test_python_2(cli, cached):
    write(Path("own/sitecustomize.py"), "import sys\nif sys.version < '3': print('mine')")
    code = f"""import urllib, urllib2
print len(urllib2.urlopen({URL!r}).read()), len(urllib.urlopen({URL!r}).read())"""
    path = {"PYTHONPATH": f"{Path('own').absolute()}:{os.environ['PYTHONPATH']}"}

    done = cli("run", "--offline", "--", "python2", "-c", code, env=path)

    assert done.out.split() == ["mine", "200000", "200000"]
    assert "sitecustomize" not in done.err


@slow
def test_a_programs_own_cas_work_for_its_hosts_and_for_ours(run, company, cached):
    code = f"""
        import httpx, requests, ssl
        own, session = {str(company.ca)!r}, requests.Session()
        session.verify = own
        for url in ("{COMPANY}new", "{URL}"):
            print(len(session.get(url).content), len(requests.get(url, verify=own).content))
            print(len(httpx.get(url, verify=ssl.create_default_context(cafile=own)).content))
        try:
            requests.get("{COMPANY}new")
        except requests.exceptions.SSLError:
            print("refused")
    """

    assert run(code).out.split() == ["3"] * 3 + ["200000"] * 3 + ["refused"]


@slow
@pytest.mark.parametrize("flags", [(), ("--record", "paper")])
def test_the_cert_in_pips_settings(cli, company, flags):
    write(Path.home() / ".config/pip/pip.conf", f"[global]\ncert = {company.ca}\n")
    company.files["tool/"] = b'<a href="tool-1.5.tar.gz">tool-1.5.tar.gz</a>'
    company.faults.content_type = "text/html"
    pip = [sys.executable, "-m", "pip", "index", "versions", "--disable-pip-version-check"]
    quiet = {name: "" for name in os.environ if name.startswith("PIP_")}

    done = cli("run", *flags, "--", *pip, "-i", COMPANY, "--retries=0", "tool", env=quiet)

    assert "tool (1.5)" in done.out


@slow
def test_the_ca_bundle_in_the_settings_of_aws(run, company):
    write(Path.home() / ".aws/config", f"[default]\nca_bundle = {company.ca}\n")
    code = f"""
        import botocore.config, botocore.session
        config = botocore.config.Config(signature_version=botocore.UNSIGNED)
        s3 = botocore.session.Session().create_client("s3", endpoint_url="{COMPANY}", config=config)
        print(s3.get_object(Bucket="lab", Key="new")["Body"].read())
    """

    assert run(code).out == "b'new'\n"


@system
def test_the_cas_in_ssl_cert_dir(cli, company, register, tmp_path):
    register("own", {"a.bin": DATA}, site("https://lab.example/"))
    write(tmp_path / "cas/company.pem", company.ca.read_bytes())
    subprocess.run(["openssl", "rehash", "cas"], check=True)
    script = f"curl -fsS {COMPANY}new; curl -fsS {URL} | sha256sum"

    done = cli("run", "--", "sh", "-c", script, env={"SSL_CERT_DIR": tmp_path / "cas"})

    assert done.out.split()[0] == "new" + sha256(DATA)


@system
@pytest.mark.parametrize(
    ("key", "host"),
    [
        ("http.sslCAInfo", COMPANY),
        ("http.https://github.com/.sslCAInfo", "https://github.com/"),
        ("", COMPANY),
    ],
)
def test_the_cas_in_gits_settings(cli, company, key, host):
    company.files["refs"] = b"1" * 40 + b"\trefs/heads/main\n"
    company.files["HEAD"] = b"ref: refs/heads/main\n"
    if key:
        subprocess.run(["git", "config", "--global", key, company.ca], check=True)
    flags = [] if key else ["-c", f"http.sslCAInfo={company.ca}"]

    assert "refs/heads/main" in cli("run", "--", "git", *flags, "ls-remote", f"{host}o/r").out


@system
def test_a_program_whose_settings_name_a_proxy_is_said_not_to_be_helped(cli):
    subprocess.run(["git", "config", "--global", "http.proxy", "http://u:word@127.0.0.1:9"])
    write(Path.home() / ".wgetrc", "https_proxy = http://u:word@127.0.0.1:9\n")

    said = cli("run", "--", "true").err

    assert "git is not helped" in said and "wget is not helped" in said and "word" not in said
