"""A machine of its own for the test node: new namespaces and control groups, with no route out.

`run_in_sandbox` is the outside. Run as a program, this module is process 1 of the inside.
"""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.harness import cgroups
from tests.harness.control_plane import SERVICE_NETWORK
from tests.harness.processes import run

HOSTNAME = "node1"
ADDRESS = "10.200.0.1"
STATE_VARIABLE = "IDENTITY_WEBHOOK_TEST_NODE"

NAMESPACES = ["--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid"]
# kubelet insists on these values, and they are machine-wide.
KUBELET_SYSCTLS = {"vm/overcommit_memory": "1", "kernel/panic": "10", "kernel/panic_on_oops": "1"}


def run_in_sandbox(command: list[str], state: Path) -> int:
    """Run `command` inside. Every process, mount and interface in there ends with it."""
    unshare = ["setpriv", "--pdeathsig=KILL", "unshare", *NAMESPACES, "--fork", "--kill-child", "--mount-proc"]
    with cgroups.child_groups(state.name) as groups:
        child = subprocess.Popen(
            [*unshare, sys.executable, "-m", __name__, *command],
            env=os.environ | {STATE_VARIABLE: str(state)},
            preexec_fn=lambda: cgroups.join(groups),
        )
        _leave_interrupts_to_the_command()
        try:
            return child.wait()
        finally:
            child.kill()


def state_directory() -> Path | None:
    """The sandbox's scratch directory, or None outside one."""
    state = os.environ.get(STATE_VARIABLE)
    return Path(state) if state else None


def _init(command: list[str]) -> int:
    state = state_directory()
    # Anywhere else, what follows would rearrange the real machine.
    if state is None or os.getpid() != 1:
        sys.exit("Use: python -m tests.harness.node -- COMMAND...")
    socket.sethostname(HOSTNAME)
    _mount_private_directories(state)
    _shield_sysctls(state)
    run(["mount", "--make-rshared", "/"])
    _set_up_network()
    _leave_interrupts_to_the_command()
    try:
        child = subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"Cannot run {command[0]}: {error.strerror}")
    return _reap_until_exit(child.pid)


def _mount_private_directories(state: Path) -> None:
    run(["mount", "-t", "sysfs", "sysfs", "/sys"])
    cgroups.mount_hierarchies()
    (state / "resolv.conf").write_text("nameserver 127.0.0.1\n")
    run(["mount", "--bind", state / "resolv.conf", "/etc/resolv.conf"])
    run(["mount", "-t", "tmpfs", "tmpfs", "/run"])
    for name in ("lib", "log"):
        (state / name).mkdir()
        run(["mount", "--bind", state / name, f"/var/{name}"])


def _shield_sysctls(state: Path) -> None:
    """Show kubelet stand-ins, so that the machine's own settings stay as they are."""
    for directory in ("/proc/sys/vm", "/proc/sys/kernel"):
        run(["mount", "--bind", "-o", "ro", directory, directory])
    for name, value in KUBELET_SYSCTLS.items():
        stand_in = state / name.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        run(["mount", "--bind", stand_in, f"/proc/sys/{name}"])


def _set_up_network() -> None:
    run(["ip", "link", "set", "lo", "up"])
    run(["ip", "link", "add", "node0", "up", "type", "bridge"])
    run(["ip", "address", "add", f"{ADDRESS}/24", "dev", "node0"])
    # A packet needs some route before kube-proxy's rules get to see it.
    run(["ip", "route", "add", SERVICE_NETWORK, "dev", "node0"])
    for name in ("ipv4/ip_forward", "bridge/bridge-nf-call-iptables"):
        Path("/proc/sys/net", name).write_text("1")


def _leave_interrupts_to_the_command() -> None:
    """Ctrl-C reaches it from the terminal, and it may have a report to print. SIG_IGN would be inherited."""
    signal.signal(signal.SIGINT, lambda *_: None)


def _reap_until_exit(command_pid: int) -> int:
    """Process 1 adopts containerd's shims, which would otherwise pile up as zombies."""
    while True:
        pid, status = os.wait()
        if pid == command_pid:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(_init(sys.argv[1:]))
