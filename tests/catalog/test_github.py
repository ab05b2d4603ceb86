"""GitHub's spellings, and its mirrors for China."""

import csv
import shlex
from pathlib import Path

import pytest

from dsfetch.fetching.advice import ways_to_unpinned
from dsfetch.model import Entry, FileSpec
from dsfetch.session import Session
from support.files import noise, sha256, write
from support.proxy import GITHUB_MIRRORS as COMPANIES

DATA = noise(5_000)
RAW = "https://raw.githubusercontent.com/lab/code/main/d/a.bin"
SHORT = "https://github.com/lab/code/raw/main/d/a.bin"
RELEASE = "https://github.com/lab/code/releases/download/v1/a.bin"
GITHUB = ["github.com", "raw.githubusercontent.com"]
STRANGERS = ["ghfast.top", "cdn.gh-proxy.org", "wget.la"]
IMPATIENT = ("--retries", 0, "--timeout", 5)


def hosts_by_tier(url, **options):
    file = FileSpec("a.bin", {"sha256": sha256(DATA)}, urls=(url,))
    tiers = Session(options).mirrors.tiers(Entry("d", (file,)), file, fallback=True)
    return [[route.url.split("/")[2] for route in tier] for tier in tiers]


@pytest.mark.parametrize(
    ("listed", "asked"),
    [
        (RAW, SHORT),
        (SHORT, RAW.replace("/main/", "/refs/heads/main/")),
        (RAW, SHORT.replace("/raw/", "/blob/") + "?raw=true"),
    ],
)
def test_a_listed_file_answers_for_its_other_spellings(cli, register, listed, asked):
    register("own", {"a.bin": DATA}, each={"urls": [listed]})
    cli("import", write(Path("a.bin"), DATA))

    assert cli.path("get", asked, "--offline").read_bytes() == DATA


@pytest.mark.slow
def test_under_run_too_but_not_for_the_files_page(cli, run, register):
    register("own", {"a.bin": DATA}, each={"urls": [RAW]})
    cli("import", write(Path("a.bin"), DATA))
    code = "import sys, urllib.request as r; r.urlretrieve(sys.argv[1], 'got')"

    run(code, "--offline", arguments=[SHORT])

    assert Path("got").read_bytes() == DATA
    assert not Session({}).pins.at_url(SHORT.replace("/raw/", "/blob/"), offline=True)


def test_companies_come_first_only_in_china_and_strangers_come_last():
    origin = ["raw.githubusercontent.com"]

    assert hosts_by_tier(RAW) == [origin, COMPANIES, STRANGERS]
    assert hosts_by_tier(RAW, mirror="cn") == [COMPANIES, origin, STRANGERS]
    assert hosts_by_tier(RELEASE, mirror="cn") == [COMPANIES[:1], ["github.com"], STRANGERS]
    assert hosts_by_tier(RAW, mirror="wget.la")[:2] == [["wget.la"], origin]


@pytest.mark.parametrize("url", [RAW, SHORT, RAW.replace("/main/", "/refs/heads/main/")])
def test_jsdelivr_is_asked_in_its_own_form(cli, mirror, proxy, url):
    proxy(server := mirror({"a.bin": DATA}), blocked=GITHUB)

    assert cli.path("get", url, "--mirror", "jsdelivr").read_bytes() == DATA
    assert {one.path for one in server.requests} == {"/gh/lab/code@main/d/a.bin"}


@pytest.mark.parametrize("flags", [(), ("--mirror", "cn")])
@pytest.mark.parametrize("blocked", [GITHUB, GITHUB + COMPANIES])
def test_a_pinned_file_arrives_while_github_is_blocked(cli, mirror, proxy, flags, blocked):
    proxy(mirror({"a.bin": DATA}), blocked=blocked)

    assert cli.path("get", RELEASE, "--sha256", sha256(DATA), *flags).read_bytes() == DATA


@pytest.mark.parametrize("way", ["nothing", "region", "project"])
def test_a_file_with_no_pin_comes_from_no_mirror_that_she_has_not_named(cli, mirror, proxy, way):
    outside = proxy(mirror({"a.bin": DATA}), blocked=GITHUB)
    write(Path("dsfetch.toml"), 'prefer = ["daocloud"]' if way == "project" else "")

    cli("get", RAW, *IMPATIENT, *["--mirror", "cn"] * (way == "region"), exit=3)

    assert set(outside.hosts) <= set(GITHUB)


@pytest.mark.parametrize("way", ["flag", "variable", "settings"])
def test_it_comes_from_the_one_that_she_names(cli, mirror, proxy, way):
    outside = proxy(mirror({"a.bin": DATA}), blocked=GITHUB)
    if way == "settings":
        cli("mirror", "use", "cn", "daocloud")
    flags = ["--mirror", "cn", "--mirror", "daocloud"] * (way == "flag")
    env = {"DSFETCH_MIRROR": "cn,daocloud"} if way == "variable" else {}

    assert cli.path("get", RAW, *flags, env=env).read_bytes() == DATA
    assert set(outside.hosts) == {"files.m.daocloud.io"}


def test_the_region_tells_them_no_secret_and_does_not_name_them_to_workers():
    session = Session({"mirror": "cn"})

    assert hosts_by_tier(f"{RAW}?token=GHSAT0AAAA1b2c3d", mirror="cn") == [GITHUB[1:]]
    assert {"hf-mirror", "daocloud"} & {*session.portable_options(is_private=False)["mirror"]} == {
        "hf-mirror"
    }


def test_the_advice_gives_a_mirror_with_what_it_trusts_and_a_browser():
    by_mirror, by_hand = ways_to_unpinned(Session({"mirror": "cn"}), f"{RAW}?a=1&b=2")

    assert "--mirror daocloud\n" in by_mirror and "DaoCloud" in by_mirror and "code" in by_mirror
    assert shlex.split(by_hand)[-4:] == ["import", "FILE", "--url", f"{RAW}?a=1&b=2"]
    assert "--mirror jsdelivr\n" in ways_to_unpinned(Session({"mirror": "daocloud"}), RAW)[0]


@pytest.mark.parametrize(
    ("url", "offline"),
    [("https://lab.example/a", False), (f"{RAW}?api_key=s3cret", False), (RAW, True)],
)
def test_the_advice_gives_no_mirror_that_cannot_help_or_must_not_know(url, offline):
    [step] = ways_to_unpinned(Session({"offline": offline}), url)

    assert "--url" in step and "s3cret" not in step


@pytest.mark.parametrize("new", ["https://{a}.example/", "https://b.example/{b}/"])
def test_a_rewrite_with_a_misplaced_word_is_refused(cli, new):
    write(Path("dsfetch.toml"), f'[mirrors.m]\nrewrite."https://a.example/{{a}}/" = "{new}"')

    assert "{word}" in cli("mirror", "list", exit=2).err


def test_each_shipped_rule_is_in_the_facts(shared):
    with open(shared / "facts/reach/mirrors.tsv", encoding="utf-8") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE))
    rules = {(row["id"], row["from_prefix"], row["to_prefix"]): row["kind"] for row in rows}
    for mirror in (mirror for mirror in Session({}).mirrors.known if mirror.pinned_only):
        kinds = {rules[mirror.id, rule.origin, rule.base] for rule in mirror.rewrite}
        assert kinds == {"accelerator" if mirror.last_resort else "mirror"}
