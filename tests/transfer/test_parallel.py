"""Several connections, politely."""

import time

import pytest
from hypothesis import strategies as st

import dsfetch
from dsfetch.transfer.ranges import Ranges
from support.examples import given_few_and_many
from support.files import contents, noise

MB = 1_000_000
FILES = {"data.bin": noise(12 * MB)}


@pytest.mark.slow
def test_small_files_take_one_plain_request_each_several_at_once(mirror, register):
    files = {f"{index}.bin": noise(100_000, index) for index in range(20)}
    register("data", files, server := mirror(files, rate=MB / 4))

    assert contents(dsfetch.get("data")) == files
    assert len(server.requests) == 20 and 1 < server.peak <= 16
    assert not any("Range" in seen.headers for seen in server.requests)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "most"), [({}, 16), ({"connections": 3}, 3)])
def test_connections_grow_to_the_cap_while_each_helps(mirror, register, options, most):
    register("data", FILES, server := mirror(FILES, rate=MB))

    assert contents(dsfetch.get("data", **options)) == FILES
    # A server notices a hang-up only at its next write, so it may count one more for a moment.
    assert most <= server.peak <= most + 2
    assert server.sent <= 1.25 * 12 * MB


@pytest.mark.slow
def test_one_connection_means_one_request(mirror, register):
    register("data", FILES, server := mirror(FILES, rate=8 * MB))

    dsfetch.get("data", connections=1)

    assert len(server.requests) == 1


@pytest.mark.slow
def test_connections_stop_growing_when_the_link_is_the_limit(mirror, register):
    register("data", FILES, server := mirror(FILES, total_rate=4 * MB))

    dsfetch.get("data")

    assert server.peak <= 5 and server.sent <= 1.03 * 12 * MB


@pytest.mark.slow
def test_connections_shrink_on_429(mirror, register):
    files = {f"{index}.bin": noise(50_000, index) for index in range(60)}
    register("data", files, server := mirror(files, most_connections=2, rate=MB))

    assert contents(dsfetch.get("data")) == files
    assert len(server.requests) <= 60 + 16


@pytest.mark.slow
def test_mirrors_share_a_large_file_by_their_speed(mirror, register):
    slow, medium, fast = (mirror(FILES, total_rate=rate * MB) for rate in (0.05, 1, 4))
    register("data", FILES, slow, medium, fast)

    assert contents(dsfetch.get("data")) == FILES
    assert 0 < slow.sent < medium.sent < fast.sent
    assert slow.sent + medium.sent + fast.sent <= 1.25 * 12 * MB


@pytest.mark.slow
def test_a_slow_named_mirror_is_still_used_alone(mirror, publish):
    origin = publish("data", FILES)

    dsfetch.get("data", mirror=mirror(FILES, total_rate=3 * MB).url)

    assert not origin.requests


@pytest.mark.usefixtures("fast_clock")
def test_limit_rate_caps_the_sum_of_all_files(publish):
    publish("data", files := {f"{index}.bin": noise(512 << 10, index) for index in range(4)})
    start = time.monotonic()

    assert contents(dsfetch.get("data", limit_rate="1M")) == files
    assert time.monotonic() - start >= 1.8  # a floor, which no slow machine can break


@pytest.mark.parametrize(
    "flag", [("--limit-rate", "fast"), ("--connections", 0), ("--retries", -1)]
)
def test_bad_values_are_usage_errors(cli, flag):
    assert str(flag[1]) in cli("get", "fashion-mini", *flag, exit=2).err


SPANS = st.tuples(st.integers(0, 60), st.integers(0, 60)).map(sorted)


@given_few_and_many(20, writes=st.lists(st.tuples(SPANS, st.sampled_from("ab"))), asked=SPANS)
def test_ranges_agree_with_a_byte_by_byte_model(writes, asked):
    def covered(spans):
        return [at for start, stop in spans for at in range(start, stop)]

    ranges, model = Ranges(), {}
    for (start, stop), origin in writes:
        for gap in ranges.gaps(start, stop):
            ranges.add(*gap, origin)
        model = dict.fromkeys(range(start, stop), origin) | model

    assert covered(ranges.spans()) == sorted(model) and ranges.total == len(model)
    assert covered(ranges.gaps(*asked)) == [at for at in range(*asked) if at not in model]
    assert ranges.prefix == min(set(range(62)) - set(model))
    assert covered(ranges.only("a".__eq__).spans()) == [
        at for at in sorted(model) if model[at] == "a"
    ]
