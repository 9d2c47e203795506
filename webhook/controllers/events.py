"""Tells a workload's author of refusals, warnings and restarts. Admission tells only the pod's controller."""

import logging
import secrets
from collections import Counter
from collections.abc import Hashable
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
from webhook.runtime.controller import Controller, Runtime

log = logging.getLogger(__name__)

EVENTS_PER_SECOND = 5
_LONGEST_MESSAGE = 1024

_SENT, _DROPPED, _FAILED = (metrics.EVENTS.labels(outcome) for outcome in ("sent", "dropped", "failed"))


Severity = Literal["Normal", "Warning"]


class _News(NamedTuple):
    namespace: str
    owner: Owner
    reason: str
    message: str
    severity: Severity
    backlog: "_Backlog"


class _Backlog:
    """Counts the Events of one sort that wait, so that neither another sort nor one noisy tenant can crowd them out."""

    def __init__(self, in_all: int, in_a_namespace: int, repeat_seconds: float) -> None:
        self._in_all, self._in_a_namespace, self._repeat_seconds = in_all, in_a_namespace, repeat_seconds
        self._waiting = Counter[str]()
        self._told_at: dict[int, float] = {}  # by hash, oldest first. The rate of Events bounds it

    def has_told(self, gist: Hashable, now: float) -> bool:
        while self._told_at and now >= self._told_at[oldest := next(iter(self._told_at))] + self._repeat_seconds:
            del self._told_at[oldest]
        return hash(gist) in self._told_at

    def take(self, namespace: str, gist: Hashable, now: float) -> bool:
        """Returns False if there is no room."""
        if self._waiting.total() >= self._in_all or self._waiting[namespace] >= self._in_a_namespace:
            return False
        self._waiting[namespace] += 1
        self._told_at[hash(gist)] = now
        return True

    def release(self, namespace: str) -> None:
        self._waiting -= Counter([namespace])


class Events(Controller[_News]):
    """Sends Events from every replica, within a budget. One that is dropped or fails is counted, and not sent again."""

    name = "events"

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._rate = RateLimit(EVENTS_PER_SECOND)
        self._happenings = _Backlog(100, 10, repeat_seconds=300)
        self._record = _Backlog(200, 50, repeat_seconds=300)  # of bundles, which comes in bursts
        self._reminders = _Backlog(100, 10, repeat_seconds=3600)  # as long as the API server keeps one, by default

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
        """Queues an Event about that owner, or the workload that controls it. A cluster kind has no namespace."""
        backlog, now = self._record if is_for_the_record else self._happenings, self.clock.monotonic()
        news = _News(namespace, owner, reason, message[:_LONGEST_MESSAGE], severity, backlog)
        if backlog.has_told(news, now):
            return
        if backlog.take(namespace, news, now):
            self.queue.add(news)
        else:
            _DROPPED.inc()

    def remind(self, namespace: str, owner: Owner, reason: str, message: str, gist: Hashable = None) -> bool:
        """Keeps an Event on the owner about a fault that lasts. Call it at each look, and it goes when there is room.

        It is sent again after an hour, or when its `gist` changes, which is by default the message. Returns whether
        it was queued by this call.
        """
        backlog, now, gist = self._reminders, self.clock.monotonic(), (namespace, owner, reason, gist or message)
        news = _News(namespace, owner, reason, message[:_LONGEST_MESSAGE], "Warning", backlog)
        if backlog.has_told(gist, now) or self.queue.is_pending(news) or not backlog.take(namespace, gist, now):
            return False
        self.queue.add(news)
        return True

    def lane_of(self, news: _News) -> str:
        return news.namespace

    async def reconcile(self, news: _News) -> None:
        try:
            await self._rate.turn()
            await self._send(news)
            _SENT.inc()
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
