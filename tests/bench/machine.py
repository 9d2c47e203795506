"""Cores, the network, and what Linux says that a process has used."""

import ctypes
import os
import platform
import re
import sys
import time
from pathlib import Path

from tests.harness.processes import run
from tests.harness.programs import system_program

*OTHER_CORES, SERVER_CORE = sorted(os.sched_getaffinity(0))
# Goes before a server's command. Everything else inherits the other cores from the benchmark.
ON_SERVER_CORE = ("taskset", "--cpu-list", SERVER_CORE)

_LIBC = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNET = 0x40000000


def description():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": processor[1] if processor else platform.machine(),
        "python": platform.python_version(),
        "load_average": os.getloadavg()[0],
        "server_core": SERVER_CORE,
        "other_cores": OTHER_CORES,
    }


def leave_network():
    """From here on this thread and all that it starts have only loopback. The peer listens on every interface."""
    if _LIBC.unshare(_CLONE_NEWNET):
        sys.exit(f"--peer needs root, to make a network namespace: {os.strerror(ctypes.get_errno())}")
    run([system_program("ip", "iproute2"), "link", "set", "lo", "up"])


def cpu_seconds(process):
    """User and system time, over all its threads."""
    clock = ctypes.c_int()
    assert _LIBC.clock_getcpuclockid(process.pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def resident_mib(process):
    return _status_mib(process, "VmRSS")


def peak_mib(process):
    return _status_mib(process, "VmHWM")


def forget_peak(process):
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def _status_mib(process, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
