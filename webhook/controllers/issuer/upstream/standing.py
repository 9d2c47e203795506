"""Where one replica stands with one upstream: what it was given, what has failed since, and what is worth reporting."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Protocol

from webhook.issuer.intermediates import LONGEST_PAUSE, Cause, Intermediate, Lifetimes, Request, UpstreamError, best_of
from webhook.kube.pace import backoff
from webhook.resources.text import quote
from webhook.runtime.queue import LONGEST_BACKOFF

_PASSING = timedelta(seconds=30)  # for so long, a replica that can sign does not report an upstream's silence
_POLL_SECONDS = 5
# The upstream has answered, so asking again at once would only fill its records.
_ANSWERED = Cause.REFUSED, Cause.BAD_ANSWER, Cause.TOO_SHORT
_OTHER_ROOT = (
    "Its answer leads to {}, which is not the root that signs."
    " Have it sign under the old root until the issued identities have lost the condition SignerChanging."
)


class Upstream(Protocol):
    async def sign(self, request: Request) -> bytes:
        """Returns the intermediate and then any CAs above it, unchecked."""

    async def check(self) -> None:
        """Tries as much as can be tried without having anything signed."""

    async def withdraw(self) -> None:
        """Takes back a request that still waits."""


@dataclass
class Standing:
    """All that is known of one upstream. It does no I/O, and is told the time."""

    upstream: Upstream
    roots: bytes
    is_first_try: bool = True
    intermediates: list[Intermediate] = field(default_factory=list)  # newest first
    asked_under: bytes = b""  # the roots, when the newest came
    signing_root: str = ""  # that new certificates lead to, if this is the upstream that signs
    request: Request | None = None  # while it is pending
    error: UpstreamError | None = None
    failures: int = 0  # in a row
    failing_since: datetime | None = None

    def fit_to_sign(self, now: datetime) -> list[Intermediate]:
        """Gives those in date, less any under a root that running pods may lack, or that has been left."""
        return [each for each in best_of(self.intermediates, now) if self.signing_root in ("", each.authority.root_id)]

    def note_success(self) -> None:
        self.error, self.failures, self.failing_since = None, 0, None

    def note_failure(self, error: UpstreamError, now: datetime) -> float:
        """Returns how long to wait. It is not the queue's back-off, which is too short for one who has said no."""
        self.error, self.failing_since = error, self.failing_since or now
        self.failures += 1
        if error.cause in _ANSWERED:
            self.request = None
            return backoff(self.failures + 4, LONGEST_PAUSE.total_seconds())
        return backoff(self.failures, _POLL_SECONDS if error.cause is Cause.PENDING else LONGEST_BACKOFF)

    def moments(self, lifetimes: Lifetimes) -> list[datetime]:
        """Says when time alone changes what is due, what signs or what is reported."""
        moments = []
        if self.failing_since and self.error and self.error.cause not in _ANSWERED:
            moments.append(self.failing_since + _PASSING)
        for each in self.intermediates:
            moments += each.authority.not_before, each.trusted_at, each.authority.not_after
        return moments + [each.renewal_time(lifetimes) for each in self.intermediates[:1]]

    def worth_reporting(self, lifetimes: Lifetimes, now: datetime) -> UpstreamError | None:
        error = self.error
        if not (usable := self.fit_to_sign(now)):
            if error and error.cause is not Cause.PENDING:
                return error
            if not error and (others := best_of(self.intermediates, now)):
                return UpstreamError(Cause.BAD_ANSWER, _OTHER_ROOT.format(quote(others[0].authority.root.subject)))
            silence = error or UpstreamError(
                Cause.PENDING, "It has given this replica no intermediate that is in date."
            )
            return None if self.is_first_try else silence
        if error and (error.cause in _ANSWERED or now >= (self.failing_since or now) + _PASSING):
            return error
        return usable[0].shortfall(lifetimes.longest)
