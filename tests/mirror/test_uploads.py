"""Uploads to an object store."""

import hashlib

import pytest

from dsfetch.mirror.destination import part_size
from support.files import noise
from support.mirror import Handler
from support.proxy import tls_for

DATA = noise(4_000_000)
FILES = {"data.bin": DATA}


@pytest.mark.slow
def test_sync_works_with_a_store_that_refuses_checksum_trailers(
    cli, mirror, publish, ca, monkeypatch
):
    def put(handler):
        if "aws-chunked" in handler.headers.get("Content-Encoding", ""):
            handler.close_connection = True
            return handler.reply(400, b"<Error><Code>NotImplemented</Code></Error>")
        stored[handler.path] = handler.rfile.read(int(handler.headers["Content-Length"]))
        return handler.reply(
            200, b"", {"ETag": f'"{hashlib.md5(stored[handler.path]).hexdigest()}"'}
        )

    stored, empty = {}, b"<ListBucketResult><KeyCount>0</KeyCount></ListBucketResult>"
    monkeypatch.setattr(Handler, "do_PUT", put, raising=False)
    monkeypatch.setattr(Handler, "do_HEAD", lambda handler: handler.reply(404))
    store = mirror(hook=lambda handler: handler.reply(200, empty), tls=tls_for(ca, "127.0.0.1"))
    publish("own", FILES)
    keys = dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "only-on-loopback")

    cli(
        "mirror",
        "sync",
        "s3://lab/m",
        "own",
        env=keys | {"AWS_ENDPOINT_URL": store.url, "AWS_CA_BUNDLE": ca.path},
    )

    assert stored["/lab/m/own/data.bin"] == DATA


@pytest.mark.parametrize("size", [0, 156 << 30, 157 << 30, 5 << 40])
def test_an_upload_has_at_most_ten_thousand_parts(size):
    assert 5 << 20 <= part_size(size) <= 5 << 30 and size <= 10_000 * part_size(size)
