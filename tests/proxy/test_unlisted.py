"""`run`, for files that no entry lists."""

import gzip
import signal
import socket
import sys
import time
from pathlib import Path

import pytest

from support.child import SCRIPT_START, everything_under
from support.examples import slow
from support.files import noise, sha256, write
from support.mirror import with_headers

DATA = noise(3_000_000)
HOST = "https://raw.githubusercontent.com/"  # some entry lists it, so it needs no flag
URL = HOST + "lab/models/main/a.bin"
SHOW = f"show({URL!r})"


def change(server, data, etag='"2"'):
    server.files["a.bin"], server.faults.etag = data, etag


@pytest.mark.parametrize("flags", [(), *slow(("--record", "paper"))])
@pytest.mark.parametrize("size", [300_000, *slow(20_000_000)])
def test_a_file_arrives_over_a_link_that_cuts(run, web, size, flags):
    server = web({"a.bin": (data := noise(size))}, cut_after=size * 3 // 20)

    done = run(SHOW, *flags)

    assert done.out.split() == [sha256(data)] and "not verified" in done.err
    assert server.sent < 1.3 * size
    assert run(SHOW, "--offline").out.split() == [sha256(data)]


@pytest.mark.slow
def test_the_next_run_only_asks_whether_it_has_changed(run, web):
    server = web()
    run(SHOW)
    server.requests.clear()
    sent = server.sent

    done = run(f"{SHOW}; show({URL!r}, Range='bytes=5-9')")

    assert done.out.split() == [sha256(DATA), sha256(DATA[5:10])]
    assert (len(server.requests), server.sent) == (2, sent)
    assert "from the cache, not verified: 1 file" in done.err
    change(server, b"new")
    assert run(SHOW).out.split() == [sha256(b"new")]


def test_with_its_host_out_of_reach_the_copy_is_used_with_its_age(run, web):
    server = web()
    run(SHOW)
    server.proxy.blocked = ["raw.githubusercontent.com"]

    done = run(SHOW)

    assert done.out.split() == [sha256(DATA)]
    assert f"{URL} is the copy from" in done.err and " s ago" in done.err


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize(
    ("login", "faults"),
    [
        ("", {"etag": ""}),
        ("", {"hook": with_headers(**{"Cache-Control": "private"}), "cut_after": 1_000_000}),
        ("", {"hook": with_headers(**{"Cache-Control": "max-age=0, no-store"})}),
        ("", {"hook": with_headers(Vary="*")}),
        ("", {"no_length": True}),
        ("X_Lab_Key='abcdefgh'", {}),
        ("Cookie='id=abcdefgh'", {}),
        ("Authorization='Bearer abc'", {"authorization": "Bearer abc", "cut_after": 1_000_000}),
    ],
)
def test_what_a_shared_cache_may_not_keep_arrives_and_is_not_kept(run, web, cache, login, faults):
    web(**faults)

    assert run(f"show({URL!r}, {login})").out.split() == [sha256(DATA)]

    assert run(SHOW, "--offline").out.split() == ["403"]
    assert DATA[:64] not in everything_under(cache)


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize("etags", [('"1"', '"2"'), ("", "")])
def test_a_file_that_changes_in_the_middle_is_not_spliced(run, web, etags):
    def change_after_the_first(handler):
        if len(server.requests) == 2:
            change(server, DATA[::-1], etags[1])
            server.faults.cut_after = 0

    server = web(etag=etags[0], cut_after=1_000_000, hook=change_after_the_first)

    done = run(f"{SHOW}; {SHOW}")

    assert done.out.split() == ["broken", sha256(DATA[::-1])]


def test_with_no_etag_a_cut_file_is_fetched_again_and_compared(run, web):
    server = web(etag="", cut_after=1_000_000)

    assert run(SHOW).out.split() == [sha256(DATA)]
    assert server.sent > 2 * len(DATA)


@pytest.mark.slow
def test_a_slow_file_gets_more_connections_and_workers_share_them(run, web):
    server = web({"a.bin": (data := noise(12_000_000))}, rate=1e6)
    code = f"""
        import threading, time
        for pause in (0, 2, 0):
            time.sleep(pause)
            threading.Thread(target=lambda: os.write(1, b"%s " % hashlib.sha256(
                fetch({URL!r}).read()).hexdigest().encode())).start()
    """

    assert run(code).out.split() == [sha256(data)] * 3
    assert server.peak > 3 and server.sent < 1.5 * len(data)


@pytest.mark.slow
def test_a_link_that_works_only_once_still_works(run, web):
    server = web(rate=800_000, hook=lambda h: len(server.requests) > 1 and h.reply(403))

    assert run(SHOW).out.split() == [sha256(DATA)]
    assert len(server.requests) > 1


def test_a_client_that_resumes_its_own_download_gets_the_rest_over_cuts(run, web):
    server = web(cut_after=700_000)

    assert run(f"show({URL!r}, Range='bytes=1000-')").out.split() == [sha256(DATA[1000:])]
    assert server.sent == len(DATA) - 1000


@pytest.mark.slow
def test_a_program_with_a_copy_of_its_own_hears_with_no_host_that_it_is_current(run, web):
    server = web()
    run(SHOW)
    server.proxy.blocked = ["raw.githubusercontent.com"]

    done = run(f"""for tag in '"1"', '"0"': show({URL!r}, If_None_Match=tag)""")

    assert done.out.split() == ["304", sha256(DATA)]


@pytest.mark.slow
def test_a_recorded_file_is_remembered_for_as_long_as_its_recording_is_here(run, cli, web, cache):
    web()
    Path("project").mkdir()
    run(SHOW, "--record", "paper", cwd="project")
    cli("gc")

    assert run(SHOW, "--offline").out.split() == [sha256(DATA)]
    cli("rm", "paper", "--yes", cwd="project")
    assert DATA[:64] not in everything_under(cache)


def test_a_program_that_only_peeks_fetches_little(run, web):
    server = web({"a.bin": bytes(100_000_000)})

    run(f"fetch({URL!r}).read(9)")

    assert server.sent < 30_000_000


@pytest.mark.slow
@pytest.mark.parametrize("cdn", ["https://cdn.example/", "https://assets.githubusercontent.com/"])
def test_a_file_behind_a_signed_redirect_is_remembered_under_its_first_url(run, web, cache, cdn):
    def redirect(handler):
        place = f"{cdn}cdn/a.bin?Expires=1&Signature=secret{len(server.requests)}"
        return "/cdn/" not in handler.path and handler.reply(302, b"", {"Location": place})

    server = web(hook=redirect, cut_after=1_000_000)

    assert run(SHOW).out.split() == [sha256(DATA)]
    sent = server.sent
    assert run(SHOW).out.split() == run(SHOW, "--offline").out.split() == [sha256(DATA)]
    assert server.sent == sent and b"Signature" not in everything_under(cache)


def test_a_redirect_that_now_leads_to_another_file_gives_that_file(run, web):
    def redirect(handler):
        return handler.path.endswith("a.bin") and handler.reply(302, b"", {"Location": latest})

    web({"v1": b"one", "v2": b"two"}, hook=redirect)  # with the same ETag and size
    for latest, data in (("/v1", b"one"), ("/v2", b"two")):  # noqa: B007
        assert run(SHOW).out.split() == [sha256(data)]


def test_a_redirect_to_a_page_stays_the_programs_to_follow(run, web):
    def redirect(handler):
        place = {"Location": "https://else.example/v2"}
        return handler.path.endswith("a.bin") and handler.reply(302, b"moved", place)

    web({"v2": b"<html>"}, hook=redirect, content_type="text/html")

    done = run(f"print(fetch({URL!r}).url)")

    assert done.out == "https://else.example/v2\n"


@pytest.mark.slow
@pytest.mark.parametrize("cut", [0, 1])
def test_compression_on_the_way_is_kept_unless_the_reply_is_cut(run, web, cut):
    text = b"".join(b"%d,%d\n" % (n, n * n) for n in range(50_000))

    def compress_if_asked(handler):
        server.faults.compress = "gzip" in handler.headers["Accept-Encoding"]

    server = web({"a.bin": text}, hook=compress_if_asked, cut_after=cut * 100_000)
    code = f"import requests; print(hashlib.sha256(requests.get({URL!r}).content).hexdigest())"

    assert run(code).out.split() == run(code, "--offline").out.split() == [sha256(text)]
    assert cut or server.sent == len(gzip.compress(text, 1))
    assert run(SHOW).out.split() == [sha256(text)]


def test_an_apis_own_headers_come_with_its_remembered_reply(run, web):
    web({"a.bin": b"[]"}, hook=with_headers(**{"X-Total": "7", "Set-Cookie": "id=1"}))
    code = f"print(*map(fetch({URL!r}).headers.get, ('X-Total', 'Set-Cookie')))"

    assert [run(code, *flags).out for flags in ((), ("--offline",))] == ["7 id=1\n", "7 None\n"]


def test_each_form_of_a_url_answers_only_its_own_request(run, web):
    web(hook=with_headers(Vary="Accept"))
    run(f"show({URL!r}, Accept='text/csv')")

    done = run(f"show({URL!r}, Accept='text/csv'); {SHOW}; show('http{URL[5:]}')", "--offline")

    assert done.out.split() == [sha256(DATA), "403", "403"]


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("resnet-0123abcd.pth", DATA),
        ("a.zip", b"<!DOCTYPE html><html>Sign in</html>"),
        ("a.json", b'{"access_token": "a1B2c3D4e5F6g7H8i9"}'),
    ],
    ids=["damaged weights", "a page", "a token"],
)
def test_a_reply_that_is_not_the_file_is_passed_on_and_not_kept(run, web, name, data):
    web({name: data})

    assert run(f"show('{HOST}{name}')").out.split() == [sha256(data)]
    assert run(f"show('{HOST}{name}')", "--offline").out.split() == ["403"]


def test_a_reply_with_no_end_streams_and_is_not_kept(run, web, cache):
    web({"a.bin": b""}, endless=True)

    assert run(f"print(len(fetch({URL!r}).read(30_000_000)))").out == "30000000\n"
    assert len(everything_under(cache)) < 10_000


@pytest.mark.system
def test_a_file_past_the_free_space_arrives_and_is_not_kept(cli, web, tmp_path):
    web()
    Path("small").mkdir()
    script = 'mount -t tmpfs -o size=2m none small && "$@" && du -sk small'
    command = [*cli.program, "run", "--cache", "small/c", sys.executable, "-c", SCRIPT_START + SHOW]

    done = type(cli)(["unshare", "--mount", "sh", "-c", script, "-"])(*command)

    assert done.out.split()[0] == sha256(DATA) and int(done.out.split()[1]) < 100
    assert "is too large for" in done.err


def test_the_users_own_rewrite_is_used_and_gets_no_login(run, web):
    server = web(blocked=["raw.githubusercontent.com"], cut_after=1_000_000)
    settings = f'[mirrors.mine]\nrewrite = {{ "{HOST}" = "https://mine.example/gh/" }}\n'
    write(Path.home() / ".config/dsfetch/mirrors.toml", settings)

    done = run(f"{SHOW}; show({URL!r}, Authorization='Bearer abc')")

    assert done.out.split() == [sha256(DATA)] * 2
    assert {(seen.host, seen.headers["Authorization"]) for seen in server.requests} == {
        ("mine.example", None)
    }


@pytest.mark.slow
def test_with_github_blocked_the_summary_has_two_ways_on_and_both_work(run, cli, web):
    server = web(blocked=["raw.githubusercontent.com"])

    failed = run(SHOW, "--mirror", "cn")

    assert failed.out.split() == ["502"] and not server.requests
    assert f"could not get:\n  {URL}\n" in failed.err and "passed on" not in failed.err
    mirror = failed.err.partition("add: --mirror ")[2].split()[0]
    assert run(SHOW, "--mirror", mirror, "--cache", "other").out.split() == [sha256(DATA)]
    assert f"dsfetch import FILE --url {URL}" in failed.err
    cli("import", write(Path("saved (1).bin"), DATA), "--url", URL)
    assert run(SHOW).out.split() == [sha256(DATA)]


@pytest.mark.slow
def test_another_host_needs_any_url_and_the_summary_says_so(run, web):
    web(cut_after=1_000_000)
    code = "show('https://else.example/a.bin'); show('http://else.example/a.bin')"

    plain = run(code)

    assert plain.out.split()[0] != sha256(DATA) and plain.out.split()[1] == sha256(DATA)
    assert "--any-url" in plain.err
    assert run(code, "--any-url").out.split() == [sha256(DATA)] * 2
    assert sha256(DATA) not in run(code, "--any-url", "--skip", "else.example").out


def test_what_get_has_fetched_answers_a_script_on_any_host(run, cli, web):
    server, url = web(), "https://else.example/a.bin"
    cli("get", url)

    assert run(f"show({url!r})").out.split() == [sha256(DATA)]
    assert server.sent == len(DATA)


def test_a_remembered_file_is_recorded_with_no_download(run, cli, web):
    server = web()
    run(SHOW)

    done = run(SHOW, "--record", "paper")

    assert server.sent == len(DATA) and "its own folder were not seen" in done.err
    assert sha256(DATA) in Path("dsfetch.toml").read_text()


@pytest.mark.slow
def test_a_shipped_pin_on_a_branch_gives_way_but_a_projects_does_not(run, cli, web):
    url = HOST + "nltk/nltk_data/gh-pages/packages/corpora/stopwords.zip"
    web({"stopwords.zip": DATA})

    for flags in ((), ("--record", "paper")):
        done = run(f"show({url!r})", *flags)
        assert done.out.split() == [sha256(DATA)] and "follows a branch" in done.err
    web({"stopwords.zip": b"newer"}, etag='"2"')
    assert run(f"show({url!r})").out.split() == [sha256(DATA)]


def test_a_part_of_a_pinned_file_costs_only_that_part(run, web, register):
    data = noise(8_000_000)
    register("own", {"a.bin": data}, each={"urls": URL})
    server = web({"a.bin": data}, cut_after=40_000)

    done = run(f"show({URL!r}, Range='bytes=-8'); show({URL!r}, Range='bytes=7-99999')")

    assert done.out.split() == [sha256(data[-8:]), sha256(data[7:100_000])]
    assert server.sent == 8 + 99_993 and "not verified: parts of" in done.err


@pytest.mark.slow
def test_a_bundle_with_offline_forgotten_is_named(run, cli, web):
    server = web()
    cli("bundle", URL, "https://else.example/a.bin", "--out", "b.tar", "--cache", "outside")
    cli("import", "b.tar")
    server.proxy.blocked = ["raw.githubusercontent.com", "else.example"]

    for url in (URL, "https://else.example/a.bin"):
        assert "add --offline" in run(f"show({url!r})").err
        assert run(f"show({url!r})", "--offline").out.split() == [sha256(DATA)]


def test_offline_a_refusal_names_the_url_and_what_it_belongs_to(run, cli, mnist):
    name = "t10k-labels-idx1-ubyte.gz"
    cli("import", write(Path("labels"), gzip.decompress(mnist[name])))
    urls = [f"http://yann.lecun.com/exdb/mnist/{name}", "https://else.example/x?page=2"]
    urls.append("https://huggingface.co/datasets/lab/x/resolve/main/a.csv")

    said = run("for url in sys.argv[1:]: show(url)", "--offline", arguments=urls).err

    assert all(f"\n  {url}\n" in said for url in urls) and "hf://datasets/lab/x" in said
    assert f"{name} of mnist. Only its unpacked content is here" in said


@pytest.mark.slow
@pytest.mark.parametrize("url", [URL, "https://else.example/a.bin"])
def test_a_silent_host_is_named_while_it_is_waited_for(cli, closing, monkeypatch, fast_clock, url):
    silent = closing(socket.create_server(("127.0.0.1", 0)))
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{silent.getsockname()[1]}")
    process = cli.start("run", sys.executable, "-c", SCRIPT_START + f"show({url!r})")

    first = process.stderr.readline()
    process.terminate()

    assert f"waiting for {url[:20]}" in first
    said = process.communicate()[1]
    assert "could not get" in said and ("--url" if url == URL else "--any-url") in said


@pytest.mark.slow
def test_a_slow_download_shows_its_progress_and_goes_on_after_ctrl_c(cli, run, web, fast_clock):
    server = web({"a.bin": (data := noise(20_000_000))}, total_rate=1e6)
    code = SCRIPT_START + f"try: {SHOW}\nexcept KeyboardInterrupt: pass"
    process = cli.start("run", sys.executable, "-c", code)

    first = process.stderr.readline()
    process.send_signal(signal.SIGINT)

    assert URL in first and "of 20.0 MB" in first
    assert "not finished" in (said := process.communicate()[1]) and "no download" not in said
    server.faults.total_rate, before = 20e6, server.sent
    server.requests.clear()
    assert run(SHOW).out.split() == [sha256(data)]
    assert min(seen.range_start for seen in server.requests[1:]) > 100_000
    assert server.sent < 1.3 * len(data) and before > 1_000_000


@pytest.mark.slow
def test_a_client_that_may_not_take_interim_replies_gets_none(run, web, register):
    register("own", {"a.bin": DATA}, each={"urls": URL.replace("https", "http")})
    web(hook=lambda handler: time.sleep(1.2))
    code = f"""
        import base64, socket
        login, _, address = os.environ["http_proxy"][7:].rpartition("@")
        sock = socket.create_connection(address.split(":"))
        sock.sendall(b"GET http{URL[5:]} HTTP/1.1\\r\\nHost: h\\r\\nUser-Agent: Go-http-client/1.1"
            b"\\r\\nProxy-Authorization: Basic %s\\r\\n\\r\\n" % base64.b64encode(login.encode()))
        print(sock.recv(12))
    """

    assert run(code).out == "b'HTTP/1.1 200'\n"
