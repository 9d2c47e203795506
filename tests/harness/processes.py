"""Child processes and the ports they listen on."""

import random
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self, TypeVar

from tests.harness.waiting import eventually

T = TypeVar("T")

# Below the range that the kernel gives to outgoing connections, so a port stays free while its server restarts.
_PORTS = range(15000, 30000)
_BLOCK_SIZE = 50


def free_port() -> int:
    """A loopback port that is free now, and that no running test process, this one included, has been given."""
    with _port_lock:
        return next(_unused_ports)


def _claim_ports() -> Iterator[int]:
    """A process claims a block of ports by holding the first one until it ends."""
    blocks = _PORTS[::_BLOCK_SIZE]
    with ExitStack() as claims:
        for first in random.SystemRandom().sample(blocks, len(blocks)):
            if claim := _bind(first):
                claims.enter_context(claim)
                for port in range(first + 1, first + _BLOCK_SIZE):
                    if probe := _bind(port):
                        probe.close()
                        yield port
    raise RuntimeError("No free port is left.")


def _bind(port: int) -> socket.socket | None:
    bound = socket.socket()
    try:
        bound.bind(("127.0.0.1", port))
    except OSError:
        bound.close()
        return None
    return bound


_unused_ports, _port_lock = _claim_ports(), threading.Lock()


def run(
    command: Sequence[object], *, input: str | None = None, check: bool = True, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a command to its end. A failure shows what the command printed, which CalledProcessError does not."""
    words = [str(word) for word in command]
    result = subprocess.run(words, input=input or "", env=env, capture_output=True, text=True)
    if check and result.returncode:
        raise AssertionError(f"{' '.join(words)} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


class Process:
    """A background program, started at once, whose output is appended to a file. `env` is its whole environment."""

    def __init__(
        self,
        command: Sequence[object],
        log_file: Path,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.command = [str(word) for word in command]
        self.log_file = log_file
        with log_file.open("ab") as log:
            self._child = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, cwd=cwd
            )
        self.pid = self._child.pid

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def wait_until(self, ready: Callable[[], T | None], timeout: float = 90) -> T:
        """Like `eventually`, but gives up as soon as the program exits, and shows the end of its log."""

        def ready_and_running() -> T | None:
            if not self.running:
                raise RuntimeError(f"It exited with {self._child.returncode}.")
            return ready()

        try:
            return eventually(ready_and_running, timeout)
        except (AssertionError, RuntimeError) as error:
            tail = "\n".join(self.log().splitlines()[-20:])
            raise RuntimeError(f"{self.command[0]} is not ready. {error}\nEnd of {self.log_file}:\n{tail}") from None

    def send_signal(self, number: int) -> None:
        self._child.send_signal(number)

    def wait(self, timeout: float = 30) -> int:
        return self._child.wait(timeout)

    def stop(self, timeout: float = 30) -> int:
        """SIGTERM, then SIGKILL if that takes too long. Returns the exit code."""
        self._child.terminate()
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self._child.kill()
        return self.wait()
