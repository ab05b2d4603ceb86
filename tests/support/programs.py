"""Real servers, started for the length of a `with` block."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from support.mirror import unused_port


def wait_until(condition, timeout=60):
    deadline = time.time() + timeout  # which `fast_clock` leaves alone
    while not (result := condition()):
        assert time.time() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def is_listening(port, address="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


@contextlib.contextmanager
def running(command, port, address="127.0.0.1", **keywords):
    process = subprocess.Popen(list(map(str, command)), **keywords)
    try:
        wait_until(lambda: is_listening(port, address) or process.poll() is not None)
        assert process.poll() is None, f"{command[0]} did not start"
        yield process
    finally:
        process.terminate()
        try:
            process.wait(5)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextlib.contextmanager
def nginx(root, *, listen="", directives="", address="127.0.0.1", prefix=()):
    """Serve a folder. Yields the base URL and the access log."""
    port = unused_port()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(f"""
            {"user root;" if os.geteuid() == 0 else ""}
            daemon off; pid {folder}/pid; error_log {folder}/error.log;
            events {{ worker_connections 2048; }}
            http {{
                {" ".join(f"{kind}_temp_path {folder};" for kind in kinds)}
                sendfile on; default_type application/octet-stream;
                access_log {folder}/access.log;
                server {{ listen {address}:{port} {listen}; root {root}; {directives} }}
            }}""")
        command = [*prefix, "nginx", "-e", folder / "error.log", "-c", folder / "nginx.conf"]
        with running(command, port, address):
            scheme = "https" if "ssl" in listen else "http"
            yield f"{scheme}://{address}:{port}/", folder / "access.log"


@contextlib.contextmanager
def apache(root, directives=""):
    """Serve a folder, with pages that list it. Yields the base URL."""
    port = unused_port()
    modules = ("mpm_event", "authz_core", "autoindex", "dir", "mime")
    lines = [f"LoadModule {m}_module /usr/lib/apache2/modules/mod_{m}.so" for m in modules]
    with tempfile.TemporaryDirectory() as name:
        (settings := Path(name, "httpd.conf")).write_text(
            "\n".join(lines)
            + f"""
            ServerName 127.0.0.1
            Listen 127.0.0.1:{port}
            User nobody
            Group nogroup
            PidFile {name}/pid
            ErrorLog {name}/error.log
            TypesConfig /dev/null
            AddType text/html .html
            DocumentRoot {root}
            Options Indexes FollowSymLinks
            {directives}"""
        )
        # In a session of its own, since it signals its whole process group when it stops.
        with running(["apache2", "-DFOREGROUND", "-f", settings], port, start_new_session=True):
            yield f"http://127.0.0.1:{port}/"


@contextlib.contextmanager
def seaweedfs(folder, public=()):
    """An S3 server with a bucket called `lab`. Yields the variables that lead a client to it.

    `public` are what anyone may do, such as `Read:BUCKET`.
    """
    import s3fs

    folder.mkdir()
    port = unused_port()
    command = ["weed", "server", "-s3", f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"]
    command += ["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=64"]
    command += [f"-s3.port={port}", f"-s3.port.grpc={unused_port()}", "-s3.port.iceberg=0"]
    for part in ("master", "volume", "filer"):
        command += [f"-{part}.port={unused_port()}", f"-{part}.port.grpc={unused_port()}"]
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": "only-on-loopback",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    if public:
        keys = [{"accessKey": "tests", "secretKey": "only-on-loopback"}]
        owner = {"name": "tests", "credentials": keys, "actions": ["Admin"]}
        identities = [owner, {"name": "anonymous", "actions": list(public)}]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        command += [f"-s3.config={folder / 's3.json'}", "-volume.max=64"]  # 7 for each bucket
    with running(command, port, env=os.environ | variables, cwd=folder, stderr=subprocess.DEVNULL):
        client = s3fs.S3FileSystem(
            endpoint_url=variables["AWS_ENDPOINT_URL"], key="tests", secret="only-on-loopback"
        )
        client.mkdir("lab")
        yield variables
