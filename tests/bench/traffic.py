"""Admissions at a steady rate, from a process of their own.

Each request has its moment on a fixed schedule, and its latency counts from that moment, even if it could not be sent
until later. So a stall of the server delays every request that fell due during it, as it would in a cluster.
"""

import itertools
import multiprocessing
import os
import select
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from typing import NamedTuple

from tests.bench.report import percentile
from tests.bench.reviews import Connection

RATE = 500  # a second
_CONNECTIONS = 64
_LONGEST_SECONDS = 600


class Sample(NamedTuple):
    """Times are those of the wall clock, which the API server's audit log uses too."""

    due: float
    sent: float
    answered: float


class Samples(list):
    def during(self, *windows):
        return Samples(each for each in self if any(start <= each.due <= end for start, end in windows))

    @property
    def p99_ms(self):
        return percentile([each.answered - each.due for each in self], 99) * 1000

    @property
    def summary(self):
        """If requests were sent about as late as they were answered, the client held them up, not the server."""
        late = percentile([each.sent - each.due for each in self], 99) * 1000
        worst = max(each.answered - each.due for each in self) * 1000
        return f"{len(self):,} requests; worst {worst:.1f} ms; p99 of late sending {late:.1f} ms"


@contextmanager
def steady_traffic(port, reviews):
    """Yields Samples, which are filled in, and every reply verified, when the block ends."""
    context, samples = multiprocessing.get_context("spawn"), Samples()
    ours, theirs = context.Pipe()
    with ProcessPoolExecutor(1, context) as pool:
        client = pool.submit(_send, port, [review.body for review in reviews], theirs)
        while not ours.poll(0.1) and not client.done():
            pass
        try:
            yield samples
        finally:
            ours.send("stop")
        measured, replies = client.result()
    samples += measured
    for index, reply in replies:
        reviews[index].verify(reply)


def _send(port, bodies, parent):
    client = _Client(port, bodies)
    # It shares a core with the control plane, and its own lateness would count as the server's. This needs root.
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    parent.send("started")
    start = time.time()
    for number in range(_LONGEST_SECONDS * RATE):
        if number % 50 == 0 and parent.poll():
            return client.finish()
        client.send_at(start + number / RATE, number % len(bodies))
    raise TimeoutError(f"The traffic was not stopped within {_LONGEST_SECONDS} s.")


class _Client:
    """On select, whose timeout is in microseconds. An event loop's whole milliseconds would pad the quiet p99."""

    def __init__(self, port, bodies):
        self._bodies, self._busy = bodies, {}
        self._idle = deque(Connection(port) for _ in range(_CONNECTIONS))
        self._samples, self._replies = [], set()
        for connection, body in zip(itertools.cycle(self._idle), bodies):
            connection.ask(body)  # the handshakes, and each review's first sight, are not measured

    def send_at(self, due, index):
        while (wait := due - time.time()) > 0:
            self._receive(wait)
        while not self._idle:
            self._await_reply()
        connection = self._idle.popleft()
        self._busy[connection.sock] = connection, index, due, time.time()
        connection.post(self._bodies[index])

    def finish(self):
        while self._busy:
            self._await_reply()
        return self._samples, self._replies

    def _await_reply(self):
        assert self._receive(30), "No reply in 30 s."

    def _receive(self, timeout):
        readable, _, _ = select.select(self._busy, [], [], timeout)
        for sock in readable:
            connection, index, due, sent = self._busy.pop(sock)
            self._replies.add((index, connection.reply()))
            self._samples.append(Sample(due, sent, time.time()))
            self._idle.append(connection)
        return readable
