"""What a server has finished with is freed. soak.py shows the whole trend."""

import atexit
import platform
import subprocess
import sys
import threading
import weakref

import pytest

from dsfetch.retention.leases import Lease, users_of
from dsfetch.session import Session
from dsfetch.transfer.scheduler import Pool

BURST = """
import mmap, threading
from dsfetch.server import memory

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * mmap.PAGESIZE

def work():
    buffers = [b"x" * 1_000_000 for _ in range(4)]
    all_busy.wait()

memory.share_one_heap()
bytearray(8_000_000)  # once it is freed, glibc puts smaller buffers in its heaps
all_busy, before = threading.Barrier(16), resident()
threads = [threading.Thread(target=work) for _ in range(16)]
for step in (threading.Thread.start, threading.Thread.join):
    list(map(step, threads))
memory.give_back()
print(resident() - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's heaps")
def test_the_buffers_of_many_threads_go_back_to_the_system():
    grown = subprocess.check_output([sys.executable, "-c", BURST], timeout=60)

    assert int(grown) < 8_000_000


def test_an_idle_thread_does_not_keep_its_last_task():
    def task():
        pass

    pool, freed = Pool(1), threading.Event()
    weakref.finalize(task, freed.set)
    pool.submit(task)
    del task

    assert freed.wait(10)
    pool.close()


def test_short_and_renewed_leases_leave_nothing_to_do_at_exit():
    with Session({}) as session:
        session.cache.folder("")
        counts = set()
        for number in range(10):
            with Lease(session.cache) as short:
                short.add(["short"])
            session.lease.keep_only([f"key{number}"])
            counts.add(atexit._ncallbacks())

        assert len(counts) == 1
        assert list(users_of(session.cache)) == ["key9"]
