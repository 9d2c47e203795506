"""Tells a workload's author of refusals, warnings and restarts. Admission tells only the pod's controller."""

import logging
import re
import secrets
from collections import Counter
from typing import Literal, NamedTuple

from webhook import metrics
from webhook.inject.pod import Pod
from webhook.kube.apis import EVENTS
from webhook.kube.errors import ApiError
from webhook.kube.lookups import top_owner
from webhook.kube.pace import RateLimit
from webhook.resources import names
from webhook.resources.core import Owner
from webhook.resources.status import timestamp
from webhook.runtime.clock import Clock
from webhook.runtime.controller import Controller, Runtime

log = logging.getLogger(__name__)

REPEAT_SECONDS = 300  # the same news about the same owner
_REMIND_SECONDS = 3600  # how long the API server keeps an Event, by default
EVENTS_PER_SECOND = 5
_LONGEST_MESSAGE = 1024

_SENT, _DROPPED, _FAILED = (metrics.EVENTS.labels(outcome) for outcome in ("sent", "dropped", "failed"))


Severity = Literal["Normal", "Warning"]


class _Backlog:
    """Counts the Events of one sort that wait, so that neither another sort nor one noisy tenant can crowd them out."""

    def __init__(self, in_all: int, in_a_namespace: int) -> None:
        self._in_all, self._in_a_namespace, self._waiting = in_all, in_a_namespace, Counter[str]()

    def take(self, namespace: str) -> bool:
        """Returns False if there is no room."""
        if self._waiting.total() >= self._in_all or self._waiting[namespace] >= self._in_a_namespace:
            return False
        self._waiting[namespace] += 1
        return True

    def release(self, namespace: str) -> None:
        self._waiting -= Counter([namespace])


class _News(NamedTuple):
    namespace: str
    owner: Owner
    reason: str
    message: str
    severity: Severity
    backlog: _Backlog
    gist: str  # what makes it other news than the last

    @property
    def topic(self) -> int:
        return hash((self.namespace, self.owner, self.reason, self.gist))


class _Recent:
    """The topics of the last so many seconds. The rate of Events bounds them."""

    def __init__(self, clock: Clock, seconds: float) -> None:
        self._clock, self._seconds = clock, seconds
        self._until: dict[int, float] = {}  # oldest first

    def __contains__(self, news: _News) -> bool:
        now = self._clock.monotonic()
        while self._until and self._until[oldest := next(iter(self._until))] <= now:
            del self._until[oldest]
        return news.topic in self._until

    def add(self, news: _News) -> None:
        self._until.setdefault(news.topic, self._clock.monotonic() + self._seconds)


class Events(Controller[_News]):
    """Sends Events from every replica, within a budget. One that is dropped or fails is counted, and not kept."""

    name = "events"

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._rate = RateLimit(EVENTS_PER_SECOND)
        self._happenings, self._reminders = _Backlog(100, 10), _Backlog(100, 10)
        self._record = _Backlog(200, 50)  # of bundles, which comes in bursts
        self._tried, self._reminded = _Recent(self.clock, REPEAT_SECONDS), _Recent(self.clock, _REMIND_SECONDS)

    def report(self, pod: Pod, namespace: str, reason: str, message: str) -> None:
        """Tells the pod's owner. Whoever creates a bare pod has seen the message, unless a tool restored it."""
        owner = pod.controller
        if owner is None and names.INJECTED in pod.annotations and pod.metadata and pod.metadata.name:
            owner = Owner("v1", "Pod", pod.metadata.name, uid="")  # it has none yet
        if owner and len(repr(owner)) <= _LONGEST_MESSAGE:  # no real owner is longer
            self.tell(namespace, owner, reason, message)

    def tell(
        self,
        namespace: str,
        owner: Owner,
        reason: str,
        message: str,
        severity: Severity = "Warning",
        is_for_the_record: bool = False,
    ) -> None:
        """Queues an Event about that owner, or the workload that controls it. A cluster kind has no namespace.

        One that is for the record is never a repeat: a certificate may enter a bundle twice within a second.
        """
        message = message[:_LONGEST_MESSAGE]
        backlog, gist = (self._record, secrets.token_hex(8)) if is_for_the_record else (self._happenings, message)
        news = _News(namespace, owner, reason, message, severity, backlog, gist)
        if self._is_new(news) and not self._queue_if_room(news):
            _DROPPED.inc()

    def remind(self, namespace: str, owner: Owner, reason: str, message: str, gist: str = "") -> bool:
        """Keeps an Event on the owner about a fault that lasts. Call it at each look, and it goes when there is room.

        It is sent again after an hour, or when its `gist` changes, which is by default the message less its figures.
        Returns whether this call queued it.
        """
        message = message[:_LONGEST_MESSAGE]
        news = _News(namespace, owner, reason, message, "Warning", self._reminders, gist or re.sub(r"\d+", "", message))
        return news not in self._reminded and self._is_new(news) and self._queue_if_room(news)

    def _is_new(self, news: _News) -> bool:
        return news not in self._tried and not self.queue.is_pending(news)

    def _queue_if_room(self, news: _News) -> bool:
        if has_room := news.backlog.take(news.namespace):
            self.queue.add(news)
            self._tried.add(news)
        return has_room

    def lane_of(self, news: _News) -> str:
        return news.namespace

    async def reconcile(self, news: _News) -> None:
        try:
            await self._rate.turn()
            await self._send(news)
            _SENT.inc()
            if news.backlog is self._reminders:
                self._reminded.add(news)
        except ApiError as error:
            _FAILED.inc()
            log.warning("cannot send an Event", extra={"namespace": news.namespace, "error": error})
        finally:
            news.backlog.release(news.namespace)

    async def _send(self, news: _News) -> None:
        owner = await top_owner(self.state.client, news.namespace, news.owner)
        now = timestamp(self.clock.now())
        subject = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": owner.uid}
        event = {
            "metadata": {"name": f"{names.PRODUCT}.{secrets.token_hex(8)}"},
            "involvedObject": subject | {"namespace": news.namespace},
            "type": news.severity,
            "reason": news.reason,
            "message": news.message,
            "source": {"component": names.PRODUCT},
            "reportingComponent": names.PRODUCT,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        # The API server takes an Event about an object with no namespace only in "default".
        await self.writer.create(EVENTS.path(news.namespace or "default"), event)
