"""Kills, rival processes, broken locks and full disks."""

import contextlib
import signal
import subprocess
from pathlib import Path

import pytest

import dsfetch
from support.examples import slow
from support.files import contents, cut, noise, tar_bytes, write
from support.programs import wait_until

MB = 1_000_000
FILES = {"data.bin": noise(8 * MB)}
RATE = 2 * MB


@pytest.mark.parametrize("at", [7 * MB, *slow(1, 3 * MB, 8 * MB)])
def test_after_kill_9_at_most_two_seconds_are_repeated(cli, mirror, register, at):
    register("data", FILES, server := mirror(FILES, total_rate=RATE))
    victim = cli.start("get", "data")
    server.wait_until_sent(at)
    victim.kill()
    victim.wait()

    assert contents(cli.path("get", "data")) == FILES
    assert server.sent <= 8 * MB + 2 * RATE


def test_ctrl_c_exits_130_and_repeats_nothing(cli, mirror, register, cache):
    register("data", FILES, server := mirror(FILES, stall_after=3 * MB))
    process = cli.start("get", "data", "--connections", 1)
    wait_until(lambda: [p for p in cache.glob("partial/*/data") if p.stat().st_size == 3 * MB])

    process.send_signal(signal.SIGINT)
    process.wait(timeout=3)  # sooner than the stalled read would end by itself

    cli.finish(process, exit=130)
    server.faults.stall_after = 0
    assert contents(cli.path("get", "data")) == FILES
    assert server.sent == 8 * MB


def test_a_complete_partial_file_needs_no_request(cli, publish, cache):
    server = publish("data", FILES)
    write(cache / "FORMAT", "2")
    obstacle = write(cache / "blobs", "not a folder")
    cli("get", "data", exit=1)
    obstacle.unlink()
    server.requests.clear()

    assert contents(cli.path("get", "data")) == FILES
    assert not server.requests


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize(
    "harm",
    [
        lambda folder: write(folder / "record", b""),
        lambda folder: write(folder / "record", noise(4096)),
        lambda folder: write(
            folder / "record", (folder / "record").read_text().replace("[0, ", "[0, 1")
        ),
        lambda folder: (folder / "record").unlink(),
        lambda folder: (folder / "data").unlink(),
        lambda folder: cut(folder / "data", 1000),
        lambda folder: write(folder / "data", bytes(9 * MB)),
    ],
)
def test_a_damaged_partial_costs_a_download_and_blames_no_mirror(
    cli, mirror, register, cache, harm
):
    register("data", FILES, mirror(FILES, die_after=2 * MB))
    cli("get", "data", "--retries", 0, exit=3)
    harm(*(cache / "partial").iterdir())
    register("data", FILES, mirror(FILES))

    done = cli("get", "data")

    assert contents(done.out.strip()) == FILES and "wrong" not in done.err


@pytest.mark.slow
def test_eight_processes_make_one_transfer_and_one_unpack(cli, mirror, register):
    files = {"data.tar": tar_bytes(FILES, "w")}
    register("data", files, server := mirror(files, total_rate=RATE))

    done = [cli.finish(process) for process in [cli.start("get", "data") for _ in range(8)]]

    assert all(contents(process.out.strip()) == FILES for process in done)
    assert server.sent <= 1.25 * 8 * MB
    assert sum("Unpacked" in process.err for process in done) == 1
    [worker] = [process for process in done if "Got data.tar" in process.err]
    assert any(f"Waiting for process {worker.pid} " in process.err for process in done)


@pytest.mark.slow
def test_when_the_downloader_is_killed_a_waiter_resumes(cli, mirror, register):
    register("data", FILES, server := mirror(FILES, total_rate=RATE))
    with server.holding_replies() as asked:
        first = cli.start("get", "data")
        assert asked.wait(60)
        second = cli.start("get", "data")
        assert "Waiting for" in second.stderr.readline()
    server.wait_until_sent(5 * MB)

    first.kill()

    assert contents(cli.finish(second).out.strip()) == FILES
    assert server.sent <= 8 * MB + 2 * RATE


@pytest.mark.slow
@pytest.mark.parametrize("flock", ["ENOLCK", "noop", *slow("ENOSYS")])
def test_without_locks_every_process_still_gets_the_right_files(cli, mirror, register, flock):
    members = {f"d/{index}.bin": noise(20_000, index) for index in range(200)}
    files = {"data.tar": tar_bytes(members, "w"), **FILES}
    register("data", files, mirror(files, total_rate=40 * MB))
    # Some of them write wrong bytes, slowly, while the others publish.
    liar = ["--mirror", mirror(files, wrong=True, total_rate=8 * MB).url]

    started = [
        cli.start("get", "data", *liar * (n % 2), env={"GUARD_FLOCK": flock}) for n in range(8)
    ]

    for process in started:
        assert contents(cli.finish(process).out.strip()) == members | FILES
    dsfetch.verify()


@contextlib.contextmanager
def small_disk(folder, size):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield lambda size: subprocess.run(
            ["mount", "-o", f"remount,size={size}", folder], check=True
        )
    finally:
        subprocess.run(["umount", folder], check=True)


@pytest.mark.system
def test_a_full_disk_is_foreseen_blames_no_mirror_and_resumes(cli, mirror, register, cache):
    register("data", FILES, server := mirror(FILES, total_rate=8 * MB))
    with small_disk(cache, "5m") as grow:
        assert "--no-space-check" in cli("get", "data", exit=1).err
        assert not server.requests

        said = cli("get", "data", "--no-space-check", exit=1).err
        assert "No space left" in said and str(server.port) not in said

        grow("40m")
        assert contents(cli.path("get", "data")) == FILES
    assert server.sent <= 1.25 * 8 * MB


@pytest.mark.system
@pytest.mark.parametrize(
    "line",
    [
        "get fashion-mini --out stick/out",
        "convert fashion-mini --to cntk --out stick/out",
        "bundle fashion-mini --out stick/out",
        "mirror sync stick/out fashion-mini",
    ],
)
def test_a_full_disk_outside_the_cache_is_not_blamed_on_it(cli, line):
    with small_disk(Path("stick"), "100k"):
        said = cli(*line.split(), exit=1).err

    assert "stick/out: No space left" in said and "--cache" not in said and "gc" not in said.split()


@pytest.mark.system
def test_with_no_pinned_size_too_little_space_shows_at_the_first_reply(
    cli, mirror, register, cache
):
    register("data", FILES, mirror(FILES, total_rate=MB), sized=False)

    with small_disk(cache, "5m"):
        assert "Not enough space" in cli("get", "data", exit=1).err


@pytest.mark.system
@pytest.mark.parametrize("killed_in", ["partial", "staging"])
def test_a_rerun_in_a_new_container_finishes_on_a_tight_disk(
    cli, mirror, register, cache, killed_in
):
    members = {f"{n}.bin": noise(MB, n) for n in range(8)}
    files = {"data.tar": tar_bytes(members, "w")}
    register("data", files, server := mirror(files, die_after=7 * MB))
    elsewhere = "0badc0de-1-00000000"  # the name of another machine's process
    with small_disk(cache, "10m" if killed_in == "partial" else "18m"):
        cli("get", "data", "--retries", 0, "--connections", 1, exit=3)
        server.faults.die_after = 0
        [partial] = (cache / "partial").iterdir()
        if killed_in == "partial":
            partial.rename(partial.with_suffix(f".{elsewhere}"))
            cli("bundle", "data", "--out", "b.tar")
            assert server.sent < 9 * MB
        else:
            write(cache / f"staging/.dsfetch-{elsewhere}.tmp/tree/0.bin", noise(7 * MB))
            assert contents(cli.path("get", "data")) == members


@pytest.mark.system
@pytest.mark.parametrize("format", ["lmdb", "parquet", "png"])
def test_converting_onto_a_full_disk_is_a_clear_error_and_leaves_nothing(cli, tmp_path, format):
    with small_disk(disk := tmp_path / "disk", "100k"):
        said = cli("convert", "fashion-mini", "--to", format, "--out", disk, exit=1).err

        assert "space" in said and "Traceback" not in said and not list(disk.iterdir())
