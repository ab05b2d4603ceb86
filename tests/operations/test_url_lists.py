import hashlib
import shlex
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsfetch.fetching.url_names import ToName, names_for
from dsfetch.model import FileSpec, inner_path
from dsfetch.sources.listing import check_names
from support.files import noise, write, zip_bytes
from support.mirror import LOGIN_PAGE

FILES = {f"pub/sub-{n}/data.nii": noise(500, n) for n in range(6)}
PINNED = {name.removeprefix("pub/"): data for name, data in FILES.items()}


def listed(*lines):
    return write(Path("urls.txt"), "".join(f"{line}\n" for line in lines))


def urls_at(server, names=FILES):
    return [server.url + name for name in names]


def files_of(cli, name="s", *flags):
    folder = cli.path("get", name, *flags)
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def flags_in(error):
    return shlex.split(error.rpartition(", add: ")[2])


@pytest.mark.slow
@pytest.mark.parametrize("is_typed", [False, True])
def test_urls_keep_their_folders_for_a_colleague_and_in_a_bundle(cli, mirror, is_typed):
    together = threading.Barrier(2)  # one at a time, the first would wait in vain
    server = mirror(FILES, hook=lambda _: len(server.requests) < 3 and together.wait(10) and None)
    urls = urls_at(server)
    cli("add", "s", *urls if is_typed else ("--from", listed("# scans", *urls, urls[0])))
    assert len(server.requests) == len(FILES)
    assert files_of(cli, "s", "--cache", "colleague") == PINNED
    cli("bundle", "s", "--out", "s.tar")
    Path("dsfetch.toml").unlink()
    cli("import", "s.tar", "--cache", "far")
    assert files_of(cli, "s", "--cache", "far", "--offline") == PINNED


@pytest.mark.slow
def test_archives_that_are_later_left_packed_keep_their_paths(cli, mirror):
    zips = {f"{name}/d.zip": zip_bytes({"x": name.encode()}) for name in "ab"}
    path = listed(*urls_at(mirror(zips), zips))
    cli("add", "s", "--from", path)
    assert files_of(cli) == {"a/x": b"a", "b/x": b"b"}

    cli("add", "s", "--from", path, "--no-unpack")

    assert files_of(cli) == zips


@pytest.mark.slow
def test_get_takes_each_name_and_url_by_itself(cli, mirror):
    first, second, *_ = urls_at(mirror(FILES))
    cli("get", "iris", first, second, "--offline", exit=3)
    assert all(word in cli("wanted").out for word in ("iris", first, second))

    paths = cli("get", first, second).out.splitlines()

    assert [Path(path).read_bytes() for path in paths] == list(FILES.values())[:2]
    assert "--size" in cli("get", first, second, "--size", "500", exit=2).err


@pytest.mark.parametrize(
    ("urls", "names"),
    [
        ("a/p/cats/1.jpg a/p/dogs/2.jpg", "cats/1.jpg dogs/2.jpg"),
        ("a/p/x.csv b/q/y.csv", "x.csv y.csv"),
        ("a/p/x.csv b:81/q/x.csv b:81/q/y.csv", "a/x.csv b_81/x.csv b_81/y.csv"),
        ("a/x.tar.gz?v=1 a/x.tar.gz?v=2 a/y?v=1", "x_v=1.tar.gz x_v=2.tar.gz y"),
        ("a/x.csv A/x.csv#top a/X.csv", "x.csv x.csv X.csv"),
        ("a/z/.zarray a/z/%2e%2e/a%2Fb%3A.c a/z/0/../1.0", ".zarray _/a_b_.c 1.0"),
    ],
)
def test_names(urls, names):
    files = [ToName(f"https://{url}") for url in urls.split()]
    assert names_for(files, {}, may_flatten=False) == names.split()
    assert names_for(files[::-1], {}, may_flatten=False) == names.split()[::-1]


def test_typed_urls_get_no_folder_that_they_do_not_need():
    files = [ToName("http://a/p/x.csv", sha256="1"), ToName("http://a/q/y.csv", sha256="2")]
    mirror = ToName("http://b/x.csv", sha256="1")
    assert names_for([*files, mirror], {}, may_flatten=True) == ["x.csv", "y.csv", "x.csv"]
    twin = ToName("http://a/q/x.csv", sha256="1")
    assert names_for([files[0], twin], {}, may_flatten=True) == ["p/x.csv", "q/x.csv"]


PARTS = st.lists(
    st.sampled_from(["a", "A", "b.c", "b_v.c", "%2e%2e", "c%3A"]), min_size=1, max_size=3
)
URLS = st.builds(
    lambda host, parts, query: f"http://{host}/{'/'.join(parts)}{query}",
    st.sampled_from("ah"),
    PARTS,
    st.sampled_from(["", "?v", "?v=2"]),
)


@pytest.mark.slow
@given(st.lists(URLS, unique=True, min_size=1, max_size=8), st.booleans())
def test_any_urls_get_safe_names_of_their_own(urls, may_flatten):
    names = names_for(list(map(ToName, urls)), {}, may_flatten=may_flatten)
    check_names([FileSpec(name, {}) for name in names])
    assert all(inner_path(name) == name for name in names)


def test_a_list_that_grows_keeps_its_names_and_fetches_only_what_is_new(cli, mirror):
    more = {"pub/sub-9/data.nii": b"nine", "docs/about.txt": b"about"}
    server = mirror(FILES | more)
    cli("add", "s", "--from", listed(*urls_at(server)))
    cli("add", "s", "--from", listed(*urls_at(server, more | FILES)))
    assert len(server.requests) == len(FILES) + 2
    assert files_of(cli) == PINNED | {"sub-9/data.nii": b"nine", "docs/about.txt": b"about"}


def test_dead_urls_are_listed_and_only_they_are_fetched_again(cli, mirror):
    server = mirror(FILES)
    server.files["pub/sub-4/data.nii"] = LOGIN_PAGE
    del server.files["pub/sub-1/data.nii"]
    command = ("add", "s", "--from", listed(*urls_at(server)))
    error = cli(*command, exit=3).err
    assert f"line 2: {server.url}pub/sub-1/data.nii: HTTP 404" in error
    assert "line 5: " in error and "a web page" in error and "same command" not in error
    assert flags_in(error) == ["--exclude", "sub-1/data.nii", "--exclude", "sub-4/data.nii"]
    assert not Path("dsfetch.toml").exists()
    server.files, server.requests = dict(FILES), []
    cli(*command)
    assert sorted(seen.path for seen in server.requests) == [f"/pub/sub-{n}/data.nii" for n in "14"]
    assert files_of(cli) == PINNED


@pytest.mark.slow
def test_the_printed_flag_pins_the_rest_of_a_long_list(cli, mirror, cache):
    server = mirror({"pub/a/kept.bin": b"kept"})
    dead = [f"{server.url}pub/b/{n}.bin?token=k9k9" for n in range(150)]
    command = ("add", "s", "--from", listed(*dead[:70], f"{server.url}pub/a/kept.bin", *dead[70:]))
    error = cli(*command, exit=3).err
    report = Path(error.partition("All are in ")[2].splitlines()[0]).read_text()
    assert report.count("HTTP 404") == 150 and "k9k9" not in report + error
    assert flags_in(error) == ["--exclude", "line:1-70,72-151"]
    server.requests.clear()
    cli(*command, *flags_in(error))
    assert files_of(cli) == {"a/kept.bin": b"kept"} and not server.requests
    cli("rm", "s")
    assert not [path for path in (cache / "blobs").rglob("*") if path.is_file()]


@pytest.mark.slow
def test_a_dead_host_and_a_broken_url_are_not_waited_for(cli, mirror, fast_clock):
    server = mirror(FILES, hook=lambda handler: "broken" in handler.path and handler.reply(500))
    gone = mirror(refuse=True)
    broken = [f"{server.url}pub/broken{n}.nii" for n in range(30)]
    mixed = [url for n, live in enumerate(urls_at(server)) for url in (live, f"{gone.url}{n}.nii")]
    urls = listed(*broken, *mixed)
    error = cli("add", "s", "--from", urls, exit=3).err
    assert error.count("HTTP 500") >= 30 and f"line 32: {gone.url}0.nii: connection" in error
    assert flags_in(error) == ["--exclude", "line:1-30,32,34,36,38,40,42"]


@pytest.mark.parametrize("command", [("add", "s", "--from"), ("bundle", "--out", "b.tar", "--for")])
def test_a_url_that_was_cut_at_a_space_says_so(cli, mirror, command):
    url = mirror({}).url
    urls = listed(f"{url}My Data/a.nii", f"{url}scan 2", f"{url}gone.nii")

    lines = [line for line in cli(*command, urls, exit=3).err.splitlines() if url in line]

    assert ["as %20" in line for line in lines] == [True, True, False]


@pytest.mark.slow
def test_a_host_that_goes_away_for_a_while_is_waited_for(cli, mirror, fast_clock):
    def fail_later(handler):
        if len(server.requests) == 3:
            threading.Thread(target=server.go_out, args=("503", 12), daemon=True).start()

    files = {f"{n}.bin": noise(100, n) for n in range(40)}
    server = mirror(files, hook=fail_later)
    cli("add", "s", "--from", listed(*urls_at(server, files)))
    assert files_of(cli) == files


@pytest.mark.slow
def test_a_kill_loses_nothing_that_has_arrived(cli, mirror):
    from support.programs import wait_until

    go_on = threading.Event()
    server = mirror(FILES, hook=lambda handler: "-5" in handler.path and go_on.wait(60) and None)
    process = cli.start(*(command := ("add", "s", "--from", listed(*urls_at(server)))))
    state = Path(".dsfetch-project")
    wait_until(lambda: any(one.read_text().count("\n") == 5 for one in state.glob("arrived-*")))
    process.kill()
    process.wait()
    go_on.set()
    server.requests.clear()
    cli(*command)
    assert [seen.path for seen in server.requests] == ["/pub/sub-5/data.nii"]


def test_a_list_reads_no_local_file_and_names_what_needs_a_person(cli, web, tmp_path):
    server, secret = web({}), write(tmp_path / "secret.txt", "private")
    lines = [
        secret.as_uri(),
        "s3://bucket/key.txt",
        "ftp://a.example/b",
        "https://pan.baidu.com/s/1",
    ]
    sha256 = hashlib.sha256(b"private").hexdigest()
    urls = listed(*lines, f"https://a.example/x.txt {secret.as_uri()} {sha256}")
    error = cli("add", "s", "--from", urls, exit=3).err
    assert error.count("only for http and https") == 3 and "dsfetch add NAME PATH" in error
    bundle = cli("bundle", "--for", urls, "--out", "b.tar", exit=3).err
    for text in (error, bundle):
        assert "an FTP address" in text and "a Baidu Netdisk link" in text
        assert "same command" not in text
    assert not server.connections


def test_a_wanted_list_gives_hashes_names_and_datasets(cli, mirror, publish):
    publish("digits", {"a.bin": b"a", "b.bin": b"b"})
    server = mirror({"x.bin": b"x", "y.bin": b"y"})
    md5 = hashlib.md5(b"x").hexdigest()
    lines = ["digits b.bin", f"{server.url}x.bin md5:{md5} 1 own/named.bin"]
    wrong = listed(*lines, f"{server.url}y.bin sha256:{'0' * 64}")
    assert "line 3: " in cli("add", "s", "--from", wrong, exit=4).err
    cli("add", "s", "--from", listed(*lines))
    assert files_of(cli) == {"digits/b.bin": b"b", "own/named.bin": b"x"}
