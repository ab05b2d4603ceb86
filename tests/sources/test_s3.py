"""A prefix in a bucket is a dataset. A public one needs no keys."""

import hashlib
import http.server
import threading
from pathlib import Path

import pytest

from support.files import contents, noise
from support.programs import seaweedfs

FILES = {"a b%41?#.txt": b"one", "sub/数据+.txt": b"two", "empty": b""}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    import s3fs

    public = ("Read:open", "List:open", "List:half")
    with seaweedfs(tmp_path_factory.mktemp("s3") / "data", public) as variables:
        url = variables["AWS_ENDPOINT_URL"]
        store = s3fs.S3FileSystem(endpoint_url=url, key="tests", secret="only-on-loopback")
        for bucket in ("open", "half", "lab"):
            if bucket != "lab":
                store.mkdir(bucket)
            for name, data in (FILES | {"void/": b"", "../data2/other": b"no"}).items():
                key = f"data/{name}".replace("data/../", "")
                store.call_s3("put_object", Bucket=bucket, Key=key, Body=data)
        yield store, variables


@pytest.fixture
def store(server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", server[1]["AWS_ENDPOINT_URL"])
    return server[0]


@pytest.mark.system
def test_a_public_prefix_needs_no_keys_and_is_shared(cli, store):
    wrong = {"AWS_ACCESS_KEY_ID": "of", "AWS_SECRET_ACCESS_KEY": "another-store"}
    assert cli.path("get", "s3://open/data2/other").read_bytes() == b"no"

    cli("add", "own", "s3://open/data/", env=wrong)
    cli("bundle", "own", "--out", "b.tar")

    assert contents(cli.path("get", "own", "--cache", "colleague")) == FILES
    Path("dsfetch.toml").unlink()
    cli("import", "b.tar", "--cache", "far")
    assert contents(cli.path("get", "s3://open/data/", "--cache", "far", "--offline")) == FILES


@pytest.mark.system
@pytest.mark.parametrize("bucket", ["lab", "half"])
def test_what_needs_keys_is_gated(cli, store, server, bucket):
    url = f"s3://{bucket}/data/"
    assert "you have no AWS keys" in cli("get", url, exit=3).err

    assert contents(cli.path("get", url, env=server[1])) == FILES
    assert "--include-gated" in cli("bundle", url, "--out", "b.tar", exit=2).err
    Path("wanted.txt").write_text(url)
    asking = ("bundle", "--for", "wanted.txt", "--out", "b.tar", "--include-gated")
    assert "needs your keys" in cli(*asking, "--cache", "other", env=server[1], exit=3).err
    assert not Path("b.tar").exists()


@pytest.mark.system
def test_a_prefix_may_lack_its_slash(cli, store):
    url = "s3://open/data"

    assert contents(cli.path("get", url)) == contents(cli.path("get", url, "--offline")) == FILES
    assert len(cli.json("info", url)["files"]) == len(FILES)
    cli("add", "own", url)
    assert contents(cli.path("get", "own")) == FILES


@pytest.mark.system
def test_a_pinned_prefix_comes_by_the_wanted_list(cli, store):
    cli("add", "own", "s3://open/data/", "--cache", "author")
    cli("get", "own", "--offline", exit=3)
    Path("wanted.txt").write_text(cli("wanted").out)
    Path("dsfetch.toml").rename("aside")

    cli("bundle", "--for", "wanted.txt", "--out", "b.tar", "--cache", "outside")
    Path("aside").rename("dsfetch.toml")
    cli("import", "b.tar")

    assert contents(cli.path("get", "own", "--offline")) == FILES


@pytest.mark.system
def test_update_notices_a_change_and_an_upload_in_parts_is_right(cli, store):
    big = noise(11 << 20)
    with store.open("open/new/big", "wb", block_size=5 << 20) as out:
        out.write(big)
    assert "-" in store.info("open/new/big")["ETag"]

    for data in (b"old", b"new"):
        store.pipe_file("open/new/small", data)
        folder = cli.path("get", "s3://open/new/", "--update")
        assert contents(folder) == {"big": big, "small": data}


@pytest.mark.system
def test_max_size_drops_an_object_only_while_the_bucket_has_it(cli, cache, store):
    old, no_room = noise(1_100_000), {"DSFETCH_MAX_SIZE": "20k"}
    store.pipe_file("open/capped/x.bin", old)
    cli("get", "s3://open/capped/")

    for data, stays in ((noise(1_100_000, 1), True), (old, False)):
        store.pipe_file("open/capped/x.bin", data)
        cli("gc", env=no_room)
        assert any(cache.glob("blobs/*/*")) == stays


@pytest.mark.system
def test_all_pages_are_read(cli, store):
    store.pipe({f"open/many/{number}": b"" for number in range(1005)})

    assert len(cli.json("info", "s3://open/many/")["files"]) == 1005


class _OneObject(http.server.BaseHTTPRequestHandler):
    """For what SeaweedFS does not do."""

    def do_HEAD(self):
        body, headers = self.server.body, {"ETag": f'"{self.server.etag}"', **self.server.headers}
        if "list-type" in self.path:
            item = f"<Key>data/f</Key><Size>{len(body)}</Size><ETag>{self.server.etag}</ETag>"
            body = f"<ListBucketResult>{self.server.more}<Contents>{item}</Contents>"
            body = f"{body}</ListBucketResult>".encode()
        self.send_response(200)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command == "GET"))

    def do_GET(self):
        self.do_HEAD()

    def log_message(self, *_):
        pass


@pytest.fixture
def stand_in(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _OneObject) as server:
        server.body, server.etag = b"right", hashlib.md5(b"right").hexdigest()
        server.headers, server.more = {}, "<IsTruncated>false</IsTruncated>"
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.slow
@pytest.mark.processes
def test_an_etag_is_checked_only_where_it_is_an_md5(cli, stand_in):
    stand_in.body = b"other"
    assert "ETag" in cli("get", "s3://open/data/", exit=4).err

    stand_in.headers = {"x-amz-server-side-encryption": "aws:kms"}
    assert contents(cli.path("get", "s3://open/data/")) == {"f": b"other"}


@pytest.mark.slow
@pytest.mark.processes
@pytest.mark.parametrize(("token", "words"), [("", "cut short"), ("same", "without end")])
def test_a_listing_with_no_last_page_is_refused(cli, stand_in, token, words):
    stand_in.more = "<IsTruncated>true</IsTruncated>"
    stand_in.more += f"<NextContinuationToken>{token}</NextContinuationToken>"

    assert words in cli("info", "s3://open/data/", exit=4).err
