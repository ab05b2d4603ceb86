"""The download policy with its default numbers, in the simulator. Minutes pass in milliseconds."""

import math

import pytest

from support.examples import slow
from transfer import simulate
from transfer.simulator import links
from transfer.simulator.run import File, Run
from transfer.simulator.world import Outage, Site

MB = 1_000_000
MINUTE = 60


def play(*groups, size=20 * MB, count=1, is_sized=True, **keywords):
    groups = [group if isinstance(group, list) else [group] for group in groups]
    return Run([File(size, groups, is_sized) for _ in range(count)], **keywords).play()


@pytest.mark.parametrize("first", [0, *slow(100, 200, 300, 400, 500)])
def test_random_runs_end_and_neither_flood_nor_give_up_early(first):
    outcomes = [simulate.play(seed).succeeded for seed in range(first, first + 100)]

    assert 50 < sum(outcomes) < 100


@pytest.mark.quick_cases(3)
@pytest.mark.parametrize("seed", [3200, 18000, 39850, 48550, *range(98)])
def test_random_links_take_little_more_time_and_bytes_than_they_must(seed):
    links.judge(seed)


@pytest.mark.parametrize(("megabytes", "rate"), [(48, 8), (16, 1), (200, 20)])
@pytest.mark.parametrize("round_trip", [0.001, 0.05])
def test_behind_a_shared_bottleneck_each_byte_comes_once_over_few_connections(
    megabytes, rate, round_trip
):
    site = Site(round_trip=round_trip, rate=math.inf, has_tcp=True)

    run = play(site, size=megabytes * MB, link_rate=rate * MB, queue=0.05)

    assert site.sent <= 1.03 * megabytes * MB and run.now < 1.02 * megabytes / rate + 9 * round_trip
    assert run.connection_seconds < 3 * run.now


@pytest.mark.parametrize("count", [1, 300])
@pytest.mark.parametrize(("total_rate", "most"), [(math.inf, 16), (4 * MB, 9)])
def test_connections_grow_to_sixteen_only_while_they_add_speed(count, total_rate, most):
    site = Site(round_trip=0.02, rate=MB, total_rate=total_rate)

    run = play(site, size=300 * MB // count, count=count)

    assert (
        0.9 * 300 * MB / min(total_rate, 16 * MB)
        < run.now
        < 1.1 * 300 * MB / min(total_rate, 16 * MB)
    )
    assert site.peak == 16 and run.connection_seconds < (most + 1) * run.now


def test_a_distant_host_behind_a_near_proxy_soon_gets_all_connections():
    site = Site(first_byte=0.3, rate=MB / 4)

    assert play(site).now < 20 * 4 / 16 + 5 and site.sent <= 1.03 * 20 * MB


@pytest.mark.parametrize("kind", ["refuse", "drop", "500"])
def test_the_share_of_a_dead_mirror_is_no_waste(kind):
    good = Site("a", first_byte=0.1, rate=MB)
    dead = [Site(name, outages=[Outage(0, math.inf, kind)]) for name in "bcd"]

    assert play([good, *dead], size=24 * MB).now < 6 and good.peak == 16


@pytest.mark.quick_cases(2)
@pytest.mark.parametrize("seed", [1597, 1939, 2158, 5353, 40075, 61588, 77398])
def test_runs_that_once_went_wrong(seed):
    assert simulate.play(seed).now < 3600


@pytest.mark.quick_cases(4)
@pytest.mark.parametrize("count", [1, 30])
@pytest.mark.parametrize("seconds", [20, 5 * MINUTE, *slow(27 * MINUTE)])
@pytest.mark.parametrize("kind", simulate.KINDS)
def test_an_outage_in_the_middle_is_outlasted_politely(kind, seconds, count):
    site = Site(total_rate=5 * MB, outages=[Outage(1, 1 + seconds, kind)])

    run = play(site, size=20 * MB // count, count=count)

    assert run.succeeded and site.sent <= 1.1 * 20 * MB
    assert run.now < seconds + (45 if count == 1 else 130)
    assert len(site.requests) < 2 * count + 20 + seconds / 10


def test_the_last_try_is_made_at_the_end_of_the_wait():
    def after(seconds):
        return play(Site(total_rate=MB, outages=[Outage(1, 1 + seconds, "refuse")]), wait=100)

    assert after(99).succeeded
    assert not (run := after(102)).succeeded and 100 < run.now < 103


@pytest.mark.slow
def test_forever_outlasts_an_outage_of_hours():
    assert play(
        Site(total_rate=MB, outages=[Outage(1, 4 * 3600, "refuse")]), wait=math.inf
    ).succeeded


@pytest.mark.quick_cases(1)
@pytest.mark.parametrize(
    ("kind", "least", "most"), [("refuse", 0, 10), ("drop", 45, 65), ("silent", 120, 135)]
)
def test_where_no_host_has_ever_answered_the_end_comes_soon(kind, least, most):
    sites = [Site(name, outages=[Outage(0, math.inf, kind)]) for name in "abc"]

    run = play(sites[0], sites[1:], count=500, size=1000)

    assert not any(file.is_done for file in run.files) and least < run.now < most


@pytest.mark.parametrize("retries", [0, 2, 40])
def test_retries_are_counted_whatever_the_wait(retries):
    site = Site(outages=[Outage(1, math.inf, "500")])

    play(site, connections=1, retries=retries, wait=math.inf)

    assert len(site.requests) == 2 + retries


@pytest.mark.parametrize("size", [1000, 3 * MB])
@pytest.mark.parametrize("seconds", [20, 30, 60, 110])
def test_a_slow_first_byte_is_obtained_by_the_first_request(seconds, size):
    site = Site(first_byte=seconds)

    assert play(site, size=size).succeeded and len(site.requests) == site.peak == 1


def test_trying_a_second_mirror_does_not_drop_the_first_request():
    slow, other = Site("a", first_byte=60), Site("b", first_byte=2, status=404)

    assert play([slow, other], size=1000).succeeded
    assert len(slow.requests) == len(other.requests) == 1


def test_a_named_mirror_with_a_slow_first_byte_is_used():
    named, other = Site("a", first_byte=2.5), Site("b")

    assert play(named, other, size=MB, count=20).succeeded and not other.requests


@pytest.mark.parametrize("seconds", [60, 274])
def test_a_quota_is_waited_out_for_all_files_at_once(seconds):
    site = Site(round_trip=0.05, quota=(50, seconds))

    run = play(site, size=1000, count=140)

    assert run.succeeded and 2 * seconds < run.now < 2 * seconds + 10
    assert len(site.requests) <= 140 + 2 * 16


def test_a_pause_that_is_longer_than_the_wait_ends_the_run_at_once():
    run = play(Site(quota=(0, 3600)))

    assert not run.succeeded and run.now < 1


def test_eight_files_share_four_kilobytes_a_second_over_tls():
    site = Site(round_trip=0.3, record=16384)

    run = play(site, size=200_000, count=8, link_rate=4000)

    assert run.succeeded and site.sent <= 1.05 * 8 * 200_000


@pytest.mark.parametrize("lie", [{"size_factor": 0}, {"same_part": True}])
@pytest.mark.parametrize("is_sized", [True, False])
def test_a_reply_that_adds_nothing_counts_against_its_source(lie, is_sized):
    liar = Site("a", **lie)

    assert play([liar, Site("b")], size=MB, is_sized=is_sized).succeeded
    assert not play(liar, size=MB, is_sized=is_sized).succeeded and len(liar.requests) < 10


def test_ranges_are_tried_again_after_one_reply_ignored_them():
    site = Site(ignores_range=[2], cut_after=3 * MB)

    assert play(site, connections=1).succeeded and site.sent < 1.2 * 20 * MB


@pytest.mark.parametrize("round_trip", [0.002, 0.3])
@pytest.mark.parametrize("size", [50 * MB, 5000 * MB])
def test_a_url_that_soon_admits_no_new_request_still_gives_the_file(round_trip, size):
    site = Site(round_trip=round_trip, rate=size / 200, expires=5)

    assert play(site, size=size).succeeded


def test_on_a_long_link_all_connections_open_at_once_and_nothing_is_sent_twice():
    site = Site(round_trip=0.3, loss=0.02)

    run = play(site)

    assert len(site.requests) == 16 and max(site.requests) < 0.7 and site.sent == 20 * MB
    assert run.now < 1.02 * 20 * MB / 16 / site.connection_rate + 0.7


def test_the_next_request_goes_out_before_the_last_has_ended():
    site = Site(first_byte=0.15, rate=2 * MB, short_range=MB, total_rate=2 * MB)

    assert play(site).now < 1.1 * 10


def test_a_slow_tail_is_raced():
    assert play([Site("a", rate=3000), Site("b", rate=MB)], size=3 * MB).now < 4


@pytest.mark.slow
def test_small_files_on_long_links_use_several_mirrors():
    sites = [Site(name, round_trip=0.3) for name in "ab"]

    run = play(sites, size=1000, count=800)

    assert run.now < 0.6 * 800 / 8 * 0.3 and all(site.peak == 16 for site in sites)


@pytest.mark.parametrize(("round_trip", "rate"), [(0.002, 0.3 * MB), (0.02, 0.7 * MB)])
def test_no_second_request_follows_one_that_will_read_on(round_trip, rate):
    site = Site(round_trip=round_trip, total_rate=rate, first_byte=0.03)

    assert play(site, size=3 * MB).succeeded and site.sent <= 1.07 * 3 * MB
