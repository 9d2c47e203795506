"""The clock of real `serve` processes, which runs with real time and jumps when a test says so."""

import fcntl
import json
import math
import sys
import tempfile
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from tests.harness import moved_serve
from tests.harness.waiting import eventually

UNREPORTED_SKEW = 25  # seconds. A replica reports a wrong clock only past 30
_NOTICE_SECONDS = 0.1  # a move is written down this long before it holds


class MovedClock:
    """Every replica that was started with its `command()` shares it, also one that starts later.

    The Lease, request timeouts and all that Kubernetes does itself stay on real time. So the API server refuses the
    answer to a PodCertificateRequest once the clock is five minutes ahead, and a serving certificate that is issued
    once it is an hour ahead.
    """

    def __init__(self, parent):
        self.directory = Path(tempfile.mkdtemp(prefix="clock-", dir=parent))
        self._moves = moved_serve.Moves(self.directory)
        self._moves.file.touch()
        self._moves.followers.mkdir()
        for path, mode in (self.directory, 0o777), (self._moves.file, 0o644), (self._moves.followers, 0o777):
            path.chmod(mode)  # a pod runs as another user

    def command(self, replica="", *, moves_api_server=True, python=sys.executable):
        """In place of `identity-webhook`. `replica` is a name for `skew`. A pod must mount `directory` at that path."""
        source = Path(moved_serve.__file__).read_text()
        return python, "-c", source, str(self.directory), replica, "relay" if moves_api_server else "direct"

    def time(self):
        return self.at(time.time())

    def now(self):
        return datetime.fromtimestamp(self.time(), UTC)

    def at(self, moment):
        """What it showed at a real moment, such as a creationTimestamp that the test has read."""
        return moment + self._moves.ahead_at(moment)

    def advance(self, seconds):
        """Returns once every replica has fired the timers that fell due.

        The jump comes as a real second begins, since a creationTimestamp must tell on which side of it it lies.
        """
        assert seconds >= 0, "Only skew() sets a clock back."
        self._move({"from": math.ceil(time.time() + _NOTICE_SECONDS), "ahead": math.ceil(seconds)})

    def advance_to(self, moment):
        self.advance(moment - self.time())

    def advance_until(self, check, step, timeout=60):
        """Like `eventually`, with a jump before each new try. For a period whose start the test cannot see."""
        __tracebackhide__ = True
        tries = 0

        def after_a_step():
            nonlocal tries
            if (tries := tries + 1) > 1:
                self.advance(step)
            return check()

        return eventually(after_a_step, timeout)

    def skew(self, seconds, replica=None):
        """Makes the date of one replica, or of all, wrong by that much. Its timers and the API server stay right."""
        self._move({"from": time.time(), "skew": seconds, "replica": replica})

    @contextmanager
    def skewed(self, seconds):
        self.skew(seconds)
        try:
            yield
        finally:
            self.skew(0)

    def _move(self, move):
        with self._moves.file.open("a") as file:
            file.write(json.dumps(move) + "\n")
        time.sleep(max(0, move["from"] - time.time()))
        made = len(self._moves.until(math.inf))
        eventually(lambda: all(_has_taken(each, made) for each in self._moves.followers.iterdir()))


def _has_taken(receipt, moves):
    with receipt.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(file.read() or 0) >= moves
    return True  # its process has ended


def wait_until_idle(webhook, controller):
    """After `advance`, this shows that the controller has done all that fell due, if that replica runs it."""
    idle = f'identity_webhook_controller_lag_seconds{{controller="{controller}"}} 0.0'
    eventually(lambda: idle in webhook.get("/metrics").text.splitlines())
