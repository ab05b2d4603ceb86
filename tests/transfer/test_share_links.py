import threading
from urllib.parse import urlsplit

import pytest

import dsfetch
from dsfetch.transfer.share_links import by_hand
from dsfetch.transfer.urls import direct_link
from support.files import noise
from support.mirror import LOGIN_PAGE

SITE = "https://lab-my.sharepoint.com"
FILES = {"One": ("scans.bin", noise(5000, 1)), "Two": ("labels.xlsx", noise(5000, 2))}
BY_HAND = {
    "https://drive.google.com/drive/folders/1aB?usp=sharing": "a Google Drive folder",
    "https://drive.google.com/drive/u/1/folders/1aB/": "a Google Drive folder",
    f"{SITE}/:f:/g/personal/ann/Eab?e=1": "a SharePoint or OneDrive folder",
    "https://1drv.ms/f/s!Aab": "a SharePoint or OneDrive folder",
    "https://pan.baidu.com/s/1aB?pwd=k9k9": "a Baidu Netdisk link",
    "ftp://ann:k9k9@ftp.example/pub/a.gz": "an FTP address",
    "FTPS://ftp.example/pub/": "an FTP address",
    "sftp://ftp.example/a.gz": "an SFTP address",
}


@pytest.fixture
def sharepoint(web):
    """A link's redirect sets a cookie, and only that cookie opens the file."""

    def answer(handler):
        parts = urlsplit(handler.path)
        token = parts.path.rpartition("/")[2]
        if handler.headers["Host"] == "1drv.ms":
            target = f"https://onedrive.live.com/:u:/g/personal/A1/{token}?resid=A1!7"
            return handler.reply(301, headers={"Location": target})
        if parts.path.startswith("/:"):
            if "download=1" not in parts.query.split("&"):
                return handler.reply(200, LOGIN_PAGE, {"Content-Type": "text/html"})
            target = f"/personal/{token}/{FILES[token][0]}?ga=1"
            server.together.wait(10)
            cookie = f"FedAuth={token}; path=/; secure; HttpOnly"
            return handler.reply(302, headers={"Location": target, "Set-Cookie": cookie})
        token = parts.path.split("/")[2]
        is_open = handler.headers["Cookie"] == f"FedAuth={token}"
        return handler.reply(200, FILES[token][1]) if is_open else handler.reply(403)

    server = web({}, hook=answer)
    server.together = threading.Barrier(1)
    return server


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    "link",
    [
        f"{SITE}/:u:/g/personal/ann/One?e=7b8OG8",
        "https://lab.sharepoint.cn/:x:/s/Team/One?web=1&download=0#top",
        "https://1drv.ms/u/c/a1/One?e=x",
    ],
)
def test_a_microsoft_link_gives_its_file(cli, sharepoint, link):
    path = cli.path("get", link)
    assert (path.name, path.read_bytes()) == FILES["One"]


@pytest.mark.parametrize(
    "url",
    [
        "https://sharepoint.com.example/:u:/g/One",
        f"{SITE}/sites/a/b.zip",
        "https://drive.google.com/uc?id=1&next=/folders/",
        "https://d.pcs.baidu.com/file/1",
        "https://ftp.example/pub/a.gz",
    ],
)
def test_other_urls_are_left_alone(url):
    assert (direct_link(url), by_hand(url)) == (url, None)


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("link", BY_HAND)
def test_what_cannot_be_fetched_is_named_with_no_request(cli, web, link):
    server = web({})
    commands = [
        ("get", link),
        ("get", link, "--offline"),
        ("get", link, "--sha256", "0" * 64),
        ("add", "own", link),
        ("info", link),
        ("bundle", link, "--out", "b.tar"),
    ]
    said = [cli(*command, exit=3).err for command in commands]
    for call in (dsfetch.fetch, dsfetch.load):
        with pytest.raises(dsfetch.UnavailableError) as caught:
            call(link)
        said.append(str(caught.value))
    for text in said:
        assert BY_HAND[link] in text
        assert "dsfetch add NAME PATH" in text and "dsfetch import PATH" in text
        assert "same command" not in text and "k9k9" not in text
    assert not server.connections


def test_links_to_one_site_do_not_take_each_others_cookies(cli, sharepoint):
    sharepoint.together = threading.Barrier(2)
    cli("add", "s", f"{SITE}/:u:/g/personal/ann/One?e=1", f"{SITE}/:x:/s/Team/Two?e=2")
    folder = cli.path("get", "s", "--cache", "colleague")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == dict(FILES.values())
