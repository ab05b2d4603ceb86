"""Every number that steers a download. Times are in seconds, and sizes in bytes."""

from __future__ import annotations

from typing import NamedTuple

_KIB, _MIB = 1 << 10, 1 << 20
DEFAULT_WAIT = 30 * 60.0


class Tuning(NamedTuple):
    # What the user may set.
    wait: float = DEFAULT_WAIT  # how long to go on with no progress
    longest_pause: float = DEFAULT_WAIT  # that a host may ask for
    timeout: float = 120.0  # how long one request may stay silent
    retries: int | None = None
    connections: int = 16  # the most to one host

    # Before any mirror has delivered, or has asked for a pause.
    first_retries: int = 4
    first_contact: float = 45.0  # no new try after failing for this long
    connect_timeout: float = 25.0

    # Pauses between tries double, from the first to the longest.
    first_back_off: float = 0.25
    longest_back_off: float = 15.0
    jitter: float = 1.0  # a factor for each run, so that a classroom does not retry in step
    failing_after: int = 3  # failures in a row, after which other mirrors are preferred
    short_pause: float = 5.0  # a longer one opens the next group of mirrors
    quota_pause: float = 2.0  # a Retry-After this long means a quota, not too many connections
    relax_after: float = 4.0  # until a host that was busy gets one more connection
    longest_relax: float = 60.0

    # Silence. Each limit is at least `slowness` times the host's usual wait.
    slowness: float = 3.0
    hedge_after: float = 1.0  # ask another mirror too
    quiet_after: float = 2.0  # the same, in the middle of a reply
    stall_after: float = 3.0  # ask the same mirror again; or, with no connection, the next group
    next_group_after: float = 8.0  # ask the next group of mirrors

    # Speed.
    speed_window: float = 2.0  # long enough to span the bursts of a throttling server
    first_measure: float = 0.12
    crawl: float = 10_000  # bytes a second for each connection, counting at least two
    guessed_speed: float = 250_000  # of a source that is not yet measured
    usual_speed: float = 1e6  # of a host that has never been used
    fast_enough: float = 200e6  # more connections would only delay the hash
    backlog: int = 256 * _KIB  # so much in one read shows that this machine is the limit
    bad_reputation: float = 2.0  # remembered failures; such a host is not asked to help
    most_failures: float = 8.0

    # Sharing one file among connections.
    small: int = 2 * _MIB  # on a short link, such a file takes one request
    long_round_trip: float = 0.08  # to connect
    long_latency: float = 0.2  # to the first byte
    most_sources: int = 4
    share_if_left: float = 0.8  # time left; add connections above this
    slow_if_left: float = 3.0  # time left; add mirrors above this, even for a small file
    least_saving: float = 0.1
    least_share: int = 16 * _KIB
    least_first_share: int = 128 * _KIB  # before any speed is known
    stride: int = 256 * _MIB  # connections start this far apart at most, so the hash keeps up
    much_faster: float = 4.0
    in_flight: float = 3.0  # round trips' worth of data, lost when a request is cut short
    most_waste: float = 0.08  # of the file, spent on cutting requests short
    trial_waste: float = 0.025  # the same, to find out whether more connections help
    blind_waste: float = 0.015  # the same, while the line seems full, so that it may be in vain
    full_line: float = 0.85  # of the best speed so far
    repeat: int = 256 * _KIB  # reading this much again is cheaper than a new request

    # How many connections to one host.
    usual_connections: int = 8  # with no trial: on a long link, or for as many files
    short_share: int = 32 * _MIB  # on a long link, a trial costs too much of so few bytes
    first_ramp: int = 4  # times as many in the first trial on a short link; later ones double them
    slow_start: float = 1.3  # a speed that still grows by this factor is no base for a trial
    least_gain: float = 0.4  # of a connection's fair share, for a trial to succeed
    full_gain: float = 0.8  # after this, the next trial has four times as many
    trials_left: float = 5.0  # no trial starts unless a file has time left for so many
    ramp_rest: float = 4.0
    forget_after: float = 60.0  # of idleness, since the link may then be another

    # Files with no pinned size, and files with wrong bytes.
    endless_size: int = 16 * _MIB  # past this, or `endless_after`, another mirror is tried
    endless_after: float = 2.0
    most_unsized: int = 8 << 30
    cheap_to_restart: int = 32 * _MIB
    most_restarts: int = 3  # for one source that disagrees about the size
    cheap_to_repeat: int = 256 * _MIB  # worth a second try, or the space to keep a bad copy

    # The size of a run.
    most_streams: int = 64
    most_files: int = 64
    files_ahead: int = 8  # made ready while they wait for a connection
    own_time: float = 0.002  # spent here on a small file; one request is in flight for each
    brief: float = 0.01  # a request that takes longer is not held back by that rule
    multiplexed: int = 4  # requests for each usual connection, on a long HTTP/2 link
    shortest_tick: float = 0.025
    longest_tick: float = 1.0
    ticks_per_lull: float = 3.0  # a tick is this many times shorter than the time since news
    lock_poll: float = 0.1

    # What the scheduler does beside the policy.
    in_memory: int = _MIB  # such a file touches the disk only when it is committed
    save_every: float = 0.4  # what `kill -9` can cost
    spill_after: float = 5.0  # a small file that takes this long is saved too
    group_files: int = 500
    group_bytes: int = 16 * _MIB
    group_delay: float = 1.0
    first_notice: float = 5.0  # of waiting
    notice_every: float = 30.0

    @property
    def backstop(self) -> float:
        """A socket's own timeout, for a thread that could not be woken."""
        return min(self.timeout + self.stall_after, 1e6)

    def back_off(self, failures: int) -> float:
        doubled = self.first_back_off * 2.0 ** min(failures - 1, 16)
        return min(doubled, self.longest_back_off) * self.jitter
