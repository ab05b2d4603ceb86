"""Bad links, with real sockets and short times. test_policy.py has those that take minutes."""

import base64
import logging
import re
import socket
import threading
import time
from urllib.parse import unquote

import httpx
import pytest
import requests
from hypothesis import strategies as st

import dsfetch
from dsfetch import progress
from dsfetch.text import parse_duration
from support.examples import given_few_and_many
from support.files import contents, files_in, noise, sha256, write
from support.mirror import Handler
from support.proxy import tls_for

MB = 1_000_000
DATA = noise(4 * MB)
FILES = {"data.bin": DATA}
SMALL = {f"{n}.bin": noise(1000, n) for n in range(64)}


@pytest.fixture(params=[False, True], ids=["default", "http2"])
def fetch(request):
    return lambda url, **options: dsfetch.fetch(
        url, sha256(DATA), http2=request.param, **options
    ).read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["down", "silent", "503"])
@pytest.mark.usefixtures("fast_clock")
def test_an_outage_is_outlasted_and_the_wait_is_explained(cli, mirror, register, kind):
    register("data", FILES, server := mirror(FILES, total_rate=4 * MB))
    process = cli.start("get", "data")
    server.wait_until_sent(MB)

    server.go_out(kind, 7)

    assert contents(cli.finish(process).out.strip()) == FILES
    assert re.search(rf"Waiting for 127.0.0.1:{server.port} .* another 30 min", process.err)
    assert len(server.requests) < 25


@pytest.mark.slow
def test_time_asleep_does_not_count_as_waiting(mirror, register, monkeypatch):
    register("data", FILES, server := mirror(FILES, total_rate=4 * MB))
    awake = time.perf_counter

    def sleep_for_an_hour():
        server.wait_until_sent(MB)
        monkeypatch.setattr(time, "perf_counter", lambda: awake() + 3600)
        server.go_out("down", 1)

    (sleeper := threading.Thread(target=sleep_for_an_hour)).start()
    assert contents(dsfetch.get("data", wait="1m")) == FILES
    sleeper.join()


@pytest.mark.parametrize(
    "fault", [{"die_after": MB}, {"die_after": MB, "stall_after": MB}], ids=str
)
@pytest.mark.usefixtures("fast_clock")
def test_wait_bounds_the_time_with_no_progress(cli, mirror, register, fault):
    register("data", FILES, mirror(FILES, **fault))

    assert "To wait longer, use --wait" in cli("get", "data", "--wait", "1s", exit=3).err


@pytest.mark.parametrize("flag", [("--wait", "soon"), ("--wait", "1x"), ("--timeout", "0")])
def test_a_bad_time_is_a_usage_error(cli, flag):
    assert flag[1] in cli("get", "fashion-mini", *flag, exit=2).err


@given_few_and_many(
    20, hours=st.integers(0, 99), minutes=st.integers(0, 99), seconds=st.integers(0, 999)
)
def test_a_length_of_time_may_be_written_in_parts(hours, minutes, seconds):
    assert (
        parse_duration(f"{hours}H {minutes}min{seconds}") == 3600 * hours + 60 * minutes + seconds
    )


@pytest.mark.slow
@pytest.mark.usefixtures("fast_clock")
def test_a_slow_first_byte_is_waited_for_up_to_the_timeout(mirror, fetch):
    server = mirror(FILES, hook=lambda handler: time.sleep(4.5))
    with pytest.raises(dsfetch.UnavailableError, match="silent"):
        fetch(server.url + "data.bin", timeout=1)

    assert fetch(server.url + "data.bin") == DATA and len(server.requests) == 2


@pytest.mark.slow
def test_a_named_mirror_with_a_slow_first_byte_is_used(mirror, publish):
    origin = publish("data", FILES)

    dsfetch.get("data", mirror=mirror(FILES, hook=lambda handler: time.sleep(2.5)).url)

    assert not origin.requests


@pytest.mark.slow
@pytest.mark.parametrize(
    ("status", "headers"),
    [
        (429, {"Retry-After": "2"}),
        (429, {"RateLimit": '"api";r=0;t=2', "RateLimit-Policy": '"api";q=500;w=300'}),
        (429, {"RateLimit": "limit=9, remaining=0, reset=2"}),
        (
            503,
            {
                "Retry-After": "Mon, 01 Jan 2001 00:00:02 GMT",
                "Date": "Mon, 01 Jan 2001 00:00:00 GMT",
            },
        ),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "2"}),
    ],
    ids=str,
)
def test_a_pause_holds_for_the_whole_host(mirror, register, monkeypatch, status, headers):
    times = []

    def limit(handler):
        times.append(time.monotonic())
        return times[-1] < times[0] + 2 and handler.reply(status, b"", headers)

    monkeypatch.setattr(Handler, "send_response", Handler.send_response_only)  # no Date of its own
    register("data", SMALL, mirror(SMALL, hook=limit))

    assert contents(dsfetch.get("data")) == SMALL and len(times) <= len(SMALL) + 8


def test_a_broken_first_address_is_passed_over(mirror, fetch, ca, monkeypatch, closing):
    server = mirror(FILES, tls=tls_for(ca, "localhost"))
    # Once its queue is full, a listening socket drops packets without a word.
    hole = closing(socket.create_server(("127.0.0.1", 0), backlog=0))
    closing(socket.create_connection(hole.getsockname()))
    addresses = [hole.getsockname(), ("127.0.0.1", server.port)]
    found = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", address) for address in addresses]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *arguments, **keywords: found)

    assert fetch("https://localhost/data.bin", timeout=5, retries=0) == DATA


@pytest.mark.slow
@pytest.mark.usefixtures("fast_clock")
def test_tls_records_that_take_long_to_fill_are_not_silence(mirror, register, ca):
    files = {f"{n}.bin": noise(16_000, n) for n in range(8)}

    def send_one_late_record(handler):
        handler.reply(200, b"", {"Content-Length": 16_000})
        time.sleep(5)
        return handler.wfile.write(files[handler.path[1:]])

    register(
        "data", files, server := mirror(hook=send_one_late_record, tls=tls_for(ca, "127.0.0.1"))
    )

    assert contents(dsfetch.get("data")) == files and len(server.requests) == 8


@pytest.mark.parametrize("kind", ["empty reply", "empty file", "same part"])
def test_a_source_that_adds_nothing_is_blamed_and_left(cli, mirror, register, tmp_path, kind):
    part = {"Content-Range": f"bytes 0-999/{len(DATA)}"}
    answers = {"empty reply": (200, b""), "same part": (206, DATA[:1000], part)}
    bad = mirror(hook=lambda handler: handler.reply(*answers[kind]))
    write(tmp_path / "usb/data/data.bin", b"")
    register("data", FILES, mirror(FILES), sized=False)

    done = cli("get", "data", "--mirror", "./usb" if kind == "empty file" else bad.url, "-v")

    assert contents(done.out.strip()) == FILES and len(bad.requests) <= 4
    assert re.search("wrong (bytes|part)", done.err)


def test_ranges_are_tried_again_after_one_reply_ignored_them(mirror, register):
    def ignore_once(handler):
        server.faults.ignore_range = len(server.requests) == 2

    register("data", FILES, server := mirror(FILES, cut_after=MB, hook=ignore_once))

    assert contents(dsfetch.get("data", wait=5)) == FILES


@pytest.mark.usefixtures("fast_clock")
def test_a_url_that_soon_admits_no_new_request_still_gives_the_file(mirror, fetch):
    server = mirror(
        FILES, rate=MB, hook=lambda handler: len(server.requests) > 2 and handler.reply(403)
    )

    assert fetch(server.url + "data.bin") == DATA and len(server.requests) < 12


def test_connections_are_reused_across_redirects(mirror, register, ca):
    cdn = mirror(SMALL, tls=tls_for(ca, "127.0.0.1"))
    register("data", SMALL, origin := mirror(redirect=cdn.url, tls=tls_for(ca, "127.0.0.1")))

    assert contents(dsfetch.get("data")) == SMALL
    assert origin.connections <= 16 and cdn.connections <= 16


def test_a_redirect_is_followed_once_until_its_target_expires(mirror, fetch):
    def sign(handler):
        return handler.reply(302, b"", {"Location": f"{cdn.url}data.bin?{len(origin.requests)}"})

    def expire(handler):
        return len(cdn.requests) > 4 and handler.path.endswith("?1") and handler.reply(403)

    cdn, origin = mirror(FILES, cut_after=MB // 2, hook=expire), mirror(hook=sign)

    assert fetch(origin.url + "data.bin", connections=1) == DATA and len(origin.requests) == 2


def test_after_a_403_a_mirror_is_asked_by_hash(mirror, register):
    register("data", FILES)
    bucket = mirror({sha256(DATA): DATA}, hook=lambda h: "by-hash" not in h.path and h.reply(403))

    assert contents(dsfetch.get("data", mirror=bucket.url)) == FILES


@pytest.mark.parametrize("make", [lambda: None, requests.Session, httpx.Client])
def test_a_location_in_raw_utf8_is_followed(mirror, make):
    location = {"Location": "/数据 é/data.bin".encode().decode("latin-1")}
    server = mirror(FILES, hook=lambda h: h.path == "/start" and h.reply(302, b"", location))

    assert dsfetch.fetch(server.url + "start", client=make()).read_bytes() == DATA
    assert unquote(server.requests[1].path) == "/数据 é/data.bin"


def test_an_intermediate_ca_is_enough(mirror, ca, fetch):
    intermediate = ca.create_child_ca()
    intermediate.cert_pem.write_to_path(ca.path)

    assert fetch(mirror(FILES, tls=tls_for(intermediate, "127.0.0.1")).url + "data.bin") == DATA


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("password", ["a#b/c@d", "a%23b%2Fc%40d"])
def test_a_proxy_password_may_hold_anything(mirror, proxy, fetch, monkeypatch, scheme, password):
    gateway = proxy(mirror(FILES))
    monkeypatch.setenv(f"{scheme}_proxy", f"ada:{password}@127.0.0.1:{gateway.port}/")

    assert fetch(f"{scheme}://data.invalid/data.bin") == DATA
    assert set(gateway.logins) == {"Basic " + base64.b64encode(b"ada:a#b/c@d").decode()}


def test_a_proxy_may_itself_speak_tls(mirror, proxy, fetch, ca, monkeypatch):
    gateway = proxy(mirror(FILES), tls=tls_for(ca, "127.0.0.1"))
    monkeypatch.setenv("HTTPS_PROXY", f"https://127.0.0.1:{gateway.port}")

    assert fetch("https://data.invalid/data.bin") == DATA


def test_a_socks_proxy_of_no_version_names_the_remedy(mirror, proxy, fetch, monkeypatch):
    gateway = proxy(mirror(FILES), socks=True)
    monkeypatch.setenv("ALL_PROXY", f"socks://127.0.0.1:{gateway.port}")
    assert fetch("https://data.invalid/data.bin", cache="first") == DATA  # HTTPS_PROXY wins
    monkeypatch.delenv("HTTPS_PROXY")

    with pytest.raises(dsfetch.UnavailableError, match=r"ALL_PROXY .* write socks5h://"):
        fetch("https://data.invalid/data.bin")


@pytest.mark.parametrize("value", ["*", "127.0.0.0/8", "a.invalid, 127.0.0.1:{port}"])
def test_no_proxy_is_read_as_curl_reads_it(mirror, proxy, fetch, ca, monkeypatch, value):
    gateway = proxy(server := mirror(FILES, tls=tls_for(ca, "127.0.0.1")))
    monkeypatch.setenv("no_proxy", value.format(port=server.port))

    assert fetch(server.url + "data.bin") == DATA and not gateway.hosts


def test_a_web_page_is_named_by_its_title(cli, mirror):
    page = "<html><head><title>\n访问 受限\033[2J</title></head></html>".encode("gbk")
    server = mirror(hook=lambda h: h.reply(200, page, {"Content-Type": "text/html; charset=GBK"}))

    assert 'titled "访问 受限\\x1b[2J"' in cli("get", server.url + "f", exit=3).err


def test_a_login_page_in_the_middle_is_waited_out(mirror, fetch):
    def intercept(handler):
        server.faults.login_page = len(server.requests) in (2, 3)

    server = mirror(FILES, cut_after=MB, hook=intercept)

    assert fetch(server.url + "data.bin", connections=1) == DATA


@pytest.mark.usefixtures("fast_clock")
def test_with_no_terminal_there_is_a_line_now_and_then(mirror, register, monkeypatch, caplog):
    register("data", FILES, mirror(FILES, total_rate=2 * MB))
    monkeypatch.setattr(progress, "LINE_EVERY", 0.5)

    with caplog.at_level(logging.INFO, "dsfetch"):
        dsfetch.get("data")

    assert re.search(r"data.bin: [\d.]+ .B of 4.0 MB \(\d+%\), .*/s, about \d+ s left", caplog.text)


@pytest.mark.slow
def test_many_small_files_cost_no_line_lock_record_or_stamp_each(cli, publish, cache):
    files = {f"d{n % 7}/{n}.bin": noise(100, n % 1100) for n in range(1200)}
    server = publish("data", files, algorithm="md5")

    done = cli("get", "data", "--connections", "8")  # a busy machine looks like a long link

    assert contents(done.out.strip()) == files and len(done.err.splitlines()) < 25
    assert len(server.requests) == 1100 and server.connections <= 8
    assert sum(len(files_in(cache / kind)) for kind in ("locks", "stamps", "partial")) < 5
    dsfetch.verify()


@pytest.mark.slow
def test_processes_share_the_download_of_many_small_files(cli, mirror, register):
    register("data", SMALL, server := mirror(SMALL, total_rate=30_000))

    for process in [cli.start("get", "data") for _ in range(4)]:
        assert contents(cli.finish(process).out.strip()) == SMALL
    assert len(server.requests) <= len(SMALL) + 8


@pytest.mark.slow
@pytest.mark.usefixtures("fast_clock")
def test_small_files_that_arrived_before_a_failure_are_kept(mirror, register):
    register("data", SMALL, server := mirror(SMALL, die_after=30_000))
    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.get("data", retries=0)
    server.faults.die_after = 0

    assert contents(dsfetch.get("data")) == SMALL and server.sent == 64_000


@pytest.mark.parametrize("stage", ["connect", "handshake", "headers"])
@pytest.mark.usefixtures("fast_clock")
def test_no_thread_outlives_a_call(mirror, fetch, ca, closing, stage):
    hole = closing(socket.create_server(("127.0.0.1", 0), backlog=0))
    if stage == "connect":
        closing(socket.create_connection(hole.getsockname()))
    stuck = f"https://127.0.0.1:{hole.getsockname()[1]}/"
    if stage == "headers":
        stuck = mirror(stall=True, tls=tls_for(ca, "127.0.0.1")).url

    assert fetch([stuck + "data.bin", mirror(FILES).url + "data.bin"]) == DATA
    assert [thread for thread in threading.enumerate() if "dsfetch" in thread.name] == []


@pytest.mark.slow
@pytest.mark.usefixtures("fast_clock")
def test_a_reply_that_comes_after_its_file_is_done_does_no_harm(mirror, register):
    files = {"early.bin": noise(2 * MB), "late.bin": noise(2 * MB, 1)}
    slow = mirror(files, hook=lambda handler: time.sleep(3.5))
    fast = mirror(files, hook=lambda handler: time.sleep(3 * ("late" in handler.path)))
    register("data", files, slow, fast, by_file={"late.bin": {"urls": [fast.url + "late.bin"]}})
    fast.faults.rate = 2 * MB

    assert contents(dsfetch.get("data", client=requests.Session())) == files


@pytest.mark.slow
def test_unpacked_content_of_many_parts_needs_few_descriptors(cli, mirror, register):
    resource = pytest.importorskip("resource")
    parts = {f"{n}.txt": noise(50, n) for n in range(300)}
    listed = [{"name": name, "sha256": sha256(data)} for name, data in parts.items()]
    register("data", {"a.tar": b"absent"}, each={"contents": listed})
    server = mirror({sha256(data): data for data in parts.values()})

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    assert contents(cli.path("get", "data", "--mirror", server.url, preexec_fn=limit)) == parts
