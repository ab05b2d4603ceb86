"""`mirror test` and `mirror list`."""

import pytest

from support.files import noise

DATA = noise(100_000)
FILES = {"data.bin": DATA}


def test_mirror_test_reports_state_latency_speed_and_ranges(cli, mirror, register):
    servers = [
        mirror(FILES, rate=200_000),
        mirror(FILES, ignore_range=True),
        mirror(refuse=True),
        mirror(),
        mirror({"data.bin": b"other"}),
    ]
    register("data", FILES, *servers)

    rows = cli.json("mirror", "test", "data")

    assert [row["state"] for row in rows] == ["ok", "ok", "unreachable", "missing", "wrong"]
    assert [row["ranges"] for row in rows[:2]] == [True, False]
    assert 0 < rows[0]["speed"] < 400_000 and rows[0]["latency"] > 0
    assert "unreachable" in cli("mirror", "test", "data").out


@pytest.mark.slow
def test_mirror_test_and_list_cover_the_shipped_mirrors(cli, mirror, proxy):
    gateway = proxy(mirror())

    rows = cli.json("mirror", "test", "cn", exit=3)

    listed = {row["id"]: row for row in cli.json("mirror", "list")}
    assert "mnist" in listed["paddle"]["datasets"] and "dataset.bj.bcebos.com" in gateway.hosts
    assert rows and all(listed[row["mirror"]]["region"] == "cn" for row in rows)
    assert "paddle" in cli("mirror", "list").out
