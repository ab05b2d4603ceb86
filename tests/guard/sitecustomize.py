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
    """Act like a filesystem whose locks fail with an errno, or succeed for everyone."""
    import errno
    import fcntl

    def flock(descriptor, operation):
        if how != "noop":
            raise OSError(getattr(errno, how), os.strerror(getattr(errno, how)))

    fcntl.flock = flock


def coarsen_clock():
    """Tick every 15.6 ms, as Python before 3.13 does on Windows."""
    import time

    fine = time.monotonic
    time.monotonic = lambda: fine() // 0.0156 * 0.0156


def break_certificate_store():
    import ssl

    def load_default_certs(self, *arguments):
        raise ssl.SSLError("[ASN1] nested asn1 error")

    ssl.SSLContext.load_default_certs = load_default_certs


sys.addaudithook(guard)
if os.environ.get("GUARD_COARSE_CLOCK"):
    coarsen_clock()
if os.environ.get("GUARD_BAD_CERTIFICATE_STORE"):
    break_certificate_store()
if os.environ.get("GUARD_FLOCK"):
    break_flock(os.environ["GUARD_FLOCK"])
