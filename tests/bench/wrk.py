"""Server CPU per request, under load from wrk."""

import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from tests.bench import floor
from tests.bench.machine import cpu_seconds
from tests.bench.reviews import Connection
from tests.bench.servers import Floor
from tests.harness.processes import run
from tests.harness.programs import system_program

CONNECTIONS = 32
_SCRIPT = Path(__file__).with_name("wrk.lua")
# Each run pays for its handshakes. In a shorter one they would pass for the cost of requests, and shrink every round.
_WARM_UP_SECONDS = 0.6


class Load:
    """One server and the reviews that it gets in turn."""

    def __init__(self, directory, server, reviews):
        self._server, self.review_bytes = server, len(reviews[0].body)
        with tempfile.NamedTemporaryFile(dir=directory, delete=False) as file:
            file.writelines(b"%s\n%s\n" % exchange for exchange in _verified_exchanges(server, reviews))
        self._exchanges, self._fewest = file.name, len(reviews)
        self._estimate = self._warm_up()
        self.rounds = []  # microseconds per request

    @property
    def median(self):
        return statistics.median(self.rounds)

    def ratio_to(self, base):
        """Round by round, since a shared machine's speed drifts from one second to the next."""
        return statistics.median(ours / theirs for ours, theirs in zip(self.rounds, base.rounds, strict=True))

    def run_round(self, seconds):
        # At least one pass over the reviews, or a cache could hold all that a short round sends.
        count = max(round(seconds / self._estimate), self._fewest)
        self.rounds.append(self._cpu_seconds_for(count) / count * 1e6)

    def _warm_up(self):
        count = self._fewest
        while (spent := self._cpu_seconds_for(count)) < _WARM_UP_SECONDS:
            count *= 3
        return spent / count

    def _cpu_seconds_for(self, count):
        options = ["--threads=1", f"--connections={CONNECTIONS}", "--duration=120s", f"--script={_SCRIPT}"]
        url = f"https://127.0.0.1:{self._server.port}"
        before = cpu_seconds(self._server)
        run([system_program("wrk", "wrk"), *options, url, "--", self._exchanges, count])
        return cpu_seconds(self._server) - before


def _verified_exchanges(server, reviews):
    with closing(Connection(server.port)) as connection:
        for review in reviews:
            if isinstance(server, Floor):
                yield review.body, floor.REPLY
            else:
                reply = connection.ask(review.body)
                review.verify(reply)
                yield review.body, reply
