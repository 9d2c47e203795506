"""Events for the workloads that need a restart which they will not get from us."""

from collections.abc import Sequence
from math import inf

from webhook.controllers.restarts.due import Due
from webhook.controllers.restarts.journal import WorkloadRef
from webhook.controllers.restarts.reports import RestartReports
from webhook.kube.pace import paced
from webhook.runtime.clock import Clock

_EVENT_SECONDS = 3600  # how long the API server keeps one, by default
_PER_PASS = 3  # well within the rate at which Events are sent, so that none is dropped


class Reminders:
    """Keeps an Event on each such workload for as long as that lasts, which may be weeks."""

    def __init__(self, clock: Clock, reports: RestartReports) -> None:
        self._clock, self._reports = clock, reports
        self._told: dict[WorkloadRef, tuple[float, str]] = {}  # when, and of which kind of fault

    async def send(self, blocked: Sequence[tuple[Due, str]]) -> None:
        """Takes them all, each with the reason. Those that have waited longest go first, one in a namespace."""
        now, told, first = self._clock.monotonic(), {}, dict[str, tuple[float, Due, str]]()
        async for due, why in paced(blocked):
            at, kind = told[due.workload] = self._told.get(due.workload, (-inf, ""))
            is_time = kind != _fault_of(due) or now >= at + _EVENT_SECONDS
            if is_time and at < first.get(due.workload.namespace, (inf,))[0]:
                first[due.workload.namespace] = at, due, why
        self._told = told
        for _, due, why in sorted(first.values(), key=lambda each: each[0])[:_PER_PASS]:
            self._told[due.workload] = now, _fault_of(due)
            self._reports.blocked(due.workload, due.uid, why, since=str(due.gravest) if due.certificates else None)


def _fault_of(due: Due) -> str:
    return due.gravest.faults[0].kind if due.certificates else ""
