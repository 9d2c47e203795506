"""The time, as controllers know it."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from webhook import metrics
from webhook.kube.reader import Reader
from webhook.resources.status import NotReady, Reason

log = logging.getLogger(__name__)

_NEGLIGIBLE_SECONDS = 30  # half of what a workload's certificate is backdated by
# Up to this, whichever clock is right, a certificate that the earlier one dates is valid and not yet due for renewal.
_TOLERABLE_SECONDS = 15 * 60


class ClockSkew(NotReady):
    """Our clock and the API server's disagree, and nothing tells which is right."""

    def __init__(self, message: str) -> None:
        super().__init__(Reason.ISSUER_UNAVAILABLE, message)


class Readings(NamedTuple):
    """One moment by two clocks, in seconds since the epoch. They are equal unless the difference matters."""

    own: float
    api_server: float

    @property
    def skew(self) -> float:
        return self.own - self.api_server

    @property
    def is_tolerable(self) -> bool:
        return abs(self.skew) <= _TOLERABLE_SECONDS

    def dates(self) -> tuple[datetime, datetime]:
        """Returns the earlier and the later."""
        return datetime.fromtimestamp(min(self), UTC), datetime.fromtimestamp(max(self), UTC)

    def agreed(self) -> datetime:
        """Returns the time by which to date a certificate or destroy a key, or raises ClockSkew."""
        if not self.is_tolerable:
            side = "ahead of" if self.skew > 0 else "behind"
            raise ClockSkew(
                f"This replica's clock is more than {_TOLERABLE_SECONDS // 60} minutes {side} the API server's,"
                " so it signs nothing. Set whichever is wrong."
            )
        return datetime.fromtimestamp(min(self), UTC)


class Clock:
    """Every date and every period of a controller comes from the one clock that it was given, so a test can move it.

    Waiting for a request, and sharing the processor, are matters of real time and do not use it.
    """

    def time(self) -> float:
        """Returns the seconds since the epoch."""
        return time.time()

    def readings(self) -> Readings:
        """Gives a second opinion too, for a decision that cannot be taken back. A plain clock has none."""
        return Readings(now := self.time(), now)

    def monotonic(self) -> float:
        return time.monotonic()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> asyncio.Handle:
        return asyncio.get_running_loop().call_later(seconds, callback)

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.time(), UTC)

    def api_server_now(self) -> datetime:
        """Dates an event that a pod's creationTimestamp will be held against, where even a few seconds matter."""
        return self.now()

    async def sleep(self, seconds: float) -> None:
        is_over = asyncio.Event()
        self.call_later(seconds, is_over.set)
        await is_over.wait()


class CheckedClock(Clock):
    """The machine's clock, held against the `Date` of the API server's last answer.

    Its time is the earlier of the two, so nothing ends until both say that it should. The server's is carried forward
    by the monotonic clock, so a jump of ours shows at the very next reading. The Lease brings an answer every 2 s.
    """

    def __init__(self, own: Clock, client: Reader) -> None:
        self._own = own
        self._server_offsets: tuple[float, float] | None = None  # its time less our monotonic: at least, and at most
        self._reported = False, True  # whether the clocks differ, and whether that is tolerable
        client.report_dates_to(self)
        metrics.CLOCK_SKEW.samples = lambda: [((), self.readings().skew)]

    def time(self) -> float:
        return min(self.readings())

    def readings(self) -> Readings:
        own, now = self._own.time(), self.monotonic()
        if self._server_offsets is None:
            return Readings(own, own)
        least, most = self._server_offsets
        nearest = min(max(own, now + least), now + most)
        return Readings(own, nearest if abs(own - nearest) > _NEGLIGIBLE_SECONDS else own)

    def api_server_now(self) -> datetime:
        """Our own time if the server may have it too. Otherwise the latest that it may have.

        If the two are far apart, the server's may be the wrong one, and a stored date would outlast its repair.
        """
        if self._server_offsets is None or not self.readings().is_tolerable:
            return self.now()
        own, now, (least, most) = self._own.time(), self.monotonic(), self._server_offsets
        return datetime.fromtimestamp(own if now + least <= own <= now + most else now + most, UTC)

    def monotonic(self) -> float:
        return self._own.monotonic()

    def call_later(self, seconds: float, callback: Callable[[], object]) -> asyncio.Handle:
        return self._own.call_later(seconds, callback)

    def heard(self, date: float, asked_at: float) -> None:
        """The server wrote that date, cut to a whole second, at some moment between the request and now."""
        self._server_offsets = date - self.monotonic(), date + 1 - asked_at
        readings = self.readings()
        if (verdict := (bool(readings.skew), readings.is_tolerable)) != self._reported:
            self._reported = verdict
            if readings.skew:
                log.error("the clock differs from the API server's", extra={"seconds_ahead": round(readings.skew)})
            else:
                log.info("the clock agrees with the API server's again")
