"""A small process beside the child, in the same process group, with its signals blocked.

A signal that it also has was sent to the whole group, as Ctrl-C is, so the child has it already.
If its input ends, its parent was killed: it then kills the child, and removes the run's folder.
"""

import os
import signal
import sys

assert sys.platform != "win32"


def _watch() -> None:
    folder, child = os.fsdecode(bytes.fromhex(sys.stdin.readline())), 0
    for line in sys.stdin:
        word, number = line.split()
        if word == "child":
            child = int(number)
            continue
        if is_pending := int(number) in signal.sigpending():
            signal.sigwait([int(number)])
        print(int(is_pending), flush=True)
    import shutil

    shutil.rmtree(folder, ignore_errors=True)
    if child:
        os.kill(child, signal.SIGKILL)


if __name__ == "__main__":
    _watch()
