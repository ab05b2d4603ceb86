"""A folder on a web server is a dataset."""

import contextlib
import functools
import hashlib
import html
import http.server
import io
import itertools
import os
import re
import shutil
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dsfetch
from dsfetch.sources import listing
from dsfetch.sources.index_html import links_in
from dsfetch.sources.listing import BadListingError
from dsfetch.sources.pace import Pace
from support.files import contents, write_all
from support.github import InLfs
from support.programs import apache, nginx

FILES = {"a.txt": b"one", "sub/b.txt": b"two", "sub/deep/c.txt": b"three"}
ODD_NAMES = ["a b", "100%", "%41", "a#b", "a?C=N", "ab:c", "a&copy;", "数据", "it's", "x" * 90]
LONG_AGO = 1_600_000_000
APACHE_FORMS = {
    "plain": "",
    "fancy": "IndexOptions FancyIndexing",
    "table": "IndexOptions FancyIndexing HTMLTable",
    "own-header": "IndexOptions FancyIndexing SuppressHTMLPreamble SuppressLastModified",
}


class _Handler(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.requests.append((self.command, self.path, "Authorization" in self.headers))
        if (reply := self.server.reply(self)) is None:
            return super().send_head()
        status, headers, body = reply
        self.send_response(status)
        for name, value in ({"Content-Type": "text/html"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body.encode())
        return None

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def python_server(root):
    """Python's own. `replies` may hold others by path: a status, headers and a body."""
    handler = functools.partial(_Handler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(64)
        server.requests, server.replies = [], {}
        server.reply = lambda request: server.replies.get(request.path)
        server.url = f"http://127.0.0.1:{server.server_port}/data/"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def data():
    """Outside pytest's own folders, which Apache's user may not enter."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        folder = write_all(Path(name, "data"), FILES)
        for path in FILES:
            os.utime(folder / path, (LONG_AGO, LONG_AGO))
        yield folder


@pytest.fixture
def site(data):
    with python_server(data.parent) as server:
        yield server


def system(*names):
    return [pytest.param(name, marks=pytest.mark.system) for name in names]


@pytest.fixture
def url(request, data):
    if request.param == "python":
        with python_server(data.parent) as server:
            yield server.url
    elif request.param == "nginx":
        with nginx(data.parent, directives="autoindex on;") as (base, _):
            yield base + "data/"
    else:
        links = '<ul><li><a href="gone.zip">old</a><li><a href="http://far.example/">us</a></ul>'
        links += '<a href="../secret">x</a> <a href="a.txt">first</a> <a href="gone/">gone</a>'
        write_all(data.parent, {"HEADER.html": f"<title>Lab</title>{links}", "README.html": links})
        texts = "HeaderName /HEADER.html\nReadmeName /README.html\n"
        with apache(data.parent, texts + APACHE_FORMS[request.param]) as base:
            yield base + "data/"


def page(*names, end="</ul></body></html>"):
    rows = (f'<li><a href="{quote(n)}">{html.escape(n)}</a></li>\n' for n in names)
    return f"<html><title>Index of /data</title><body><ul>{''.join(rows)}{end}"


def downloads(site):
    return sorted(path for verb, path, _ in site.requests if verb == "GET" and path[-1] != "/")


def sums(algorithm, files, form="{}  {}\n"):
    return "".join(form.format(hashlib.new(algorithm, b).hexdigest(), n) for n, b in files.items())


@pytest.mark.slow
@pytest.mark.parametrize("url", ["python", *system("nginx", *APACHE_FORMS)], indirect=True)
def test_a_folder_is_got_whole_with_odd_names(cli, data, url):
    odd = {f"{name}/{name}": name.encode() for name in ODD_NAMES} | {"empty": b""}
    write_all(data, odd | {"caf\udce9.txt": b"latin", "big": bytes(12_345), "../secret": b"no"})
    (data / "void").mkdir()

    got = contents(cli.path("get", url.removesuffix("/")))

    [safe] = (name for name in got if re.fullmatch(r"caf_+\.txt", name))
    assert got == FILES | odd | {safe: b"latin", "big": bytes(12_345)}


@pytest.mark.parametrize("url", ["python", *system("nginx", "table")], indirect=True)
def test_a_loop_that_branches_is_refused(cli, data, url):
    for name in ("left", "right"):
        (data / "sub" / name).symlink_to("..")

    assert "has a loop" in cli("add", "own", url, exit=4).err
    assert not Path("dsfetch.toml").exists()


def test_a_folder_that_looks_like_its_parent_is_no_loop(cli, data, site):
    shutil.rmtree(data)
    write_all(data, files := {f"{a}/{b}/{c}/f": b"x" for a in "01" for b in "01" for c in "01"})

    assert [file["name"] for file in cli.json("info", site.url)["files"]] == sorted(files)


@pytest.mark.slow
def test_a_colleague_and_a_machine_with_a_bundle_get_the_same_bytes(cli, data, site, tmp_path):
    cli("add", "own", site.url.removesuffix("/"))
    cli("bundle", site.url, "--out", "b.tar")
    assert contents(cli.path("get", "own", "--cache", "colleague")) == FILES
    (data / "a.txt").write_text("two")
    cli("get", "own", "--cache", "later", exit=4)

    (far := tmp_path / "far").mkdir()
    Path("dsfetch.toml").unlink()
    cli("import", "b.tar", "--cache", far)
    assert contents(cli.path("get", site.url, "--cache", far, "--offline")) == FILES


@pytest.mark.slow
def test_what_is_missed_offline_comes_in_a_bundle(cli, site):
    site.replies["/file/"] = (200, {"Content-Type": "text/plain", "ETag": '"1"'}, "bytes")
    file = site.url.replace("data", "file")
    inside = ("--cache", "inside", "--offline")
    cli("get", site.url, "--include", "sub", *inside, exit=3)
    cli("get", file, *inside, exit=3)
    Path("wanted.txt").write_text(cli("wanted", "--cache", "inside").out)

    cli("bundle", "--for", "wanted.txt", "--out", "b.tar")
    cli("import", "b.tar", "--cache", "inside")

    assert cli.path("get", file, *inside).read_text() == "bytes"
    assert set(contents(cli.path("get", site.url, "--include", "sub", *inside))) == set(FILES) - {
        "a.txt"
    }


@pytest.mark.slow
def test_a_folder_comes_through_a_labs_server(cli, serve, site):
    host = site.url.split("/")[2]
    cli("mirror", "use", serve("--allow-host", host, "--cache", "lab").url)

    for student in ("ada", "bo"):
        assert contents(cli.path("get", site.url, "--cache", student)) == FILES

    assert set(FILES.values()) <= set(contents(Path("lab/blobs")).values())


@pytest.mark.slow
def test_a_folder_of_tables_is_loaded(data, site):
    import dsfetch

    write_all(data, {"tables/train.csv": "x,y\n1,2\n3,4\n"})

    assert len(dsfetch.load(site.url + "tables")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("modified", [LONG_AGO - 5, None])
def test_update_notices_a_change_at_the_same_size(cli, data, site, modified):
    first = cli.path("get", site.url)
    site.requests.clear()
    assert cli.path("get", site.url) == first and not site.requests
    assert cli.path("get", site.url, "--update") == first and not downloads(site)

    for text in ("new", "end"):  # with no date set, both are within a second or so
        (data / "a.txt").write_text(text)
        if modified:
            os.utime(data / "a.txt", (modified := modified - 5, modified))
        assert contents(cli.path("get", site.url, "--update")) == FILES | {"a.txt": text.encode()}

    assert downloads(site) == ["/data/a.txt"] * 2


def test_sums_files_give_the_pins(cli, data, site):
    below = {"b.txt": b"two", ".hidden": b"unlisted", "gone": b"", "MD5SUMS": b""}
    write_all(data, {"SHA256SUMS": sums("sha256", {"./a.txt": b"one"}) + "junk\n"})
    write_all(data, {"sub/MD5SUMS": sums("md5", below, "{} *{}\r\n"), "sub/.hidden": "unlisted"})
    site.replies["/data/sub/"] = (200, {}, page("MD5SUMS", "b.txt", "deep/"))

    done = cli("get", site.url)

    assert "does not have: sub/gone" in done.err and "line 2" in done.err
    assert "does not have: sub/gone" in cli("get", site.url).err
    assert contents(Path(done.out.strip())) == contents(data)
    assert {f["name"]: f["pinned_by"] for f in cli.json("info", site.url)["files"]} == {
        "SHA256SUMS": "sha256",
        "a.txt": "sha256",
        "sub/.hidden": "md5",
        "sub/MD5SUMS": "sha256",
        "sub/b.txt": "md5",
        "sub/deep/c.txt": "first_download",
    }


def test_a_file_that_fails_a_stale_sum_is_not_taken(cli, data, site):
    write_all(data, {"SHA256SUMS": sums("sha256", {"a.txt": b"old"})})

    error = cli("get", site.url, exit=4).err

    assert "a.txt" in error and "SHA256SUMS" in error
    assert "a.txt" not in contents(cli.path("get", site.url, "--exclude", "a.txt"))


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((403, {}, ""), "HTTP 403"),
        ((200, {}, "<html><title>Our lab</title></html>"), 'a web page titled "Our lab"'),
        ((302, {"Location": "/elsewhere/"}, ""), "redirects"),
    ],
)
def test_a_subfolder_with_no_list_must_be_left_out_by_name(cli, site, reply, words):
    site.replies["/data/sub/"] = reply

    for command in (["get"], ["add", "own"], ["bundle", "--out", "b.tar"]):
        error = cli(*command, site.url, exit=3).err
        assert words in error and "--exclude sub" in error
    assert not Path("dsfetch.toml").exists()

    assert contents(cli.path("get", site.url, "--exclude", "sub")) == {"a.txt": b"one"}
    assert all(path.startswith("/data/") for _, path, _ in site.requests)


def test_a_pattern_does_not_pass_over_a_subfolder_with_no_list(cli, site):
    site.replies["/data/sub/"] = (403, {}, "")

    for pattern in ("*.txt", "s*/b.txt", "sub/deep"):
        assert "--exclude sub" in cli("get", site.url, "--include", pattern, exit=3).err
    assert "--exclude sub" in cli("get", cli.json("info", site.url)["name"], exit=3).err

    for flags in (["a.txt"], ["*.txt", "--exclude", "sub"]):
        assert contents(cli.path("get", site.url, "--include", *flags)) == {"a.txt": b"one"}


@pytest.mark.slow
def test_a_folder_is_inspected(cli, data, site):
    write_all(data, {"tables/train.csv": "x,y\n1,2\n3,4\n"})

    for url in (site.url + "tables", site.url + "tables/"):
        assert "train.csv" in cli("inspect", url).out


@pytest.mark.slow
def test_a_wanted_folder_may_lack_its_slash(cli, site):
    inside, url = ("--cache", "inside"), site.url.removesuffix("/")
    cli("get", url, *inside, "--offline", exit=3)
    Path("wanted.txt").write_text(cli("wanted", *inside).out)

    cli("bundle", "--for", "wanted.txt", "--out", "b.tar")
    cli("import", "b.tar", *inside)

    assert contents(cli.path("get", url, *inside, "--offline")) == FILES
    assert url not in cli("wanted", *inside).out


def test_a_page_that_is_cut_on_its_way_is_not_for_the_wanted_list(cli, site):
    site.replies["/data/sub/"] = (200, {"Content-Length": 9999}, page("b.txt"))

    error = cli("get", site.url, "--retries", "0", exit=3).err

    assert "did not arrive whole" in error and "wanted" not in error


@pytest.mark.slow
@pytest.mark.parametrize("asked", ["", "sub"])
def test_a_page_that_trickles_for_ever_is_given_up(cli, site, asked):
    def trickle(request):
        if request.path == "/data/sub/" and request.command == "GET":
            with contextlib.suppress(OSError):
                request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n")
                request.wfile.write(page(end="").encode())
                while True:
                    request.wfile.write(b'<li><a href="x">x</a>')
                    time.sleep(0.02)
            request.wfile = io.BytesIO()

    site.reply = trickle

    assert "had no end after" in cli("get", site.url + asked, "--timeout", "0.4", exit=3).err


def given_up_after(gaps, size, length=None, timeout=120):
    """Seconds. Each gap ends with `size` bytes."""
    pace = Pace(length, timeout, 0)
    return next((now for now in itertools.accumulate(gaps) if pace.problem_after(size, now)), None)


def test_a_reply_is_given_up_once_its_pace_shows_that_it_cannot_end_in_time():
    for size, length in ((1, None), (4000, None), (50_000, 100_000_000)):
        assert given_up_after([1] * 1000, size, length) == 22
    assert given_up_after([1] * 1000, 50_000) == 601


def test_a_slow_reply_that_will_end_goes_on():
    assert not given_up_after([1] * 500, 6000)
    assert not given_up_after([1] * 500, 100, length=50_000)
    assert not given_up_after([1, 1, 110, 1, 1], 1000)
    assert not given_up_after([1] * 90, 6000, timeout=20)
    assert not given_up_after([1] * 5000, 600, timeout=1200)


@pytest.mark.slow
def test_offline_a_folder_with_no_last_slash_goes_on_the_wanted_list(cli, site):
    url = site.url.removesuffix("/")
    with pytest.raises(dsfetch.UnavailableError):
        dsfetch.get(url, offline=True)
    with pytest.raises(dsfetch.UsageError):
        dsfetch.get(site.url + "a.txt", offline=True)
    Path("want.txt").write_text(cli("wanted").out)

    cli("bundle", "--for", "want.txt", "--out", "in.tar", "--cache", "outside")
    cli("import", "in.tar")

    assert contents(dsfetch.get(url, offline=True)) == FILES and not cli("wanted").out


def test_a_folder_among_files_is_named_as_one(cli, site):
    error = cli("add", "own", site.url + "a.txt", site.url + "sub", exit=3).err

    assert "is a folder" in error and "login" not in error


@pytest.mark.parametrize(
    ("reply", "exit"),
    [((403, {}, ""), 3), ((200, {"Content-Type": "text/plain"}, InLfs(b"x").pointer.decode()), 4)],
)
def test_a_file_that_cannot_be_had_can_be_left_out(cli, site, reply, exit):
    site.replies["/data/sub/b.txt"] = reply

    assert "--exclude" in cli("get", site.url, exit=exit).err


def test_a_file_whose_url_ends_in_a_slash_is_a_file(cli, site):
    site.replies["/data/"] = (200, {"Content-Type": "text/csv", "ETag": '"1"'}, "x,y\n1,2\n")

    path = cli.path("get", site.url)

    assert path.read_text() == "x,y\n1,2\n" and cli.path("get", site.url, "--offline") == path
    cli("add", "own", site.url)
    cli("bundle", site.url, "--out", "b.tar")
    cli("rm", site.url)


@pytest.mark.parametrize(
    ("path", "reply", "exit", "words"),
    [
        ("", (200, {}, "<html><title>News</title></html>"), 2, 'is a web page titled "News"'),
        ("", (403, {}, ""), 2, "does not list"),
        ("", (404, {}, ""), 2, "does not exist"),
        ("", (302, {"Location": "/"}, ""), 2, "redirects to"),
        ("sub/", (200, {}, page("b.txt", end="<li><a hr")), 4, "cut short"),
        ("", (200, {}, page(end='<a href="../x">x</a> 01-May-2020 10:00 1\r\n')), 4, "leaves"),
    ],
)
def test_what_is_no_whole_list_is_named(cli, site, path, reply, exit, words):
    site.replies["/data/" + path] = reply

    assert words in cli("get", site.url, exit=exit).err


@pytest.mark.slow
@pytest.mark.parametrize(("most", "words"), [(10**6, "50 levels"), (20, "more than 20 files")])
def test_a_tree_with_no_end_is_refused(cli, site, monkeypatch, most, words):
    monkeypatch.setattr(listing, "MOST_FILES", most)
    site.reply = lambda request: (200, {}, page(f"{len(request.path)}/", "file"))

    assert words in cli("info", site.url, exit=4).err


@pytest.mark.parametrize("closed", ["/data/", "/data/a.txt"])
def test_what_is_behind_a_login_is_gated(cli, site, closed):
    def reply(request):
        is_refused = request.path.startswith(closed) and "Authorization" not in request.headers
        return (401, {}, "") if is_refused else None

    site.reply = reply
    assert "netrc" in cli("get", site.url, exit=3).err
    (Path.home() / ".netrc").write_text("machine 127.0.0.1 login ada password secret")

    assert contents(cli.path("get", site.url)) == FILES
    assert "--include-gated" in cli("bundle", site.url, "--out", "b.tar", exit=2).err


def test_a_login_in_a_url_is_for_files_only(cli, site):
    url = site.url.replace("//", "//ada:secret@")

    cli("get", url + "a.txt", "--dry-run")
    error = cli("get", url, exit=2).err

    assert "~/.netrc" in error and "secret" not in error


_NAMES = st.text(st.characters(exclude_characters="/\0", exclude_categories=["Cs"]), min_size=1)


@pytest.mark.slow
@settings(max_examples=40)
@given(st.sets(_NAMES.filter(lambda name: name.strip(".")), min_size=1), st.data())
def test_a_page_gives_all_its_names_or_is_cut_short(names, choice):
    whole, url = page(*names), "http://host.example/data/"
    assert {link.name for link in links_in(whole, url) if link.is_a_row} == names

    with pytest.raises(BadListingError):
        links_in(whole[: choice.draw(st.integers(0, whole.rindex("</ul>")))], url)
