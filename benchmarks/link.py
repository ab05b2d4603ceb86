"""Real TCP, with delay, loss or a bottleneck. It needs root, vde-switch and vde-wirefilter."""

import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from support.programs import wait_until

NEAR, FAR = "192.0.2.1", "192.0.2.2"  # reserved for documentation, and only in our namespaces
_PAYLOAD, _QUEUE_MS = 1448, 100
_HEADERS = 66  # Ethernet, IP, and TCP with timestamps


class Link(NamedTuple):
    far_side: list  # put before a command, to run it at the other end

    def received(self):
        """The bytes that have arrived at this end, without the packets' headers."""
        lines = Path("/proc/net/dev").read_text().splitlines()
        [fields] = [line.split(":")[1].split() for line in lines if "near:" in line]
        return int(fields[0]) - _HEADERS * int(fields[1])


def enter_a_network_namespace():
    """Start this script again where loopback is the only network."""
    if "DSFETCH_IN_NAMESPACE" not in os.environ:
        os.environ["DSFETCH_IN_NAMESPACE"] = "1"
        os.execvp("unshare", ["unshare", "--net", sys.executable, *sys.argv])
    _sh("ip link set lo up")


@contextmanager
def shaped_link(congestion_control, round_trip_ms, loss_percent=0, rate=0):
    """The loss applies in each direction. `rate` limits the payload that comes from the far end."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())

        def start(command):
            process = subprocess.Popen(
                command.split(),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            stack.callback(process.wait)
            stack.callback(process.terminate)
            return process

        def has_carrier(name):
            return "NO-CARRIER" not in _sh(f"ip link show {name}")

        for name in ("near", "far"):
            _sh(f"ip tuntap add {name} mode tap && ip link set {name} txqueuelen 10000 up")
        stack.callback(_sh, "ip link delete near")
        holder = start("unshare --net sleep infinity")
        start(f"vde_switch --hub --tap near --sock {folder}/hub")
        wait_until(lambda: has_carrier("near") and os.path.exists(f"{folder}/hub/ctl"))
        start(f"wirefilter -v {folder}/hub:tap://far -d {round_trip_ms / 2} -l {loss_percent}")
        wait_until(lambda: has_carrier("far"))
        far_side = ["nsenter", "--target", str(holder.pid), "--net"]
        _sh(f"ip link set far netns {holder.pid}")
        ends = {"near": ("", NEAR, FAR), "far": (" ".join(far_side), FAR, NEAR)}
        for name, (there, own, other) in ends.items():
            # Fixed addresses, so that no run pays for a lost ARP packet.
            _sh(f"{there} ip link set {name} address 02:00:00:00:00:0{own[-1]} up")
            _sh(f"{there} ip address add {own}/30 dev {name}")
            _sh(f"{there} ip neighbour add {other} lladdr 02:00:00:00:00:0{other[-1]} dev {name}")
            _sh(f"{there} ip route add {other} dev {name} congctl {congestion_control}")
            _sh(f"{there} sh -c 'echo 1 > /proc/sys/net/ipv4/tcp_no_metrics_save'")
        if rate:
            bits = int(8 * rate * (_PAYLOAD + _HEADERS) / _PAYLOAD)
            bucket = f"tbf rate {bits} burst {max(rate // 100, 8000)} latency {_QUEUE_MS}ms"
            _sh(f"{' '.join(far_side)} tc qdisc add dev far root {bucket}")
        yield Link(far_side)


def _sh(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout
