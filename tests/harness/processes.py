"""Child processes and the ports they listen on."""

import random
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

from tests.harness.waiting import eventually

T = TypeVar("T")

# Below the range that the kernel gives to outgoing connections, so a port stays free while its server restarts.
# Shuffled by the system, so that two test runs differ even if both seed `random`.
_unused_ports = iter(random.SystemRandom().sample(range(15000, 30000), 15000))


def free_port() -> int:
    """A loopback port that is free now, and that this process has not been given before."""
    for port in _unused_ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise RuntimeError("No free port is left.")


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
