import re
import shlex
import subprocess
import sys
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import urljoin

import pytest
import requests

import dsfetch
from support.browser import CONTROL, ENTER, chromium
from support.files import contents, write
from support.hubs import Repo
from support.programs import wait_until

FILES = {"a.bin": b"a" * 1500, "more/b.bin": b"b"}
HOSTILE = "<img src=x onerror=alert(1)><script>document.title='run'</script>"
ODD_NAMES = ["a b#c?d%41&e+f.txt", "数据/猫.bin", "it's $(touch run) `touch run`.bin", "-o", "<b>x"]
ODD_FILES = {name: name.encode() for name in ODD_NAMES}


class Page(HTMLParser):
    def __init__(self, url, **keywords):
        super().__init__()
        self.reply = requests.get(url, headers={"Accept": "text/html"}, **keywords)
        self.text, self.links, self.commands, self.tags = "", {}, [], set()
        self._tag, self._attributes = "", {}
        self.feed(self.reply.text)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self._tag, self._attributes = tag, dict(attributes)
        self.tags.add(tag)

    def handle_endtag(self, tag):
        self._tag = ""

    def handle_data(self, data):
        if self._tag == "a":
            self.links[data.strip()] = urljoin(self.reply.url, self._attributes["href"])
        if self._tag == "pre":
            self.commands.append(data)
        if self._tag not in ("style", "script"):
            self.text += f" {data}"

    def follow(self, text):
        return Page(self.links[text])

    def command(self, start):
        [found] = [command for command in self.commands if command.startswith(start)]
        return found


@pytest.fixture
def add(cli, tmp_path):
    def pin(name, files, *flags):
        for path, data in files.items():
            write(tmp_path / "sources" / name / path, data)
        cli("add", name, tmp_path / "sources" / name, *flags)

    return pin


def test_the_front_page_is_short_and_starts_with_the_labs_own_and_cached_data(serve, add):
    add("chars@w1", FILES)
    add("chars@w2", FILES | {"c.bin": b"c" * 1000})
    dsfetch.get("fashion-mini")
    server = serve()

    front = Page(server.url)

    assert front.commands == [server.line.strip()]
    assert list(front.links)[1:-1] == ["chars", "fashion-mini"]
    assert "chars w2 2 versions 2.5 kB" in front.text
    everything = front.follow(list(front.links)[-1])
    assert "Page 1 of" in everything.text and "Page 2 of" in everything.follow("Next").text


def test_search_finds_the_wider_registry_and_ignores_case_dashes_and_order(serve):
    url = serve().url
    wider = next(row["name"] for row in dsfetch.datasets() if row["wider"] and not row["gated"])

    assert list(Page(url + "?q=CIFAR_10").links)[1] == "cifar10"
    assert "svhn" in Page(url + "?q=house+DIGITS").links
    assert Page(url, params={"q": wider}).follow(wider).command("dsfetch get").split()[2] == wider
    assert "0 datasets" in Page(url + "?q=qqqq").text


@pytest.mark.slow
def test_a_hubs_repository_is_shown_and_got_by_its_address(serve, hubs, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    hubs.hf["datasets/acme/digits"] = Repo(FILES)
    dsfetch.get(address := "hf://datasets/acme/digits")
    url = serve().url

    page = Page(url + "?q=acme/digits").follow(address)

    assert address in Page(url).links and page.command("dsfetch get") == f"dsfetch get {address}"
    assert requests.get(page.links["a.bin"]).content == FILES["a.bin"]


@pytest.mark.slow
def test_a_datasets_page_has_its_facts_and_offers_load_only_where_that_works(serve, add):
    add("blobs", FILES)
    add("scores", {"scores.csv": b"a,b\n1,2\n"})
    url = serve().url

    mnist, facts = Page(url + "mnist"), dsfetch.info("mnist")

    assert all(facts[key] in mnist.text for key in ("description", "licence", "citation"))
    assert facts["files"][0]["sha256"] in mnist.text and "9.9 MB" in mnist.text
    assert facts["homepage"] in mnist.links and 'load("mnist")' in mnist.command("import")
    assert 'get("blobs")' in Page(url + "blobs/").command("import")
    exec(Page(url + "scores/").command("import"), result := {})
    assert len(result["data"]) == 1
    letters = Page(url + "emnist/").follow("letters")
    assert letters.command("dsfetch get") == "dsfetch get emnist:letters"


def test_each_version_links_to_its_own_files_whatever_their_names(serve, add):
    add("chars@w1", ODD_FILES)
    add("chars@w2", dict.fromkeys(ODD_NAMES, b"new"))
    newest = Page(serve().url + "chars/")

    old = newest.follow("w1")

    assert newest.command("dsfetch get") == "dsfetch get chars"
    assert old.command("dsfetch get") == "dsfetch get chars@w1"
    assert "current version is w2" in old.text
    links = old.links | {"数据/猫.bin": old.follow("数据/").links["猫.bin"]}
    assert {name: requests.get(links[name]).content for name in ODD_NAMES} == ODD_FILES
    assert requests.get(newest.links["-o"]).content == b"new"


@pytest.mark.slow
def test_many_files_come_in_folders_and_pages_and_can_be_filtered(serve, register):
    register("many", {f"{'ab'[n % 2]}/{n:04}.JPG": b"%d" % n for n in range(600)} | {"ab": b""})
    top = Page(url := serve().url + "many/")

    assert "a/ 300 files" in top.text and not re.search(r"\d\.JPG", top.text)
    assert "0100.JPG" in top.follow("a/").follow("Next").links
    assert "Files 1 of 601" in Page(url + "?q=b/+0013").text
    found = Page(url + "b/?q=001+jpg").links
    assert [name[:4] for name in found if "JPG" in name] == [
        f"{n:04}" for n in (1, *range(11, 20, 2))
    ]
    for number in ("0", "-1", "x", "²", "9" * 5000):
        assert Page(f"{url}a/?page={number}").reply.ok


def test_pages_hide_what_is_gated_secret_or_local(serve, add, register, cache, tmp_path):
    add("patients", FILES | {"own.bin": b"p"}, "--gated")
    add("open", {"open.bin": b"open"})
    register("linked", {"x": b"x"}, homepage="https://me:hunter2@example.org/", notes=str(tmp_path))
    register("scripted", {"x": b"x"}, homepage="javascript:alert(1)", description=HOSTILE)
    url, login = serve("--token", "s3cret").url, {"auth": ("", "s3cret")}

    paths = ("", "?page=1", "?q=pat", "?q=cityscape", "open/", "linked/", "scripted/", "patient")
    for page in (Page(url + path, **login) for path in paths):
        for hidden in ("patients", "cityscapes/", "s3cret", "hunter2", "javascript:", "<img"):
            assert hidden not in page.reply.text
        assert str(tmp_path) not in page.reply.text and str(cache) not in page.reply.text
        assert "unsafe" not in page.reply.headers["Content-Security-Policy"]
    for path in ("patients/", "patients/?format=links", "patients", "cityscapes/"):
        assert Page(url + path, **login).reply.status_code == 404
    assert Page(url + "open/").reply.status_code == 401
    assert "guest:TOKEN@" in Page(url, **login).commands[0]


def test_a_browser_gets_a_helpful_404_and_a_program_a_plain_one(serve):
    url = serve().url

    for path in (
        "mnis",
        "mnis/",
        "mnist/no/such/file",
        "mnist@9/",
        "mnist/no/",
        "mnist/?variant=x",
    ):
        page = Page(url + path)
        assert page.reply.status_code == 404, path
        assert (page.links["the front page"], page.links["mnist"]) == (url, url + "mnist/")
    assert "<" not in requests.get(url + "mnist/none").text


@pytest.mark.slow
def test_an_offline_server_lists_and_links_only_what_it_has(serve):
    dsfetch.get("fashion-mini")
    url = serve("--offline").url

    assert list(Page(url + "?page=1").links)[1:] == ["fashion-mini"]
    assert not [link for link in Page(url + "mnist/").links if link.endswith(".gz")]


@pytest.mark.slow
def test_a_dataset_with_a_built_in_name_gets_commands_that_give_the_labs_files(
    serve, cli, register, mirror, tmp_path
):
    register("mnist", FILES, mirror(FILES))
    page = Page(serve().url + "mnist/")
    student = {"DSFETCH_REGISTRY": "", "DSFETCH_HOME": tmp_path / "cache", "HOME": tmp_path}

    for command in ("dsfetch mirror", "dsfetch add", "dsfetch get"):
        result = cli(*shlex.split(page.command(command))[1:], env=student)

    assert contents(Path(result.out.strip())) == FILES


@pytest.mark.slow
def test_pages_follow_changes(serve, add):
    add("chars@w1", FILES)
    url = serve().url
    assert "c.bin" not in Page(url + "chars/").links

    add("chars@w2", FILES | {"c.bin": b"c"})

    wait_until(lambda: "c.bin" in Page(url + "chars/").links, 20)
    assert "chars w2" in Page(url).text


@pytest.mark.system
def test_the_commands_work_in_a_shell_and_names_stay_text(serve, add, tmp_path):
    name = ODD_NAMES[2]
    # wget decodes a file's name twice.
    files = {path.replace("%41", "%"): data for path, data in ODD_FILES.items()}
    add("chars@w1", files)
    add("chars@w2", FILES)
    add("one", {name: b"one"})
    url, login = serve("--token", "s3cret").url, {"auth": ("", "s3cret")}
    many, one = Page(url + "chars@w1/", **login), Page(url + "one/", **login)

    def shell(command, folder):
        (tmp_path / folder).mkdir()
        script = ["sh", "-ec", command.replace("TOKEN", "s3cret")]
        subprocess.run(script, cwd=folder, check=True)
        return Path(folder)

    assert contents(shell(many.command("wget"), "all") / "chars@w1") == files
    assert contents(shell(one.command("wget"), "wget")) == {name: b"one"}
    assert contents(shell(one.command("curl"), "curl")) == {name: b"one"}


@pytest.mark.system
def test_in_a_browser_a_student_searches_copies_and_downloads(serve, add, register, tmp_path):
    add("chars@w1", ODD_FILES | {"long" * 50: b"long"})
    add("chars@w2", FILES)
    register("hostile", FILES, description=HOSTILE, licence=HOSTILE, citation="word" * 100)
    url = serve().url.replace("127.0.0.1", "lab.test")
    fits = "document.documentElement.scrollWidth <= document.documentElement.clientWidth"

    with chromium(tmp_path / "downloads") as browser:
        browser.resize(360)
        for path in ("", "hostile/", "?q=" + HOSTILE, "?page=1", "emnist/", "chars@w1/"):
            browser.open(url + path)
            assert browser.value(fits) and browser.value("document.images.length") == 0, path
            assert browser.value("document.title").endswith("dsfetch mirror")
        browser.open(url + "hostile/")
        assert HOSTILE in browser.value("document.body.innerText")

        browser.type("[role=search] input", "CHAR" + ENTER)
        wait_until(lambda: browser.value("location.search") == "?q=CHAR")
        browser.click("chars", using="link text")
        browser.click("w1", using="partial link text")
        assert not browser.value("isSecureContext")
        browser.type(".command button", ENTER)
        browser.type("[role=search] input", CONTROL + "v")
        assert browser.value("document.forms[0].q.value") == f"dsfetch mirror use {url}"

        browser.click("a b#c", using="partial link text")
        [saved] = wait_until(lambda: list(tmp_path.glob("downloads/*.txt")), 20)
        assert saved.name == ODD_NAMES[0].replace("?", "_")  # Windows forbids that mark
        wait_until(lambda: saved.read_bytes() == ODD_FILES[ODD_NAMES[0]], 20)
        assert not [line for line in browser.console() if "Content Security Policy" in line]
        asked = [one for one in browser.requested() if not one.startswith(("data:", "chrome"))]
        assert asked and all(one.startswith(url) for one in asked), asked


@pytest.mark.slow
def test_the_wheel_has_the_templates(tmp_path):
    root = Path(__file__).parents[2]
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=root, check=True, capture_output=True)

    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        packed = set(wheel.namelist())

    templates = list(root.glob("dsfetch/server/pages/templates/*"))
    assert templates and all(path.relative_to(root).as_posix() in packed for path in templates)
