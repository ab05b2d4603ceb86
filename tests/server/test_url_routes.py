"""Unlisted URLs on the server: shared, kept current, and never a way to where it may not go."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from dsfetch.transfer.protocols.gateway import AGE_HEADER, REFUSED_HEADER, RELAYED_HEADER
from support.child import everything_under
from support.files import noise, write
from support.lab import ask
from support.mirror import with_headers

pytestmark = pytest.mark.slow
DATA, NEW = noise(3_000_000), noise(3_000_000, 1)
URL = "https://files.example.org/a.bin"
ALLOW = ("--allow-host", "*.example.org")


def at_once(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: work(), range(count)))


def test_many_share_one_download_as_it_arrives_and_then_one_question(web, lab):
    origin = web(total_rate=3e6)
    server = lab(*ALLOW)

    with ask(server, URL, stream=True) as early:
        assert early.raw.read(1000) == DATA[:1000] and origin.sent < len(DATA)
    assert all(at_once(20, lambda: ask(server, URL).content == DATA))
    assert origin.sent <= 1.05 * len(DATA)

    origin.hook, asked = lambda handler: time.sleep(1), len(origin.requests)
    assert all(at_once(20, lambda: ask(server, URL, Range="bytes=5-9").content == DATA[5:10]))
    assert len(origin.requests) == asked + 1


def test_a_copy_answers_ranges_head_and_conditions_and_follows_its_origin(web, lab):
    origin = web()
    server = lab(*ALLOW)
    assert ask(server, URL, wants="", Range="bytes=5-9").content == DATA[5:10] and origin.sent == 5
    assert ask(server, URL).headers["ETag"] == '"1"'

    assert ask(server, URL, wants="", Range="bytes=-7").content == DATA[-7:]
    assert ask(server, URL, Range="bytes=3000000-").status_code == 416
    assert ask(server, URL, If_None_Match='"1"').status_code == 304
    assert origin.sent == len(DATA) + 5
    origin.files["a.bin"], origin.faults.etag = NEW, '"2"'
    assert ask(server, URL, Range="bytes=100-", If_Range='"1"').content == NEW
    origin.faults.status = 503
    stale = ask(server, URL)
    assert stale.content == NEW and AGE_HEADER in stale.headers
    origin.proxy.close(), origin.close()
    assert ask(server, URL, "HEAD").headers["Content-Length"] == "3000000"
    assert REFUSED_HEADER in ask(server, URL + "x").headers


def test_a_file_that_is_gone_is_gone_and_a_rotten_copy_is_never_sent(web, lab):
    origin = web()
    server = lab(*ALLOW)
    ask(server, URL)
    [blob] = server.cache.glob("blobs/*/*")
    status = blob.stat()
    blob.chmod(0o644), blob.write_bytes(NEW), os.utime(blob, ns=(0, status.st_mtime_ns))

    assert ask(server, URL).content == DATA
    assert ask(server, URL).content == DATA
    origin.files.clear()
    gone = ask(server, URL)
    assert gone.status_code == 404 and RELAYED_HEADER in gone.headers


def test_a_cut_download_is_resumed_but_two_versions_are_never_joined(cli, web, lab):
    origin = web({"a.bin": DATA, "b.bin": DATA}, cut_after=1_000_000)
    server = lab(*ALLOW)
    assert ask(server, URL.replace("a.bin", "b.bin")).content == DATA and origin.sent == len(DATA)

    def change(handler):
        if origin.sent > len(DATA):
            origin.files["a.bin"], origin.faults.etag = NEW, '"2"'

    origin.hook = change
    assert cli.path("get", URL).read_bytes() == NEW


@pytest.mark.parametrize(
    "headers", [{"Cache-Control": "private"}, {"Cache-Control": "no-store"}, {"Vary": "*"}, None]
)
def test_what_a_shared_cache_may_not_keep_is_passed_on(web, lab, headers):
    origin = web(hook=with_headers(**headers)) if headers else web(etag="")
    server = lab(*ALLOW)

    assert all(at_once(3, lambda: ask(server, URL).content == DATA))
    assert ask(server, URL, Range="bytes=7-").content == DATA[7:]
    server.terminate(), server.wait()
    assert DATA[:1000] not in everything_under(server.cache)
    assert origin.sent >= (4 if headers else 2) * len(DATA) - 7


@pytest.mark.parametrize(
    "faults", [{"no_length": True}, {"compress": True}, {"ignore_range": True}]
)
def test_odd_hosts_and_empty_files_work(cli, web, lab, faults):
    web({"a.bin": DATA, "empty.txt": b""}, **faults)
    server = lab(*ALLOW)

    for cache in "12":
        assert cli.path("get", URL, "--cache", cache).read_bytes() == DATA
    empty = ask(server, URL.replace("a.bin", "empty.txt"), Range="bytes=0-")
    assert (empty.status_code, empty.content) == (200, b"")


def test_urls_count_towards_max_pull_and_the_cap(web, lab):
    origin = web({f"{n}.bin": noise(3_000_000, n) for n in range(4)})
    server = lab(*ALLOW, "--max-pull", "10M", env={"DSFETCH_MAX_SIZE": "7M"})

    statuses = [ask(server, URL.replace("a.bin", name)).status_code for name in origin.files]

    assert statuses == [200, 200, 200, 507]
    assert 0 < sum(blob.stat().st_size for blob in server.cache.glob("blobs/*/*")) <= 7e6


def test_each_redirect_is_checked_and_the_missing_host_is_named(cli, web, lab):
    origin = web()
    targets = {
        "files.example.org": "cdn.example.net",
        "github.com": "objects.githubusercontent.com",
    }

    def redirect(handler):
        target = targets.get(handler.headers["Host"])
        return target and handler.reply(302, b"", {"Location": f"https://{target}/a.bin?sig=1"})

    origin.hook = redirect
    server = lab(*ALLOW, "--allow-host", "github.com")

    assert ask(server, URL).status_code == 403 and "cdn.example.net" not in origin.proxy.hosts
    assert "--allow-host cdn.example.net" in server.log()
    failed = cli("get", URL, "--retries", 0, env={"GUARD_LOG": "tried"}, exit=3)
    assert "--allow-host cdn.example.net" in failed.err
    assert ask(server, "https://github.com/lab/tool/releases/download/v1/a.bin").content == DATA
    assert ask(server, "https://objects.githubusercontent.com/a.bin").status_code == 403
    assert ask(server, "https://huggingface.co/api/whoami-v2").status_code == 403


def test_a_private_address_is_reached_only_if_it_is_listed(mirror, lab):
    inside = mirror({"a.bin": b"a"})
    by_name = f"http://localhost:{inside.port}/a.bin"
    spellings = ("127.0.0.1", "0x7f.1", "2130706433", "[::ffff:127.0.0.1]", "LOCALHOST")
    closed = lab("--allow-host", "*", "--allow-host", "localhost")

    for host in spellings:
        reply = ask(closed, by_name.replace("localhost", host))
        assert reply.status_code == 403 and "--allow-host" in reply.text, host
    assert inside.connections == 0

    bouncing = mirror({}, redirect=inside.url)
    one_port = lab("--allow-host", "localhost", "--allow-host", f"127.0.0.1:{bouncing.port}")
    for target in (inside.url, by_name.removesuffix("a.bin")):
        bouncing.faults.redirect = target
        assert ask(one_port, bouncing.url + "a.bin").status_code == 403
    assert inside.connections == 0 and len(bouncing.requests) == 2
    assert ask(lab("--allow-host=localhost", "--allow-host=127.0.0.1"), by_name).content == b"a"


def test_behind_a_proxy_a_wide_pattern_is_not_enough_and_a_browser_gets_nothing(web, lab):
    origin = web()
    server = lab("--allow-host", "*")

    assert "--allow-host files.example.org" in ask(server, URL).text and not origin.proxy.hosts
    assert requests.get(server.url + "_url/get", params={"url": URL}).status_code == 400


def test_the_servers_own_login_is_used_only_with_include_gated(web, lab):
    web(authorization="Basic bWU6czNjcjN0")
    write(Path.home() / ".netrc", "machine files.example.org login me password s3cr3t\n")

    assert ask(lab(*ALLOW), URL).status_code == 401
    assert ask(server := lab(*ALLOW, "--include-gated"), URL).content == DATA
    assert not list(server.cache.glob("blobs/*/*"))


def test_a_pattern_that_is_no_host_is_refused_at_the_start(cli):
    assert "no https://" in cli("serve", "--allow-host", "https://example.org/", exit=2).err


def test_under_run_a_page_is_redirected_a_part_stays_a_part_and_no_store_holds(run, web, lab):
    def pages(handler):
        if handler.path == "/list":
            return handler.reply(301, b"", {"Location": "/list/"})
        return handler.path == "/list/" and handler.reply(
            200, b"<p>", {"Content-Type": "text/html"}
        )

    origin = web(hook=pages)
    server = lab(*ALLOW)

    done = run(f"""
        print(fetch("https://files.example.org/list").url)
        print(len(fetch("{URL}", Range="bytes=5-9").read()))
        print(len(fetch("{URL}", Cache_Control="no-store").read()))
    """)

    assert done.out.split() == ["https://files.example.org/list/", "5", "3000000"]
    assert origin.sent == len(DATA) + 5 and not list(server.cache.glob("blobs/*/*"))
