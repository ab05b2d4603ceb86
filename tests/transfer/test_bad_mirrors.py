"""Mirrors that misbehave, with default settings. The result is always the pinned bytes."""

import gzip
import json
import time

import httpx
import pytest
import trustme

import dsfetch
from support.files import contents, files_in, noise, sha256
from support.proxy import tls_for

MB = 1_000_000
FILES = {"data.bin": noise(6 * MB)}
SIZE = 6 * MB

BAD_FIRST = {
    "refuses": {"refuse": True},
    "403": {"status": 403},
    "404": {"status": 404},
    "500": {"status": 500},
    "busy for an hour": {"status": 503, "retry_after": "3600"},
    "stalls": {"stall": True},
    "stalls midway": {"stall_after": MB},
    "trickles": {"rate": 4000},
    "trickles and ignores Range": {"rate": 4000, "ignore_range": True},
    "redirects forever": {"redirect": "loop"},
    "login page": {"login_page": True},
    "dies halfway": {"die_after": SIZE // 2},
    "bad certificate": {"tls": tls_for(trustme.CA(), "127.0.0.1")},
    "sends without end": {"endless": True},
    "wrong bytes": {"wrong": True},
}
ONLY = {
    "cuts after 1 MB": {"cut_after": MB},
    "cuts after 64 KB": {"cut_after": 64_000},
    "cuts, with no length": {"cut_after": MB, "no_length": True},
    "ignores Range": {"ignore_range": True},
    "ignores Range, with no length": {"ignore_range": True, "no_length": True},
    "sends less than asked": {"short_range": 300_000},
    "sends from earlier than asked": {"short_range": MB, "early_range": 4096},
    "sends parts as 200": {"part_as_200": True, "cut_after": MB},
    "refuses Python's agents": {"picky_agent": True},
    "no length": {"no_length": True},
    "503 with Retry-After": {"status": 503, "retry_after": "1", "times": 2},
    "429 past two connections": {"most_connections": 2, "rate": 1.5 * MB},
    "calls everything HTML": {"content_type": "text/html"},
    "compresses on the way": {"compress": True},
    "206 with no Content-Range": {"no_content_range": True},
}
# A whole wrong copy must arrive before it can be told from a right one, and a reply that is
# refused is already in the socket's buffers.
CANNOT_RESUME = {
    "sends without end",
    "wrong bytes",
    "compresses on the way",
    "206 with no Content-Range",
}


@pytest.fixture(params=["default", "httpx"])
def client(request, closing):
    """The contract is the same over our own client and a caller's."""
    return {"client": closing(httpx.Client())} if request.param == "httpx" else {}


@pytest.mark.quick_cases(5)
@pytest.mark.parametrize("fault", BAD_FIRST)
def test_a_good_mirror_follows_a_bad_one(mirror, register, fault, client):
    """On the real clock, since a fast one makes a busy machine look like a slow mirror."""
    servers = mirror(FILES, **BAD_FIRST[fault]), mirror(FILES)
    register("data", FILES, *servers)

    assert contents(dsfetch.get("data", **client)) == FILES
    assert fault in CANNOT_RESUME or sum(server.sent for server in servers) <= 1.25 * SIZE


@pytest.mark.quick_cases(8)
@pytest.mark.parametrize("fault", BAD_FIRST)
@pytest.mark.usefixtures("fast_clock")
def test_the_same_holds_for_a_small_file_of_unknown_size_on_a_named_mirror(mirror, register, fault):
    files = {"small.bin": noise(200_000)}
    faults = {
        key: 100_000 if "after" in key[-5:] and key != "retry_after" else value
        for key, value in BAD_FIRST[fault].items()
    }
    register("data", files, mirror(files), sized=False, algorithm="md5")

    assert contents(dsfetch.get("data", mirror=mirror(files, **faults).url)) == files


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize(
    ("client", "sized"),
    [
        ("default", True),
        ("default", False),
        ("httpx", True),
        pytest.param("httpx", False, marks=pytest.mark.slow),
    ],
    indirect=["client"],
)
@pytest.mark.parametrize("fault", ONLY)
def test_the_only_mirror_is_enough(mirror, register, fault, sized, client):
    register("data", FILES, server := mirror(FILES, **ONLY[fault]), sized=sized)

    assert contents(dsfetch.get("data", **client)) == FILES
    assert fault in CANNOT_RESUME or server.sent <= 1.25 * SIZE
    assert {seen.method for seen in server.requests} == {"GET"}


@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize("name", ["data.gz", "data"])
def test_a_gz_labelled_as_content_encoding_is_kept_as_it_is(mirror, register, name, sized, client):
    files = {name: gzip.compress(noise(300_000))}
    register("data", files, mirror(files, gzip_label=True), sized=sized, each={"unpack": False})

    assert contents(dsfetch.get("data", **client)) == files


@pytest.mark.parametrize(
    "fault",
    [
        {"lying_range": True},
        {"ignore_range": True},
        {"part_as_200": True, "no_content_range": True},
        {"no_content_range": True},
        {"early_range": SIZE},
    ],
    ids=str,
)
def test_whatever_a_resumed_reply_claims_nothing_lands_at_a_wrong_offset(mirror, register, fault):
    register("data", FILES, mirror(FILES, die_after=MB))
    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.get("data", retries=0)
    register("data", FILES, mirror(FILES, **fault))

    assert contents(dsfetch.get("data")) == FILES


@pytest.mark.slow
def test_a_named_mirror_that_trickles_on_every_connection_is_left(mirror, publish):
    origin = publish("data", FILES)

    assert contents(dsfetch.get("data", mirror=mirror(FILES, rate=4000).url)) == FILES
    assert origin.sent > 0.9 * SIZE


def test_a_distant_mirror_that_ignores_range_still_finishes_a_partial_file(mirror, register):
    register("data", FILES, mirror(FILES, die_after=MB))
    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.get("data", retries=0)
    server = mirror(FILES, ignore_range=True, cut_after=MB // 2)

    def answer_late(handler):
        time.sleep(0.2)
        server.faults.cut_after *= len(server.requests) == 1

    server.hook = answer_late
    register("data", FILES, server)

    assert contents(dsfetch.get("data")) == FILES
    assert len(server.requests) == 2


@pytest.mark.usefixtures("fast_clock")
def test_retry_after_is_obeyed(mirror, register):
    times = []
    server = mirror(FILES, status=503, retry_after="1", times=1)
    server.hook = lambda handler: times.append(time.monotonic())
    register("data", FILES, server)

    dsfetch.get("data")

    assert times[1] - times[0] >= 1


@pytest.mark.slow
@pytest.mark.usefixtures("fast_clock")
def test_a_lone_slow_mirror_is_never_abandoned(mirror, register):
    files = {"slow.bin": noise(26_000)}
    register("data", files, server := mirror(files, rate=4000))

    assert contents(dsfetch.get("data")) == files
    assert len(server.requests) == 1


@pytest.mark.usefixtures("fast_clock")
def test_a_lone_mirror_that_stalls_is_asked_again(mirror, register):
    register("data", FILES, server := mirror(FILES, stall_after=4 * MB))

    assert contents(dsfetch.get("data", connections=1)) == FILES
    assert server.sent <= 1.25 * SIZE


@pytest.mark.slow
@pytest.mark.parametrize("bad_rate", [MB, 6 * MB], ids=["minor share", "major share"])
def test_a_bad_mirror_among_good_ones_is_found_and_named(cli, mirror, register, bad_rate):
    good = [mirror(FILES, total_rate=2 * MB) for _ in range(2)]
    bad = mirror(FILES, wrong=True, total_rate=bad_rate)
    register("data", FILES, good[0], bad, good[1])

    done = cli("get", "data")

    assert contents(done.out.strip()) == FILES
    [warning] = [line for line in done.err.splitlines() if "wrong bytes" in line]
    assert bad.url in warning


def test_when_every_mirror_is_wrong_both_hashes_show_and_nothing_is_published(
    cli, mirror, register, cache
):
    other = {"data.bin": noise(SIZE, seed=1)}
    register("data", FILES, mirror(other), mirror(other))

    said = cli("get", "data", exit=4).err

    assert sha256(FILES["data.bin"]) in said and sha256(other["data.bin"]) in said
    [kept] = files_in(cache / "quarantine")
    assert str(kept) in said and kept.read_bytes() == other["data.bin"]
    assert not any(files_in(cache / kind) for kind in ("blobs", "datasets", "partial"))


def test_a_mirror_with_another_size_is_refused_unread(cli, mirror, register):
    register("data", FILES, mirror({"data.bin": b"short"}))

    assert "has 5 bytes, not 6,000,000" in cli("get", "data", exit=4).err


@pytest.mark.parametrize("sizes", [(MB, SIZE), (2 * SIZE, SIZE)], ids=["shorter", "longer"])
def test_with_no_pinned_size_a_mirror_of_another_size_is_outlived(mirror, register, sizes):
    first = mirror({"data.bin": noise(sizes[0], seed=1)}, die_after=sizes[0] // 2)
    register("data", FILES, first, mirror(FILES), sized=False)

    assert contents(dsfetch.get("data", retries=1)) == FILES


@pytest.mark.slow
@pytest.mark.timeout(60)
@pytest.mark.usefixtures("fast_clock")
def test_when_none_is_reachable_each_mirror_gets_a_line_within_a_minute(cli, mirror, register):
    files = {f"{index}.bin": noise(100, index) for index in range(30)}
    servers = mirror(refuse=True), mirror(stall=True), mirror(status=403), mirror(status=500)
    register("data", files, *servers)

    lines = cli("get", "data", "--timeout", 10, exit=3).err.partition("error:")[2].splitlines()

    for server, reason in zip(servers, ["refused", "silent", "403", "500"], strict=True):
        assert [reason in line for line in lines if server.url in line] == [True]


@pytest.mark.slow
def test_a_silent_host_costs_once_a_run_and_is_remembered(mirror, register, cache):
    files = {f"{index}.bin": noise(100, index) for index in range(60)}
    silent, good = mirror(stall=True), mirror(files)
    register("data", files, silent, good)
    dsfetch.get("data")
    asked = len(silent.requests)
    assert asked <= 8

    good.files["next.bin"] = b"next"
    register("next", {"next.bin": b"next"}, silent, good)
    dsfetch.get("next")
    assert len(silent.requests) == asked

    memory = json.loads((cache / "hosts.json").read_text())
    (cache / "hosts.json").write_text(json.dumps(memory | {"time": time.time() - 90 * 86400}))
    good.files["later.bin"] = b"later"
    register("later", {"later.bin": b"later"}, silent, good)
    dsfetch.get("later")
    assert len(silent.requests) == asked + 1


def test_the_faster_host_is_asked_first_next_time(mirror, register):
    slow, fast = mirror(FILES, total_rate=200_000), mirror(FILES, total_rate=8 * MB)
    register("data", FILES, slow, fast)
    dsfetch.get("data")
    slow.requests.clear()
    slow.files["next.bin"] = fast.files["next.bin"] = b"next"
    register("next", {"next.bin": b"next"}, slow, fast)

    dsfetch.get("next")

    assert not slow.requests
