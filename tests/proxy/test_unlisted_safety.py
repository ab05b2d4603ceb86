"""Remembered URLs give no wrong bytes, leak nothing, lose nothing, and break no program."""

import gzip
import sys
from pathlib import Path

import pytest

from support.child import SCRIPT_START, everything_under
from support.files import noise, sha256, write
from support.mirror import with_headers

pytestmark = pytest.mark.slow
DATA = noise(3_000_000)
TEXT = b"".join(
    b"%d,aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\n" % n for n in range(60_000)
)
HOST = "https://raw.githubusercontent.com/"
URL = HOST + "lab/models/main/a.bin"
SHOW = f"show({URL!r})"
OLD = "Mon, 01 Jan 2024 00:00:00 GMT"


def own_mirror(target, more=""):
    settings = f'[mirrors.mine]\nrewrite = {{ "{HOST}" = "{target}" }}\n{more}'
    write(Path.home() / ".config/dsfetch/mirrors.toml", settings)


def like_nginx(server):
    """It compresses a whole file for whoever accepts that, and never a range."""

    def hook(handler):
        accepts = "gzip" in handler.headers.get("Accept-Encoding", "")
        server.faults.compress = accepts and not handler.headers["Range"]
        handler.extra = {"Vary": "Accept-Encoding"}

    server.hook = hook
    return server


# Wrong bytes


def test_a_remembered_page_of_a_list_keeps_its_link_to_the_next(run, web):
    link = '<https://api.example/items?cursor=Y3Vyc29yOnYyOpK5MjAy>; rel="next"'
    web({"a.bin": b"[1]"}, hook=with_headers(Link=link, **{"X-Next-Page-Token": "2"}))
    code = f"print(*map(fetch({URL!r}).headers.get, ('Link', 'X-Next-Page-Token')))"

    assert [run(code).out for _ in range(2)] == [f"{link} 2\n"] * 2


def test_a_304s_own_headers_and_cookies_reach_the_program(run, web):
    def hook(handler):
        n = len(server.requests)
        headers = {"ETag": '"1"', "X-Total": n, "Set-Cookie": f"id={n}"}
        if handler.headers["If-None-Match"]:
            return handler.reply(304, b"", headers)
        return handler.reply(200, b"[]", headers)

    server = web(hook=hook)
    code = f"print(*map(fetch({URL!r}).headers.get, ('X-Total', 'Set-Cookie')))"

    assert [run(code).out for _ in range(2)] == ["1 id=1\n", "2 id=2\n"]


def test_a_redirect_to_another_query_is_another_file(run, web):
    def hook(handler):
        if handler.path.endswith("a.bin"):
            return handler.reply(302, b"", {"Location": f"/get?id={latest}"})
        return handler.reply(200, handler.path[-3:].encode(), {"Last-Modified": OLD})

    web(hook=hook)
    for latest in ("one", "two"):
        assert run(SHOW).out.split() == [sha256(latest.encode())]


def test_a_range_is_not_cut_from_a_compressed_copy(run, web):
    like_nginx(web({"a.bin": TEXT}))
    part = f"requests.get({URL!r}, headers={{'Range': 'bytes=0-999'}})"
    part = f"print({part}.content == {TEXT[:1000]!r})"

    assert run(f"import requests; {part}; requests.get({URL!r}); {part}").out == "True\nTrue\n"


def test_a_gz_file_that_was_compressed_again_is_not_given_so_to_others(run, cli, web):
    like_nginx(web({"a.csv.gz": (data := gzip.compress(TEXT))}))
    url = HOST + "lab/models/main/a.csv.gz"
    run(f"import requests; requests.get({url!r})")

    got = run(f"show({url!r})").out.strip(), sha256(cli.path("get", url).read_bytes())

    assert got == (sha256(data),) * 2


def test_two_forms_of_a_url_do_not_share_a_download(run, web):
    forms = {"text/csv": DATA, "text/tsv": noise(2_500_000, 7)}

    def hook(handler):
        server.files["a.bin"] = forms[handler.headers["Accept"]]
        handler.extra = {"Vary": "Accept", "Last-Modified": OLD}

    server = web(etag="", hook=hook, total_rate=700_000)
    code = f"""
        import time
        first = fetch({URL!r}, Accept='text/csv'); first.read(1_200_000)
        show({URL!r}, Accept='text/tsv')
    """

    got = run(code).out.strip()

    assert got == sha256(forms["text/tsv"])


def test_a_part_is_not_spliced_from_two_versions(run, web, register):
    data = noise(8_000_000)
    register("own", {"a.bin": data}, each={"urls": URL})

    def hook(handler):
        if len(server.requests) == 2:
            server.files["a.bin"], server.faults.etag = data[::-1], '"2"'

    server = web({"a.bin": data}, cut_after=60_000, hook=hook)

    got = run(f"show({URL!r}, Range='bytes=0-99999')").out.strip()

    assert got != sha256(data[:60_000] + data[::-1][60_000:100_000])


def test_a_login_for_the_host_that_a_redirect_leads_to_is_used(run, web):
    def hook(handler):
        if handler.headers["Host"] != "data.example":
            return handler.reply(302, b"", {"Location": "https://data.example/a.bin"})
        return handler.reply(
            200, b"full" if handler.headers["Cookie"] else b"demo", {"ETag": '"1"'}
        )

    web(hook=hook)
    code = f"""
        import requests
        session = requests.Session(); session.cookies.set("id", "me", domain="data.example")
        print(session.get({URL!r}).text)
    """

    assert run(code).out == "full\n"


# Secrets


def test_a_secret_of_the_environment_in_a_path_is_not_stored(run, cli, web, cache, monkeypatch):
    monkeypatch.setenv("LAB_TOKEN", "s3cr3t-value-77")
    web()
    run("show('http://lab.example/s3cr3t-value-77/a.bin')")

    assert b"s3cr3t-value-77" not in everything_under(cache)


@pytest.mark.parametrize("mirror_id", ["mine", "ghfast.top"])
def test_a_urls_token_does_not_go_to_a_mirror(run, web, mirror_id):
    server = web(blocked=["raw.githubusercontent.com"])
    if mirror_id == "mine":
        own_mirror("https://mine.example/gh/")

    run(f"show({URL + '?token=GHSAT0AAAAAAB1c2D3e4F5'!r})", "--mirror", mirror_id)

    assert not [seen.path for seen in server.requests if "GHSAT" in seen.path]


def test_what_needed_a_mirrors_login_is_gated(run, cli, web):
    web(blocked=["raw.githubusercontent.com"], authorization="Basic bWU6aHVudGVyMjI=")
    own_mirror("https://me:hunter22@mine.example/gh/")
    cli("bundle", URL, "--out", "a.tar", "--cache", "other", exit=2)  # with no `run`
    assert run(SHOW).out.split() == [sha256(DATA)]

    cli("bundle", URL, "--out", "b.tar", "--offline", exit=3)


def test_a_cookie_from_a_login_does_not_go_with_a_request_that_has_none(run, web):
    def hook(handler):
        if handler.headers["Authorization"]:
            handler.extra = {"Set-Cookie": "session=alice; Path=/"}

    server = web({"a.bin": DATA, "b.bin": DATA[::-1]}, hook=hook, cut_after=2_000_000)

    run(f"show({URL!r}, Authorization='Bearer abc'); show({HOST + 'b.bin'!r})")

    assert not any(seen.headers["Cookie"] for seen in server.requests if "b.bin" in seen.path)


def test_no_part_of_a_private_reply_is_left(run, web, cache):
    web(
        {"a.bin": (data := noise(30_000_000))},
        hook=with_headers(**{"Cache-Control": "private, no-store"}),
    )

    run(f"fetch({URL!r}).read(5_000_000)")

    left = [(p, oct(p.stat().st_mode)) for p in cache.rglob("data") if data[:64] in p.read_bytes()]
    assert not left


def test_a_share_links_file_is_not_remembered(run, web, cache):
    web()
    run("show('http://lab.example/scl/fi/abc/a.bin?rlkey=k3y9x8w7v6u5t4s3r2q1')")

    assert DATA[:64] not in everything_under(cache)


# Loss


@pytest.mark.parametrize("then", ["update", "import"])
def test_an_imported_file_stays_an_only_copy_after_another_takes_its_url(cli, web, cache, then):
    web()
    cli("import", write(Path("saved.bin"), mine := noise(5000, 3)), "--url", URL)
    if then == "update":
        cli("get", URL, "--update")
        cli("rm", URL, exit=2)
    else:
        cli("import", write(Path("new.bin"), DATA), "--url", URL)
        assert "2 files" in cli("rm", URL, exit=2).err
    assert mine in everything_under(cache)


def test_rm_takes_each_url_that_du_lists(run, cli, web):
    web()
    run("show('https://www.dropbox.com/s/abc/a.bin?dl=0')", "--any-url")

    cli("rm", cli.json("du")["urls"][0]["url"])


def test_a_download_under_way_does_not_replace_an_import(run, cli, web):
    def hook(handler):
        cli("import", write(Path("saved.bin"), b"mine"), "--url", URL)

    web(hook=hook)
    run(SHOW)

    assert [one["imported"] for one in cli.json("du")["urls"]] == [True]


# Programs that work without dsfetch


def redirect_to_cdn(handler):
    place = {"Location": "https://cdn.example/cdn/a.bin"}
    return "/cdn/" not in handler.path and handler.reply(302, b"", place)


def test_a_link_behind_a_redirect_that_works_once_still_works(run, web):
    def hook(handler):
        return redirect_to_cdn(handler) or (len(server.requests) > 2 and handler.reply(410))

    server = web(etag="", hook=hook)

    assert run(SHOW).out.split() == [sha256(DATA)]


def test_a_program_that_does_not_follow_a_redirect_sees_it(run, web):
    server = web(hook=redirect_to_cdn)

    done = run(f"import requests; print(requests.get({URL!r}, allow_redirects=False).status_code)")

    assert (done.out, server.sent) == ("302\n", 0)


def test_a_range_behind_a_redirect_is_fetched_once(run, web):
    server = web(hook=redirect_to_cdn)

    run(f"for n in range(5): show({URL!r}, Range=f'bytes={{n}}00000-{{n}}49999')")

    assert (len(server.requests), server.sent) == (10, 250_000)


def test_a_slow_compressed_reply_is_not_fetched_plain(run, web):
    server = like_nginx(web({"a.bin": TEXT}))
    size, nginx = len(gzip.compress(TEXT, 1)), server.hook

    def hook(handler):
        nginx(handler)
        server.faults.rate = size / 4 if server.faults.compress else 0

    server.hook = hook

    run(f"import requests; requests.get({URL!r})")

    assert server.sent < 1.5 * size


def test_a_slow_compressed_reply_that_works_once_still_works(run, web):
    size = len(gzip.compress(TEXT, 1))
    web(
        {"a.bin": TEXT},
        compress=True,
        rate=size / 4,
        hook=lambda h: len(h.server.requests) > 1 and h.reply(403),
    )

    assert run(f"import requests; print(requests.get({URL!r}).status_code)").out == "200\n"


def test_a_reader_that_pauses_does_not_fetch_all_of_a_file(run, web):
    server = web({"a.bin": bytes(100_000_000)}, total_rate=10e6)
    start = f"import time; reply = fetch({URL!r}); reply.read(4_000_000)"

    done = run(f"{start}; time.sleep(7); print(len(reply.read(20_000_000)))")

    assert done.out == "20000000\n" and server.sent < 60_000_000


@pytest.mark.parametrize("path", ["304", "scheduler"])
def test_a_header_that_is_not_ascii_breaks_nothing(run, web, path):
    name = "attachment; filename=" + "数据.bin".encode().decode("latin-1")

    def hook(handler):
        if handler.headers["If-None-Match"]:
            return handler.reply(304, b"", {"ETag": '"1"', "X-File": name})
        handler.extra = {"Content-Disposition": name}
        return None

    web(hook=hook)

    done = run(f"{SHOW}; {SHOW}") if path == "304" else run(SHOW, "--limit-rate", "50M")

    assert "Traceback" not in done.err and set(done.out.split()) == {sha256(DATA)}, done.err


def test_a_remembered_file_keeps_its_name(run, web):
    name = "attachment; filename=" + "数据.bin".encode().decode("latin-1")
    web(hook=with_headers(**{"Content-Disposition": name}))
    code = f"(r := fetch({URL!r})).read(); print(ascii(r.headers['Content-Disposition']))"

    assert run(code).out == run(code).out


def test_head_of_a_file_in_the_users_folder(run, web):
    web()
    write(Path("m/lab/models/main/a.bin"), noise(30_000_000))
    own_mirror(Path("m").resolve().as_uri() + "/")
    code = f"""
        import requests
        session = requests.Session()
        print(session.head({URL!r}).headers['Content-Length'], len(session.get({URL!r}).content))
    """

    done = run(code)

    assert done.out == "30000000 30000000\n" and "Traceback" not in done.err


@pytest.mark.system
@pytest.mark.parametrize("flags", [(), ("--limit-rate", "50M")])
def test_a_full_cache_does_not_break_what_the_scheduler_would_fetch(cli, web, flags):
    size = len(gzip.compress(TEXT, 1))
    web({"a.bin": TEXT}, **{} if flags else {"compress": True, "rate": size / 4})
    Path("small").mkdir()
    script = 'mount -t tmpfs -o size=1m none small && "$@"'
    code = f"import requests; print(len(requests.get({URL!r}).content))"
    command = [*cli.program, "run", *flags, "--cache", "small/c", sys.executable, "-c", code]

    done = type(cli)(["unshare", "--mount", "sh", "-c", script, "-"])(*command)

    assert done.out == f"{len(TEXT)}\n", done.err


def test_an_empty_file_and_head_and_keep_alive(run, web):
    web(
        {"a.bin": b"", "b.bin": DATA},
        hook=lambda h: h.command == "HEAD" and h.reply(200, DATA, {"ETag": '"1"'}),
    )
    code = f"""
        import requests
        s, b = requests.Session(), {HOST + "b.bin"!r}
        for _ in range(2):
            print(len(s.get({URL!r}).content), len(s.get(b).content), s.head(b).status_code,
                  s.get(b, headers={{'If-None-Match': '"1"'}}).status_code,
                  s.get(b, headers={{'Range': 'bytes=9999999-'}}).status_code)
    """

    assert run(code).out == "0 3000000 200 304 416\n" * 2


# Messages


def test_a_failure_that_the_program_has_got_over_is_not_reported(run, web):
    def hook(handler):
        handler.close_connection = is_down = len(server.requests) <= 3
        return is_down

    server = web({"a.bin": b"<html>"}, hook=hook, content_type="text/html", etag="")

    done = run(f"{SHOW}; {SHOW}")

    assert done.out.split() == ["502", sha256(b"<html>")] and "could not get" not in done.err


def test_going_on_is_promised_only_where_it_can_work(run, web):
    web(etag="", rate=500_000)

    assert "to go on" not in run(f"fetch({URL!r}).read(900_000)").err


def test_offline_the_age_of_a_copy_is_said(run, web):
    web()
    run(SHOW)

    assert " ago" in run(SHOW, "--offline").err


def test_gc_keeps_a_file_whose_record_it_cannot_read(run, cli, web, cache):
    web()
    run(SHOW)
    (record,) = (cache / "urls").iterdir()
    record.write_text(record.read_text().replace("{", '{"later_field": 1, ', 1))

    cli("gc")

    assert DATA[:64] in everything_under(cache)


def test_rm_asks_before_it_deletes_an_import_whose_record_it_cannot_read(cli, cache):
    cli("import", write(Path("saved.bin"), DATA), "--url", URL)
    (record,) = (cache / "urls").iterdir()
    record.write_text(record.read_text().replace("{", '{"later_field": 1, ', 1))

    cli("rm", URL, exit=2)


def test_a_page_that_a_redirect_leads_to_does_not_replace_the_file(run, web):
    url = "http://lab.example/a.csv"

    def to_maintenance(handler):
        if handler.path.endswith("a.csv"):
            return handler.reply(302, b"", {"Location": "/down.html"})
        page = b"<!DOCTYPE html><html><body>Down for maintenance</body></html>"
        return handler.reply(200, page, {"Content-Type": "text/html", "ETag": '"m"'})

    server = web({"a.csv": TEXT})
    run(f"show({url!r})")
    server.hook = to_maintenance
    run(f"show({url!r})")

    assert run(f"show({url!r})", "--offline").out.split() == [sha256(TEXT)]


def test_a_redirect_that_was_not_followed_does_not_rename_a_later_request(run, web):
    def hook(handler):
        return handler.path.endswith("latest") and handler.reply(302, b"", {"Location": URL})

    web(hook=hook)
    run(f"import requests; requests.get({HOST + 'latest'!r}, allow_redirects=False); {SHOW}")

    assert run(SHOW, "--offline").out.split() == [sha256(DATA)]


def test_many_workers_and_two_runs_over_a_link_that_cuts(cli, web):
    files = {f"{n}.bin": noise(1_500_000, n) for n in range(4)}
    web(files, cut_after=600_000)
    code = f"""
from concurrent.futures import ThreadPoolExecutor
get = lambda n: hashlib.sha256(fetch({HOST!r} + f"{{n % 4}}.bin").read()).hexdigest()
print(*ThreadPoolExecutor(16).map(get, range(32)), flush=True); os._exit(0)
"""
    both = [cli.start("run", sys.executable, "-c", SCRIPT_START + code) for _ in range(2)]

    for out, err in [process.communicate(timeout=60) for process in both]:
        assert out.split() == [sha256(data) for data in files.values()] * 8, err
        assert "Traceback" not in err and "warning" not in err, err
    assert len(cli.json("du")["urls"]) == 4


@pytest.mark.system
def test_an_http_1_0_client(cli, web):
    web(cut_after=1_000_000)
    for _ in range(2):
        cli("run", "--", "curl", "-0", "-sSf", "-o", "out", URL)
        assert Path("out").read_bytes() == DATA


def test_an_import_is_no_more_readable_than_its_file(cli, cache):
    write(Path("saved.bin"), DATA).chmod(0o600)
    cli("import", "saved.bin", "--url", URL)

    cli("bundle", URL, "--out", "b.tar", exit=2)


def test_a_failure_shows_no_secret_header_that_is_also_in_the_path(run, web):
    web(blocked=["raw.githubusercontent.com"])

    done = run(f"show({HOST + 'my-secret-key/a.bin'!r}, X_Key='my-secret-key')")

    assert "my-secret-key" not in done.err, done.err


def test_a_failures_reason_shows_no_key_in_a_path(run, web):
    web(cut_after=1_000_000, hook=lambda h: len(h.server.requests) > 1 and h.reply(403))

    done = run("show('http://lab.example/Zx81Kq0PwT5mN3vB7yL2cR9d/a.bin?k=hunter22')")

    assert "hunter22" not in done.err and "Zx81Kq0" not in done.err, done.err
