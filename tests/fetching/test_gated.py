"""Datasets behind a login."""

import json
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from support.files import contents, files_in, noise, write, zip_bytes
from support.published import pose_as

MEMBERS = {"gtFine/a.png": noise(90_000), "leftImg8bit/a.png": noise(90_000, 1)}
PACKAGES = {
    f"{top}_trainvaltest.zip": zip_bytes({f"{top}/a.png": MEMBERS[f"{top}/a.png"], "README": top})
    for top in ("gtFine", "leftImg8bit")
}
IDS = {"gtFine_trainvaltest.zip": "1", "leftImg8bit_trainvaltest.zip": "3"}
LOGIN = {"CITYSCAPES_USERNAME": "ada", "CITYSCAPES_PASSWORD": "s3cret &é"}


@pytest.fixture
def site(mirror, proxy):
    """The Cityscapes site, as its official downloader finds it."""

    def answer(handler):
        cookies = handler.headers.get("Cookie", "")
        if handler.path == "/login" and handler.command == "GET":
            return handler.reply(200, b"<html>form</html>", {"Set-Cookie": "visit=1"})
        if handler.path == "/login":
            form = parse_qs(handler.rfile.read(int(handler.headers["Content-Length"])).decode())
            right = {"username": ["ada"], "password": ["s3cret &é"], "submit": ["Login"]}
            if form != right or "visit=1" not in cookies:
                return handler.reply(200, b"<html>wrong</html>")
            return handler.reply(302, b"", {"Location": "/downloads", "Set-Cookie": "session=in"})
        if "session=in" not in cookies:
            return handler.reply(302, b"", {"Location": "/login"})
        if handler.path == "/downloads/?list":
            listing = [{"name": name, "packageID": IDS[name]} for name in server.files]
            return handler.reply(200, json.dumps(listing).encode())
        wanted = handler.path.removeprefix("/file-handling/?packageID=")
        handler.path = next(f"/{name}" for name in IDS if IDS[name] == wanted)
        return False

    pose_as("cityscapes", PACKAGES)
    proxy(server := mirror(PACKAGES, hook=answer, cut_after=50_000))
    return server


@pytest.mark.parametrize("flags", [[], ["--http2"]])
@pytest.mark.parametrize("source", ["environment", "netrc"])
def test_cityscapes_signs_in_once_and_resumes(cli, site, cache, source, flags):
    if source == "netrc":
        write(
            Path.home() / ".netrc",
            'machine www.cityscapes-dataset.com login ada password "s3cret &é"',
        )

    done = cli("get", "cityscapes", "-v", *flags, env=LOGIN if source == "environment" else {})

    assert contents(done.out.strip()) == MEMBERS | {"README": b"gtFine"}
    assert [seen.method for seen in site.requests].count("POST") == 1
    assert "s3cret" not in done.err and not any(
        b"s3cret" in p.read_bytes() for p in files_in(cache)
    )


def test_a_wrong_password_is_tried_once_and_named(cli, site):
    said = cli("get", "cityscapes", env=LOGIN | {"CITYSCAPES_PASSWORD": "no"}, exit=3).err

    assert "wrong user name or password" in said
    assert [seen.method for seen in site.requests] == ["GET", "POST"]


def test_a_package_that_the_account_lacks_is_named(cli, site):
    del site.files["gtFine_trainvaltest.zip"]

    assert "may not download" in cli("get", "cityscapes", env=LOGIN, exit=3).err


@pytest.mark.parametrize(
    ("name", "page", "file"),
    [
        ("cityscapes", "https://www.cityscapes-dataset.com/", "gtFine_trainvaltest.zip"),
        ("imagenet-2012", "https://image-net.org/", "ILSVRC2012_img_val.tar"),
    ],
)
def test_with_no_login_get_gives_the_manual_steps(cli, name, page, file):
    said = cli("get", name, env={"GUARD_NO_SOCKETS": 1}, exit=3).err

    assert page in said and file in said and "dsfetch import" in said
