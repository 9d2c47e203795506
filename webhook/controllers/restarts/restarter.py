"""One restart, from the last checks to the end of its rollout."""

import logging
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from msgspec import structs

from webhook.controllers.restarts.due import Due
from webhook.controllers.restarts.journal import Journal, Restart, WorkloadRef
from webhook.controllers.restarts.reports import RestartReports
from webhook.controllers.restarts.stuck import LivePod, pods_of, to_delete
from webhook.kube import apis
from webhook.kube.errors import ApiError
from webhook.resources.kinds import issued_spec, purpose_of
from webhook.resources.text import InputError, printable, quote
from webhook.workloads.restart import Obstacle, Preflight, Restartable
from webhook.workloads.rolling import RollingWorkload, read_workload

log = logging.getLogger(__name__)

_MOST_TAGS = 256  # more than a certificate has names
_CLOCK_SECONDS = 60  # how far the API server's clock, which dates the pods, may be behind ours
_UNDOES = "undoes a restart, so restart it through that owner or delete its pods"


class NotYet(Exception):
    """The workload may well get there by itself. Any message reads as an Obstacle's does."""


class _Ending(NamedTuple):
    """Why a restart did not replace the pods, if it did not. Only a failure counts against the change."""

    failure: str | None = None
    in_vain: str | None = None


class Restarter:
    """Takes a restart through the states of the journal: Sending, Rolling, and then Done or Failed.

    Each step starts from the journal, so it serves as well for a restart that an earlier leader began.
    """

    def __init__(self, preflight: Preflight, journal: Journal, reports: RestartReports, timeout_seconds: float) -> None:
        self._client, self._writer, self._clock = preflight.state.client, preflight.writer, preflight.clock
        self._preflight, self._journal, self._reports, self._timeout = preflight, journal, reports, timeout_seconds
        self._replaced: dict[WorkloadRef, Restart | None] = {}  # in the journal, by a restart that is not sent yet
        self._sent_at: dict[WorkloadRef, float] = {}

    async def begin(self, due: Due) -> None:
        """Writes the restart down. Raises NotYet, an Obstacle or ApiError if it does not."""
        restartable = await self._preflight.check(
            due.workload.namespace, due.workload.as_owner(), for_certificate=bool(due.certificates)
        )
        workload, last = restartable.workload, self._journal.get(due.workload)
        pods = [each for each in await pods_of(self._client, workload) if due.pods.get(each.name) == each.created]
        if all(each.is_ending for each in pods):  # those that its owner has just replaced take a while to go
            raise NotYet
        # One of ours that is stuck may be mended by the next, and if not, the stop must stand.
        unsettled = None if last and last.state == "Failed" else workload.why_unsettled
        is_ours = last and last.excuse and last.in_vain
        if unsettled and not is_ours and not _cannot_wait(due, workload, pods, self._clock.time()):
            raise Obstacle(unsettled) if workload.has_given_up else NotYet(unsettled)
        restart = structs.replace(_restart_for(due, restartable, last, self._clock.api_server_now()), excuse=unsettled)
        await self._preflight.rehearse(restartable)
        self._replaced[due.workload] = last
        self._journal.put(due.workload, restart)
        try:
            await self._journal.save(due.workload.namespace)
        except ApiError:
            self._take_back(due.workload)
            raise

    async def advance(self, ref: WorkloadRef, is_window_open: bool, due: Due | None = None) -> bool:
        """Sends the workload's restart, or looks at its rollout. Returns whether it is over.

        `due` is what its pods still need a restart for.
        """
        if not (restart := self._journal.get(ref)):
            return True
        is_overdue = self._clock.time() > self._sent_at.get(ref, restart.at.timestamp()) + self._timeout
        try:
            workload = await read_workload(self._client, ref.kind, ref.namespace, ref.name)
            if restart.state == "Sending":
                untouched = workload if workload and _is_untouched(workload, restart) else None
                await self._send(restart, untouched, is_too_late=is_overdue and not is_window_open)
                return False
            ending = _ending(restart, workload, is_overdue) if workload else _Ending()  # being deleted is no failure
            if workload and due and restart.excuse and not ending and not _is_untouched(workload, restart):
                await self._delete_stuck_pods(workload, due)
        except (InputError, ApiError):
            if not is_overdue:
                raise
            ending = _Ending(failure="requests about it keep failing")
        if ending is None:
            return False
        ended = structs.replace(restart, state="Done", ended_at=self._clock.api_server_now(), in_vain=ending.in_vain)
        if ending.failure:
            ended = structs.replace(ended, state="Failed", failure=ending.failure, failed_at=self._clock.now())
        self._journal.put(ref, ended)
        self._reports.ended(ended)
        self._sent_at.pop(ref, None)
        return True

    async def _send(self, restart: Restart, workload: RollingWorkload | None, is_too_late: bool) -> None:
        """`workload` is None if it is gone, or has had its restart."""
        if workload:
            if why := workload.against_restart(bool(restart.identity)):  # an earlier leader may have checked
                self._take_back(restart.workload)
                raise Obstacle(why)
            if is_too_late:  # it is found due again, and waits for the next window
                self._take_back(restart.workload)
                raise NotYet
            try:
                await self._writer.patch(workload.path, workload.restart_patch(restart.at))
            except ApiError as error:
                if error.is_transient:
                    raise
                self._take_back(restart.workload)
                raise Obstacle(f"the restart was refused: {str(error).rstrip('.')}") from error
            self._reports.began(restart)
        self._replaced.pop(restart.workload, None)
        self._sent_at[restart.workload] = self._clock.time()
        self._journal.put(restart.workload, structs.replace(restart, state="Rolling"))

    def _take_back(self, workload: WorkloadRef) -> None:
        self._journal.put(workload, self._replaced.pop(workload, None))

    async def _delete_stuck_pods(self, workload: RollingWorkload, due: Due) -> None:
        if workload.kind != "StatefulSet" or not due.failing:
            return
        for pod in to_delete(workload, await pods_of(self._client, workload), due, self._clock.time()):
            try:
                await self._writer.delete_at(apis.PODS.path(due.workload.namespace, pod.name), pod.resource_version)
                self._reports.deleted(due, pod.name)
            except ApiError as error:  # it has changed since we looked, or a policy objects
                log.info("did not delete a pod", extra={"workload": str(due.workload), "detail": str(error)})


def _cannot_wait(due: Due, workload: RollingWorkload, pods: list[LivePod], now: float) -> bool:
    """Whether a workload that is not healthy may be so for want of this very restart, or has no time to recover."""
    running = [each for each in pods if not each.is_ending]
    if due.missed:
        return True
    if due.certificates:
        failing = due.failing
        if workload.kind == "StatefulSet" and not failing:
            return due.is_overdue(now)  # with the policy Parallel, a second member would stop while the first is down
        # A rollout that is getting somewhere replaces those pods by itself.
        is_held_up = any(not each.is_ready and (each.name, each.created) in failing for each in running)
        return not workload.is_updating or workload.has_given_up or is_held_up or due.is_overdue(now)
    is_at_rest = not workload.has_given_up and not workload.is_updating
    return is_at_rest and any(
        pod.unready_since > change.outdates_since(pod.created) for pod in running for change in due.changes.values()
    )


def _is_untouched(workload: RollingWorkload, restart: Restart) -> bool:
    return (workload.metadata.uid, workload.restarted_at) == (restart.uid, restart.replaces)


def _ending(restart: Restart, workload: RollingWorkload, is_overdue: bool) -> _Ending | None:
    """Returns None while the rollout goes on."""
    is_undone = _is_untouched(workload, restart)
    # Not only the owner that controls it counts, since OLM does not call itself that.
    if is_undone and (owners := workload.metadata.owner_references):
        owner = workload.metadata.controller or owners[0]
        return _Ending(in_vain=f"its owner, {printable(owner.kind)[:63]} {quote(owner.name)}, {_UNDOES}")
    if is_undone and (tool := workload.gitops_tool):
        return _Ending(in_vain=f"{tool} manages it, and its restart was undone, so restart it there or delete its pods")
    if workload.is_rolled_out:
        failure = "it was rolled back" if is_undone else None
    elif not (failure := workload.rollout_failure(is_overdue)):
        return None
    if failure and workload.is_short_of_quota:
        return _Ending(in_vain="it was restarted, and a quota has no room for its new pods")
    if failure and restart.excuse:
        return _Ending(in_vain=f"it was restarted while {restart.excuse}, and did not roll out: {failure}")
    return _Ending(failure)


def _restart_for(due: Due, restartable: Restartable, last: Restart | None, now: datetime) -> Restart:
    """The restart is only for what its new pods would get, whatever the record of an old one claims."""
    given = {str(each.origin) for each in restartable.decision.resources}
    changes = {origin: change.contents for origin, change in due.changes.items() if origin in given}
    # Another identity may have taken the place of the one that a pod got.
    purposes = {purpose_of(each) for each in restartable.decision.resources if issued_spec(each)}
    mended = replace(due, certificates=[each for each in due.certificates if purpose_of(each.identity) in purposes])
    gravest = mended.gravest if mended.certificates else None
    if not changes and not gravest:
        raise Obstacle(f"its new pods would not get {min(due.origins)}. Run: identity-webhook audit")
    # The youngest counts, as the oldest may be one that never ends, on a node that is lost. And the restart is for
    # the pods that are not due yet too: if it gets stuck, they must not each bring another.
    aged = [pod.started.created for pod in mended.certificates if any(each.is_of_age for each in pod.faults)]
    certificate = max(*aged, int(now.timestamp()) - _CLOCK_SECONDS) if aged else 0
    unfinished = last.changes if last and last.state == "Failed" else ()  # if this fails too, they stay stopped
    return Restart(
        due.workload,
        restartable.workload.metadata.uid,
        restartable.workload.restarted_at,
        now,
        "Sending",
        changes=tuple(dict.fromkeys([*changes, *unfinished])),
        missed=tuple(due.missed.keys() & changes.keys()),
        holds_others=tuple(due.holds_others & changes.keys()),
        identity=str(gravest.identity.origin) if gravest else None,
        fault=str(gravest.faults[0]) if gravest else None,
        tags=tuple(sorted(due.tags))[:_MOST_TAGS],
        contents=(last.contents if last else {}) | changes,
        certificate=max(certificate, last.certificate if last else 0),
    )
