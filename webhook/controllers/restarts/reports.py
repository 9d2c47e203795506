"""What is said of restarts: in Events, in the log, in metrics, and in the status of the resources."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from msgspec import structs

from webhook import metrics
from webhook.controllers.events import Events, Severity
from webhook.controllers.restarts.due import Due
from webhook.controllers.restarts.journal import Journal, Restart, WorkloadRef, key_of
from webhook.resources.kinds import Key, Resource
from webhook.resources.status import RESTART_BLOCKED, RESTART_FAILED, Condition, HeldRestarts, Status, timestamp
from webhook.resources.text import count, printable, quote, some
from webhook.runtime.manager import Manager
from webhook.runtime.status import with_condition

log = logging.getLogger(__name__)

_STARTED, _DONE, _FAILED = (metrics.RESTARTS.labels(outcome) for outcome in ("started", "done", "failed"))
_STOPPED = "Restarts for this change have stopped in that namespace until it rolls out, or the contents change again."
_PAUSED = "Other namespaces wait for a while."
_MOST_NAMED, _LONGEST_REASON = 100, 400  # so that no tenant can make a status too large to store
_CATCH_UP_SECONDS = 30  # after its first quiet period, for a new leader to check the workloads that were left
_NAMES_SECONDS = 10  # between two writes that change only which workloads are left


class _Report(NamedTuple):
    """Our part of one resource's status."""

    conditions: tuple[Condition, ...] = ()
    held: HeldRestarts | None = None

    def is_part_of(self, other: "_Report") -> bool:
        """Whether it names fewer workloads, and no other failure."""
        names, others = (set((each.held and each.held.workloads) or ()) for each in (self, other))
        failures, known = ({c.message for c in each.conditions if c.type == RESTART_FAILED} for each in (self, other))
        return names < others and failures <= known


class RestartReports:
    """Tells of each restart, and contributes `heldRestarts`, RestartFailed and RestartBlocked to the statuses."""

    def __init__(
        self,
        manager: Manager,
        events: Events,
        journal: Journal,
        write_again: Callable[[Key], None],
        quiet_seconds: float,
    ) -> None:
        self._events, self._journal, self._write_again = events, journal, write_again
        self._clock, self._caught_up_at = manager.clock, manager.clock.monotonic() + quiet_seconds + _CATCH_UP_SECONDS
        self._reports: dict[Key, _Report] | None = None  # None: the journal has not been read
        self._named_at: dict[Key, float] = {}
        self._carried_over: set[Key] = set()  # those that meanwhile keep what the last leader said
        manager.statuses.add_contributor(self._with_report)

    def began(self, restart: Restart) -> None:
        _STARTED.inc()
        log.info("restarting", extra={"workload": str(restart.workload), "detail": _reason(restart)})
        self._tell(restart, "Restarted", f"Restarted, since {_reason(restart)}.", "Normal")

    def ended(self, restart: Restart) -> None:
        (_FAILED if restart.failure or restart.in_vain else _DONE).inc()
        if restart.in_vain:
            self.blocked(Due(restart.workload, uid=restart.uid), restart.in_vain)
        if restart.failure:
            log.warning("a restart failed", extra={"workload": str(restart.workload), "detail": restart.failure})
            message = f"It was restarted, since {_reason(restart)}, and did not roll out: {restart.failure}."
            self._tell(restart, RESTART_FAILED, f"{message} {_STOPPED}" if restart.changes else message, "Warning")

    def deleted(self, due: Due, pod: str) -> None:
        log.info("deleted a pod", extra={"workload": str(due.workload), "detail": pod})
        message = f"Deleted pod {quote(pod)}, since {due.gravest} and the rollout was stuck behind an unready pod."
        self._events.tell(due.workload.namespace, due.workload.as_owner(due.uid), "PodDeleted", message, "Normal")

    def blocked(self, due: Due, why: str) -> None:
        """Call it at each look, for as long as that lasts, which may be weeks."""
        workload, pod = due.workload, due.gravest if due.certificates else None
        need = f"It needs a restart, since {pod}, but" if pod else "Its pods are due for a restart, but it"
        message, gist = f"{need} is left alone: {why}.", pod.faults[0].kind if pod else ""
        if self._events.remind(workload.namespace, workload.as_owner(due.uid), RESTART_BLOCKED, message, gist):
            log.warning("will not restart", extra={"workload": str(workload), "detail": message})

    def update_statuses(self, left: Iterable[tuple[Due, str]], paused_until: Mapping[Key, float]) -> None:
        """`left` are the workloads that are due and left alone, each with the reason."""
        failures, reasons = defaultdict[Key, list[Restart]](list), defaultdict[Key, dict[WorkloadRef, str]](dict)
        for restart in self._journal.failed.values():
            for origin in {*restart.changes, *filter(None, [restart.identity])}:
                failures[key_of(origin, restart.workload.namespace)].append(restart)
        for due, why in left:
            for origin in due.origins:
                reasons[key_of(origin, due.workload.namespace)][due.workload] = why
        reports = {
            key: _report(key, failures[key], reasons[key], paused_until.get(key)) for key in {*failures, *reasons}
        }
        before, self._reports, now = self._reports or {}, reports, self._clock.monotonic()
        self._named_at = {key: at for key, at in self._named_at.items() if now < at + _NAMES_SECONDS}
        for key in {*reports, *before, *self._carried_over}:
            old, new = before.get(key, _Report()), reports.get(key, _Report())
            if key in self._named_at and _without_names(old) == _without_names(new):
                reports[key] = old
            elif key in self._carried_over or old != new:
                self._named_at[key] = now
                self._write_again(key)
        self._carried_over.clear()

    async def _with_report(self, resource: Resource, last: Status) -> Status:
        ours = RESTART_FAILED, RESTART_BLOCKED
        inherited = _Report(tuple(filter(None, map(last.condition, ours))), last.held_restarts)
        report = (self._reports or {}).get(resource.key, _Report())
        is_catching_up = self._clock.monotonic() < self._caught_up_at and report.is_part_of(inherited)
        if any(inherited) and (self._reports is None or is_catching_up):
            report = inherited
            self._carried_over.add(resource.key)
        others = tuple(each for each in resource.status.conditions if each.type not in ours)
        status = structs.replace(resource.status, conditions=others, held_restarts=report.held)
        for condition in report.conditions:
            status = with_condition(status, condition)
        return status

    def _tell(self, restart: Restart, reason: str, message: str, severity: Severity) -> None:
        self._events.tell(restart.workload.namespace, restart.workload.as_owner(restart.uid), reason, message, severity)


def _reason(restart: Restart) -> str:
    changed = sorted(set(restart.changes).difference(restart.missed))
    reasons = [f"{some(changed, 3)} changed"] if changed else []
    reasons += [f"a pod started without {some(sorted(restart.missed), 3)}"] if restart.missed else []
    reasons += (
        [f"its certificate from {restart.identity} {restart.fault or 'is in its last third'}"]
        if restart.identity
        else []
    )
    return " and ".join(reasons)


def _report(key: Key, failed: list[Restart], reasons: dict[WorkloadRef, str], paused_until: float | None) -> _Report:
    origin, named = str(key.origin), _some_of_each_namespace(reasons)
    held = HeldRestarts(
        workloads={printable(str(each)): reasons[each][:_LONGEST_REASON] for each in named} or None,
        stopped_in=tuple(sorted({each.workload.namespace for each in failed if origin in each.changes})) or None,
        paused_until=timestamp(datetime.fromtimestamp(paused_until, UTC)) if paused_until else None,
    )
    conditions = [_failed(origin, failed)] if failed else []
    if reasons:
        listed = printable(some(map(str, named)))
        message = f"{count(len(reasons), 'workload')} left alone: {listed}. status.heldRestarts says why."
        conditions.append(Condition(type=RESTART_BLOCKED, status="True", reason="WorkloadsLeft", message=message))
    return _Report(tuple(conditions), None if held == HeldRestarts() else held)


def _some_of_each_namespace(workloads: Iterable[WorkloadRef]) -> list[WorkloadRef]:
    by_namespace = defaultdict[str, list[WorkloadRef]](list)
    for each in sorted(workloads):
        by_namespace[each.namespace].append(each)
    return list(islice(filter(None, chain.from_iterable(zip_longest(*by_namespace.values()))), _MOST_NAMED))


def _without_names(report: _Report) -> tuple[object, ...]:
    conditions = [each if each.type == RESTART_FAILED else each.type for each in report.conditions]
    return conditions, report.held and structs.replace(report.held, workloads=None)


def _failed(origin: str, failed: list[Restart]) -> Condition:
    sentences = [f"{some(sorted(str(each.workload) for each in failed))} did not roll out after a restart."]
    sentences += [_STOPPED] if any(origin in each.changes for each in failed) else []
    sentences += [_PAUSED] if any(origin in each.holds_others for each in failed) else []
    return Condition(type=RESTART_FAILED, status="True", reason="RolloutFailed", message=" ".join(sentences))
