"""The text of a wanted list, and the files that a client of the Hub is taken to want."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsfetch.digest import Pin
from dsfetch.errors import UsageError
from dsfetch.fetching.wanted_lines import Line, parse_line, parse_list
from dsfetch.model import FileSpec, inner_path
from dsfetch.sources import hf_clients

HEX, URL = "ab" * 32, "https://lab.example/a.bin"
TEXT = f"""# 数据, for the officer

mnist
emnist@v1:letters  # a comment
hf://lab/model@refs/pr/1 for:transformers config.json
{URL}#part {HEX} 1,200 my 数据.bin
{URL} {URL}2 md5:{HEX[:32]}
"""
LINES = [
    Line("mnist", number=3),
    Line("emnist@v1:letters", number=4),
    Line("hf://lab/model@refs/pr/1", file="config.json", client="transformers", number=5),
    Line(f"{URL}#part", Pin("sha256", HEX), 1200, "my 数据.bin", number=6),
    Line(URL, Pin("md5", HEX[:32]), other_urls=(f"{URL}2",), number=7),
]
SAVED = {
    "plain": TEXT.encode(),
    "BOM and CRLF": TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": TEXT.replace("\n", "\r").encode(),
    "PowerShell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": TEXT.encode("utf-16-le"),
    "tabs": TEXT.replace(" ", "\t").encode(),
    "upper case": TEXT.replace("abab", "ABAB").replace("md5", "MD5").encode(),
    "indented": TEXT.replace("\n", " \n  ").encode(),
    "a comment in GBK": TEXT.encode().replace("数据,".encode(), "数据,".encode("gbk")),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_list_means_the_same_however_it_is_saved(way):
    assert parse_list(SAVED[way], "want.txt") == LINES


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("/etc/passwd", "not a dataset's name"),
        ("C:\\data\\a.csv", "not a dataset's name"),
        ("../a.csv", "not a dataset's name"),
        ("https://me:hunter22@", "not a dataset's name"),
        ("hf://", "not whole"),
        (f"{URL} {HEX[:63]}", "63 digits"),
        (f"{URL} sha256:xyz", "64 hex digits"),
        (f"{URL} 12 {HEX}", "out of place"),
        (f"{HEX}  a.bin", "starts with a hash"),
        (f"{URL} {URL}2", "several URLs"),
        (f"{URL} {HEX} 1 ../a", "inside a folder"),
        (f"{URL} git_sha1:{HEX[:40]}", "without the size"),
        ("mnist for:transformers", "must follow an address"),
    ],
)
def test_a_bad_line_is_named_by_its_number(line, cause):
    with pytest.raises(UsageError) as caught:
        parse_list(f"# title\r\n\r\n{line}\r\nmnist".encode(), "want.txt")

    assert caught.value.message.startswith("want.txt, line 3: ") and cause in caught.value.message
    assert "hunter22" not in str(caught.value)


@given(
    st.sampled_from(["mnist", "数据@v1", "hf://lab/model", URL]),
    st.none() | st.just(Pin("sha512", HEX * 2)),
    st.none() | st.integers(0, 1 << 50),
    st.sampled_from(["", "123", HEX, "a #1.csv", "for:x.y", "100%41", f"a {HEX}"])
    | st.text().filter(lambda name: inner_path(name) == name and not set(name) & {"\r", "\n"}),
)
def test_what_is_written_is_ascii_and_is_read_back(what, pin, size, file):
    line = Line(what, pin, size, file)

    assert str(line).isascii() and parse_line(str(line)) == line


@given(st.binary() | st.text('mnist:/@#" %\n[hf.0', max_size=30).map(str.encode))
def test_any_bytes_are_read_or_refused(data):
    try:
        assert all(line.what for line in parse_list(data, "want.txt"))
    except UsageError as error:
        assert error.message.startswith("want.txt")


GB = 1 << 30
BERT = {"config.json": 1, "vocab.txt": 1, "model.safetensors": GB}
COPIES = ["pytorch_model.bin", "tf_model.h5", "flax_model.msgpack", "onnx/model.onnx", "a.gguf"]
UNET = {"model_index.json": 1, "unet/config.json": 1, "unet/model.safetensors": GB}
SHARDS = {f"en/train-{n}.parquet": 9 * GB for n in range(3)}


@pytest.mark.parametrize(
    ("client", "asked", "taken", "left"),
    [
        ("transformers", "config.json", BERT, COPIES),
        ("transformers", "tf_model.h5", BERT | {"tf_model.h5": GB}, COPIES[:1]),
        ("timm", "absent.json", {"config.json": 1, "pytorch_model.bin": GB}, COPIES[1:]),
        ("diffusers", "model_index.json", UNET, ["v1.safetensors", "unet/model.fp16.safetensors"]),
        ("huggingface_hub", "a.gguf", {"a.gguf": 9 * GB, "README.md": 1}, ["b.gguf"]),
        ("huggingface_hub", "a.txt", {"a.txt": 1, "b.h5": 1}, []),
        ("datasets", "README.md", SHARDS | {"README.md": 1}, []),
        ("datasets", "en/train-0.parquet", SHARDS, ["de/train-0.parquet"]),
    ],
)
def test_each_client_gets_what_it_would_take(client, asked, taken, left):
    files = [FileSpec(name, {}, size) for name, size in (taken | dict.fromkeys(left, GB)).items()]

    assert [file.name for file in hf_clients.files_for(client, files, {asked})] == list(taken)


def test_a_library_is_known_by_its_user_agent():
    plain = "unknown/None; hf_hub/0.36.0; python/3.11.2"

    assert hf_clients.client_of(plain) == "huggingface_hub"
    assert hf_clients.client_of(f"{plain}; transformers/4.57.1; session_id/1") == "transformers"
