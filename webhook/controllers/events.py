"""Tells a workload's author of refusals, warnings and restarts. Admission tells only the pod's controller."""

import logging
import secrets
from collections import Counter
from typing import Literal, NamedTuple

from webhook import metrics
from webhook.inject.pod import Pod
from webhook.kube.apis import EVENTS
from webhook.kube.errors import ApiError
from webhook.kube.lookups import top_owner, uid_of_pod
from webhook.kube.pace import RateLimit
from webhook.resources import names
from webhook.resources.core import Owner
from webhook.resources.status import timestamp
from webhook.runtime.controller import Controller, Runtime

log = logging.getLogger(__name__)

REPEAT_SECONDS = 300  # the same news about the same owner
EVENTS_PER_SECOND = 5
_BACKLOG = 100
_BACKLOG_PER_NAMESPACE = 10  # so that one noisy tenant cannot crowd out the others
# The record of bundles comes in bursts. It has a backlog of its own, so that it crowds out no warning.
_LIMITS = {False: (_BACKLOG, _BACKLOG_PER_NAMESPACE), True: (200, 50)}
_MOST_TOLD = 2048
_LONGEST_MESSAGE = 1024

_SENT, _DROPPED, _FAILED = (metrics.EVENTS.labels(outcome) for outcome in ("sent", "dropped", "failed"))


Severity = Literal["Normal", "Warning"]


class _News(NamedTuple):
    namespace: str
    owner: Owner
    reason: str
    message: str
    severity: Severity
    is_for_the_record: bool


class Events(Controller[_News]):
    """Sends Events from every replica, within a budget. One that is dropped or fails is counted, and not sent again."""

    name = "events"

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._rate = RateLimit(EVENTS_PER_SECOND)
        self._backlogs = {False: Counter[str](), True: Counter[str]()}  # by whether they are for the record
        self._told_at: dict[int, float] = {}  # by hash, oldest first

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
    ) -> bool:
        """Queues an Event about that owner, or the workload that controls it. Returns False if there is no room.

        A cluster kind has no namespace. A Pod needs no UID.
        """
        news = _News(namespace, owner, reason, message[:_LONGEST_MESSAGE], severity, is_for_the_record)
        now, backlogs = self.clock.monotonic(), self._backlogs[is_for_the_record]
        if now - self._told_at.get(hash(news), -REPEAT_SECONDS) < REPEAT_SECONDS:
            return True
        in_all, in_one = _LIMITS[is_for_the_record]
        if backlogs.total() >= in_all or backlogs[namespace] >= in_one:
            _DROPPED.inc()
            return False
        self.queue.add(news)
        backlogs[namespace] += 1
        self._told_at.pop(hash(news), None)
        self._told_at[hash(news)] = now
        if len(self._told_at) > _MOST_TOLD:
            del self._told_at[next(iter(self._told_at))]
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
            self._backlogs[news.is_for_the_record] -= Counter([news.namespace])

    async def _send(self, news: _News) -> None:
        owner = await top_owner(self.state.client, news.namespace, news.owner)
        uid, now = owner.uid, timestamp(self.clock.now())
        if owner.kind == "Pod" and not uid:  # `kubectl describe` shows only the Events that name it
            uid = await uid_of_pod(self.state.client, news.namespace, owner.name)
        subject = {"apiVersion": owner.api_version, "kind": owner.kind, "name": owner.name, "uid": uid}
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
