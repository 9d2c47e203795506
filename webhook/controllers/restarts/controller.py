"""Looks for workloads that are due about once a second, and restarts them in their turn."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import TYPE_CHECKING, Literal, NamedTuple

from webhook import metrics
from webhook.admission import Admission
from webhook.controllers.events import Events
from webhook.controllers.pods.missed import MissedPods
from webhook.controllers.restarts.due import Due, DueWorkloads, Findings
from webhook.controllers.restarts.journal import Journal, Restart, WorkloadRef
from webhook.controllers.restarts.pruning import JournalPruner
from webhook.controllers.restarts.reports import RestartReports
from webhook.controllers.restarts.restarter import NotYet, Restarter
from webhook.controllers.restarts.scheduler import RestartScheduler, still_to_do
from webhook.kube.pace import backoff, paced
from webhook.resources.kinds import Key
from webhook.runtime.controller import Controller
from webhook.runtime.manager import Manager
from webhook.workloads.dry_run import as_the_webhook
from webhook.workloads.restart import Obstacle, Preflight
from webhook.workloads.restart_policy import RestartSettings
from webhook.workloads.rolling import against_kind
from webhook.workloads.usage import Usages

if TYPE_CHECKING:
    from webhook.controllers.pods.certificates import OutdatedCertificates

_POLL_SECONDS = 1
_MOST_OUT_OF_TURN = 10  # overdue workloads that roll beyond the usual number
_JUST_CREATED_SECONDS = 300  # a pod that lacks a name so soon came before its Service, in one manifest
_NO_BETTER = "a new pod would get no better certificate yet. Run: identity-webhook doctor"
_LONGEST_DELAY = 300  # a blocked workload may stay so for weeks, and each try is several requests


class _Delay(NamedTuple):
    since: float
    until: float
    tries: int
    why: str | None
    is_blocked: bool  # or else it may yet get there by itself


class _Standing(NamedTuple):
    """Where a workload that is due stands, in one pass."""

    due: Due
    state: Literal["waiting", "blocked"] | None  # in the metric
    why: str | None  # it is left alone
    wants_a_turn: bool = False


class RestartController(Controller[WorkloadRef | None]):
    """The key None finds the workloads that are due, and queues those whose turn it is. A workload's key restarts it.

    One that cannot begin gives up its turn and is delayed, so that it never holds up the others.
    """

    name, first_keys = "restarts", (None,)

    def __init__(
        self,
        manager: Manager,
        usages: Usages,
        missed: MissedPods,
        admission: Admission,
        events: Events,
        write_status: Callable[[Key], None],
        certificates: "OutdatedCertificates | None",
        settings: RestartSettings,
    ) -> None:
        self.workers = settings.concurrent + _MOST_OUT_OF_TURN + 1  # so that slow dry runs never hold up the planning
        super().__init__(manager)
        self._pods, self._settings, self._journal = usages.pods, settings, manager.start(Journal(manager))
        self._due = DueWorkloads(manager, usages, missed, certificates, settings)
        self._scheduler, self._pruner = (
            RestartScheduler(settings.timeout_seconds),
            JournalPruner(self._journal, self._due),
        )
        self._reports = RestartReports(manager, events, self._journal, write_status, settings.quiet_seconds)
        self._new = certificates.new if certificates else None
        preflight = Preflight(self.state, admission, self.writer, self.clock, self._new, as_the_webhook)
        self._restarter = Restarter(preflight, self._journal, self._reports, settings.timeout_seconds)
        self._found = Findings()
        self._to_begin: dict[WorkloadRef, Due] = {}
        self._delays: dict[WorkloadRef, _Delay] = {}
        self._opening = 0.0  # of the next window, or of the one that is open

    async def run(self) -> None:
        await self._journal.is_loaded.wait()
        for workload in self._journal:
            if (restart := self._journal.get(workload)) and restart.is_under_way:
                self._scheduler.active[workload] = restart.at.timestamp()
                self.queue.add(workload)
        try:
            await super().run()
        finally:
            metrics.RESTART_WORKLOADS.samples = tuple

    async def reconcile(self, workload: WorkloadRef | None) -> float | None:
        if workload is None:
            started = time.monotonic()
            await self._plan(await self._due.find() if self._pods.is_following else None)
            return _POLL_SECONDS + min(10, 4 * (time.monotonic() - started))
        if workload not in self._scheduler.active:
            return None
        found = self._found.due.get(workload)
        try:
            if due := self._to_begin.pop(workload, None):
                await self._begin(due)
            now = self.clock.time()
            if not await self._restarter.advance(workload, self._settings.next_opening(now) == now, found):
                return _POLL_SECONDS
            self._delays.pop(workload, None)
        except (NotYet, Obstacle) as why:
            self._delay(workload, why)
        self._release(workload)
        return None

    async def _begin(self, due: Due) -> None:
        """An error here costs the workload its turn. After this it keeps the turn, and the queue tries again."""
        if self._new and not any(self._new.would_be_better(due.workload.namespace, each) for each in due.certificates):
            if not due.changes:
                raise NotYet(_NO_BETTER)
            due = replace(due, certificates=[], tags=set())
        try:
            await self._restarter.begin(due)
        except (NotYet, Obstacle):
            raise
        except Exception:
            self._delay(due.workload, NotYet())
            self._release(due.workload)
            raise

    async def _plan(self, found: Findings | None) -> None:
        if found is None:
            self._scheduler.line_up(())
            return
        self._found = found
        await self._pruner.prune(found)
        now = self.clock.time()
        present = {key: (str(key.origin), each.contents) for key, each in self._due.changes.items()}
        self._scheduler.forget_all_but(set(present.values()), now)
        self._scheduler.note_failures(self._journal.failed.values())
        self._delays = {workload: delay for workload, delay in self._delays.items() if workload in found.due}
        self._opening = self._settings.next_opening(now)
        standings = [self._standing_of(each, now) async for each in paced(found.due.values())]
        standings += [_Standing(each, "blocked", why) for why, dues in found.left.items() for each in dues.values()]
        states = Counter[tuple[str, str]]((each.due.workload.namespace, each.state) for each in standings if each.state)
        states.update((workload.namespace, "failed") for workload in self._journal.failed)
        metrics.RESTART_WORKLOADS.samples = states.items
        pauses = {key: until for key, each in present.items() if (until := self._scheduler.paused_until(each)) > now}
        self._reports.update_statuses([(each.due, each.why) for each in standings if each.why], pauses)
        self._scheduler.line_up(each.due for each in standings if each.wants_a_turn)
        self._give_turns()
        async for each in paced(standings):
            if each.why and each.state == "blocked":
                self._reports.blocked(each.due, each.why)

    def _standing_of(self, found: Due, now: float) -> _Standing:
        workload = found.workload
        last, delay = self._journal.get(workload), self._delays.get(workload)
        if why := against_kind(workload.api_version, workload.kind):
            # A Job that runs with an older bundle is no cause for alarm, but one whose certificate runs out is.
            return _Standing(found, "blocked" if found.certificates else None, why)
        if not (due := still_to_do(found, last)):
            why = self._why_not_again(last, now) if last else None
            return _Standing(found, "blocked" if last and why and last.state != "Failed" else None, why)
        is_held = self._scheduler.is_stopped(due, now) or self._waits_for_window(due)
        if is_held and delay and delay.until <= self.clock.monotonic():
            self._delays.pop(workload, None)  # nothing checks meanwhile that its reason still holds
        wants_a_turn = not is_held and self._is_quiet(due, now) and self._may_go(due)
        return _Standing(due, "blocked" if delay and delay.is_blocked else "waiting", delay and delay.why, wants_a_turn)

    def _is_quiet(self, due: Due, now: float) -> bool:
        """Whether it has waited for the rest of a burst, such as the other Services of a manifest."""
        since = min((each.since for each in due.certificates), default=-inf)
        has_waited = now >= since + self._settings.quiet_seconds
        return due.is_urgent or (has_waited and all(change.is_quiet for change in due.changes.values()))

    def _why_not_again(self, last: Restart, now: float) -> str | None:
        """Says why a workload that has had its restart is still due. Its old pods take a while to end."""
        if last.failure:
            return f"it was restarted, and did not roll out: {last.failure}"
        is_long_over = (
            last.state == "Done" and now > (last.ended_at or last.at).timestamp() + self._settings.timeout_seconds
        )
        return last.in_vain or ("it was restarted, and still has a pod that is out of date" if is_long_over else None)

    def _give_turns(self) -> None:
        self._opening = self._settings.next_opening(now := self.clock.time())
        scheduler, usual = self._scheduler, self._settings.concurrent
        for most, take in (usual, scheduler.take), (usual + _MOST_OUT_OF_TURN, scheduler.take_overdue):
            while len(scheduler.active) < most and (due := take(now, self._may_go)):
                self._to_begin[due.workload] = due
                self.queue.add(due.workload)

    def _may_go(self, due: Due) -> bool:
        """It is asked again at the last moment, as a restart may have ended since the workload was found."""
        delay, last = self._delays.get(due.workload), self._journal.get(due.workload)
        is_delayed = delay and delay.until > self.clock.monotonic()
        return not is_delayed and not self._waits_for_window(due) and still_to_do(due, last) == due

    def _waits_for_window(self, due: Due) -> bool:
        """A workload that was created a moment ago is being deployed, whatever the hour."""
        failing = (each for each in due.certificates if each.faults[0].fails_handshakes)
        if any(each.since < each.started.created + _JUST_CREATED_SECONDS for each in failing):
            return False
        return self._opening > self.clock.time() and self._settings.can_wait_until(self._opening, due.expires)

    def _release(self, workload: WorkloadRef) -> None:
        self._scheduler.release(workload, self.clock.time())
        if workload in self._journal.failed:
            self._scheduler.note_failures(self._journal.failed.values())
        self._give_turns()

    def _delay(self, workload: WorkloadRef, why: NotYet | Obstacle) -> None:
        """A DaemonSet or StatefulSet never gives up, so time decides when one that waits is blocked."""
        now = self.clock.monotonic()
        last = self._delays.get(workload, _Delay(now, 0, 2, None, False))  # so the first delay is about two seconds
        is_blocked = isinstance(why, Obstacle) or (bool(why.args) and now > last.since + self._settings.timeout_seconds)
        until = now + backoff(last.tries + 1, _LONGEST_DELAY)
        self._delays[workload] = _Delay(last.since, until, last.tries + 1, str(why) or None, is_blocked)
