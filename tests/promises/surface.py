"""Promise 1: what a program can rely on, as a set of facts that may only grow."""

import json
import re
import subprocess
from pathlib import Path

import requests

from promises import inputs
from support.files import sha256

TOKEN = "only-on-loopback"
# What a user types, in order. A line that starts with a number ends with that exit code.
SCRIPT = """
--version
list --json
info --json
get fashion-mini --split test --offline --json -q
get own --only plain.bin --no-unpack --out copy --force --json -v
get own weak --dry-run --json
get own --wait 1h --timeout 60
get own --connections 2 --limit-rate 9M --retries 1 --yes --no-space-check --http2 --quiet
get {url}plain.bin --sha256 {pin} --size 40000 --cache other --json --verbose
get fashion-mini --out torch --layout torchvision --json
3 get mnist --offline
2 get no-such-name
list own --cached --json
info own --json
import unpacked --json
4 import net.prototxt --json
convert fashion-mini --to tfrecord --out out --split test --force
convert fashion-mini --to lmdb --out out --split test
convert out/test_lmdb --to npy --out out --channel-order rgb
convert fashion-mini --to npz --out out --split test
convert fashion-mini --to idx --out out --split test
convert fashion-mini --to csv --out out --split test
convert fashion-mini --to cntk --out out --split test
convert fashion-mini --to cntk-legacy --out out --split test
convert fashion-mini --to png --out pictures --split test
convert pictures --to tfrecord --out kept --keep-encoded --label first
convert out/test.csv --to parquet --out small --size 8 --shape 28x28 --dtype uint8 --header
preview out/test.csv --out table.png --separator , --encoding utf-8 --no-header
inspect {outputs} pictures streets net.prototxt net.caffemodel mean.binaryproto a.tar.gz --json
inspect out/test.csv --label first --shape 28x28 --header --separator , --encoding utf-8 --json
repair out/test.tfrecord --out repaired --force --json
preview fashion-mini --split test --count 4 --out grid.png --force --channel-order bgr
verify own --repair --json
mirror list --json
mirror test own --all --json
mirror sync site own --include-gated --prune --json
mirror sync site --check --json
mirror sync site own --dry-run --force --json
3 mirror sync site --dask no-such-scheme://scheduler
get own --mirror ./site --no-fallback --cache other --json
mirror use ./site
mirror use --clear
bundle own --out own.tar --force --include-gated
bundle own --since own.tar --volume 1M --out new.tar --include-gated
import new.001.tar --json
bundle --for - --out none.tar
add mine mine --no-unpack --force
add listed --from SUMS --base-url {url}
add other mine --replace --json
add other@v1 mine --json
status other mine --json
du own --json
rm other@v1 --dry-run --force --json
add lying mine --in-place --json
add closed mine --gated --json
rm closed --yes --json
gc --arrays --force --dry-run --json
gc --dry-run --archives --json
list --all
2 serve --any-repository --port 99999
2 serve --no-any-repository --allow-host *.example.org --port 99999
get own --include *.bin --exclude *.gz --update --dry-run --json
127 run --offline --record paper --skip *.zip -- no-such-program
127 run --any-url -- no-such-program
import net.prototxt --url https://lab.example/net.prototxt
rm own --json
wanted
wanted --clear
completion bash
"""
SERVE = "serve --host 127.0.0.1 --port 0 --max-pull 1G --include-gated --token {token}"
HEADERS = ("Content-Type", "Content-Length", "Content-Range", "Accept-Ranges")
# How the facts begin that were changed on purpose. CHANGELOG.md has the step for each.
CHANGED = ("dsfetch.convert(channel_order='bgr' by default)", "/index.json: .later")


def flags(version, command=()):
    """Each command and flag that `--help` lists."""
    text = version(*command, "--help").out
    yield " ".join(["dsfetch", *command])
    for line in re.findall(r"^  (-\S.*?)(?:  |$)", text, re.M):
        for flag in re.findall(r"(?<![\w-])--?[\w-]+", line):
            takes_a_value = not line.split()[-1].startswith("-")
            yield " ".join(["dsfetch", *command, flag, *["VALUE"] * takes_a_value])
    listing = re.search(r"^  (?:COMMAND|ACTION)\n(.*?)\n\n", text, re.M | re.S)
    for name in re.findall(r"^    (\w+)", listing[1], re.M) if listing else ():
        yield from flags(version, (*command, name))


def lost_flags(release, version):
    """The commands and flags of a release that `version` does not have.

    A command's help may leave out a flag, if it still accepts it and the help of `get` lists it.
    """
    listed = set(flags(version))
    return {
        fact
        for fact in set(flags(release)) - listed
        if re.sub(r"^dsfetch [\w ]*(?=-)", "dsfetch get ", fact) not in listed
        or not _accepts(version, fact)
    }


def _accepts(version, fact):
    """Misuse a flag, so that nothing runs. The error shows if it is known, and takes a value."""
    *command, flag = fact.removesuffix(" VALUE").split()[1:]
    if fact.endswith(" VALUE"):
        return f"argument {flag}: expected one argument" in version(*command, flag, exit=2).err
    return f"argument {flag}: ignored explicit" in version(*command, f"{flag}=x", exit=2).err


def behaviour(version, server):
    """Exit codes, JSON keys, files written, variables, routes and Python names."""
    inputs.write_files()
    version.python("-c", "import dsfetch; dsfetch.load('fashion-mini', 'test')")  # arrays, for gc
    yield from _commands(version, server)
    yield from _variables(version)
    yield from _routes(version)
    report = json.loads(version.python(Path(__file__).with_name("program.py")))
    yield from report["names"]
    yield from _keys(report["results"], "Python ", show=repr)


def _commands(version, server):
    values = {"url": server.url, "pin": sha256(inputs.FILES["plain.bin"])}
    for line in SCRIPT.strip().splitlines():
        outputs = " ".join(path.as_posix() for path in sorted(Path().glob("out/*")))
        words = line.format(outputs=outputs, **values).split()
        expected = int(words.pop(0)) if words[0].isdigit() else 0
        process = version.start(*words)
        out, _ = process.communicate()
        if process.returncode == expected:  # a line may be newer than a release
            yield f"ran: {line}"
            if "--json" in words:
                reports = out.splitlines() if words[0] == "inspect" else [out]
                yield from _keys(list(map(json.loads, reports)), f"{line}: ")
    for folder in ("out", "copy", "torch", "site"):
        yield from (f"wrote {path.as_posix()}" for path in Path(folder).rglob("*"))


def _variables(version):
    for name, value, key in [
        ("DSFETCH_HOME", "elsewhere", "cache"),
        ("DSFETCH_PATH", "other", "shared_caches"),
        ("DSFETCH_REGISTRY", "mine", "registry_folders"),
    ]:
        assert str(Path(value).absolute()) in str(version.json("info", env={name: value})[key])
        yield name
    version("get", "own", "--cache", "third", env={"DSFETCH_OFFLINE": 1}, exit=3)
    version("get", "own", "--cache", "third", env={"DSFETCH_OFFLINE": 1, "DSFETCH_MIRROR": "site"})
    yield from ("DSFETCH_OFFLINE", "DSFETCH_MIRROR")


def _routes(version):
    process = version.start(*SERVE.format(token=TOKEN).split(), stderr=subprocess.DEVNULL)
    try:
        base = process.stdout.readline().split("=")[-1].strip().replace("guest:TOKEN@", "")
        yield f"without the token: {requests.get(base).status_code}"
        by_hash = f"by-hash/{sha256(inputs.FILES['plain.bin'])}"
        for path in ("", "healthz", "own/plain.bin", by_hash, "SHA256SUMS", "index.json", "absent"):
            for method, extra in (("GET", {}), ("HEAD", {}), ("GET", {"Range": "bytes=5-9"})):
                headers = {"Authorization": f"Bearer {TOKEN}"} | extra
                reply = requests.request(method, base + path, headers=headers)
                request = f"{method} /{path} {extra}"
                yield f"{request}: {reply.status_code} {reply.headers['Content-Type']}"
                yield from (f"{request}: {name}" for name in HEADERS if name in reply.headers)
        index = requests.get(base + "index.json", auth=("guest", TOKEN)).json()
        yield from _keys(index | {"datasets": index["datasets"]["own"]}, "/index.json: ")
    finally:
        process.kill()
        process.communicate()


def _keys(value, path, show=lambda value: type(value).__name__):
    """The path to each value, and the value's type."""
    yield path
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _keys(inner, f"{path}.{key}", show)
    elif isinstance(value, list):
        for inner in value:
            yield from _keys(inner, f"{path}[]", show)
    elif value is not None:
        yield f"{path} is {show(value)}"
