"""Refuses every address and DNS name but loopback, in the suite and in each process it starts."""

import ipaddress
import os
import sys


def is_loopback(host):
    host = host.decode() if isinstance(host, bytes) else host
    if host in (None, "", "localhost"):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


def guard(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"):
        host = args[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(args[1], tuple):
        host = args[1][0]
    elif event == "socket.__new__" and os.environ.get("GUARD_NO_SOCKETS"):
        os._exit(99)
    else:
        return
    if not is_loopback(host):
        if log := os.environ.get("GUARD_LOG"):
            with open(log, "a") as stream:
                print(host, file=stream)
        raise PermissionError(f"The tests may reach only loopback, not {host}.")


def break_flock(how):
    """Act like a filesystem whose locks fail with an errno, or succeed for all; or like NFS."""
    import errno
    import fcntl

    def flock(descriptor, operation):
        if how == "nfs":
            is_read_only = not fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
            if is_read_only and operation & fcntl.LOCK_EX:
                os._exit(98)  # NFS says EBADF, which a caller could hide
            real(descriptor, operation)
        elif how != "noop":
            raise OSError(getattr(errno, how), os.strerror(getattr(errno, how)))

    real, fcntl.flock = fcntl.flock, flock


def coarsen_clock():
    """Tick every 15.6 ms, as Python before 3.13 does on Windows."""
    import time

    fine = time.monotonic
    time.monotonic = lambda: fine() // 0.0156 * 0.0156


def speed_up_clock(factor, replace=setattr):
    """Clocks run faster from now on, and sleeps and waits for a thread end that much sooner."""
    import threading
    import time

    def faster(clock):
        start = clock()
        return lambda: start + (clock() - start) * factor

    def wait_less(condition, timeout=None):
        return wait(condition, timeout and timeout / factor)

    sleep, wait = time.sleep, threading.Condition.wait
    replace(time, "monotonic", faster(time.monotonic))
    replace(time, "perf_counter", faster(time.perf_counter))
    replace(time, "sleep", lambda seconds: sleep(seconds / factor))
    replace(threading.Condition, "wait", wait_less)


def follow_variables():
    """A forked command calls this again, once it has its own variables."""
    if os.environ.get("GUARD_COARSE_CLOCK"):
        coarsen_clock()
    if os.environ.get("GUARD_FAST_CLOCK"):
        speed_up_clock(float(os.environ["GUARD_FAST_CLOCK"]))
    if os.environ.get("GUARD_FLOCK"):
        break_flock(os.environ["GUARD_FLOCK"])


sys.addaudithook(guard)
follow_variables()
