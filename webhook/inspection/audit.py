"""Asks admission again about each running pod, and groups what it finds by workload."""

import logging
from typing import NamedTuple

from msgspec import Struct

from webhook.inject.refusal import Cause, Refusal
from webhook.inspection.cluster import ClusterView
from webhook.inspection.drift import Drift, DriftKind, drift
from webhook.inspection.registration import intended_opt_in
from webhook.inspection.restart import Obstacle, Restartable, check
from webhook.inspection.running import OnProgress, Owned, StoredPod, ask_each, prepare, running_pods, workloads_of
from webhook.kube.decoding import Unreadable
from webhook.resources.core import Owner
from webhook.resources.text import count

log = logging.getLogger(__name__)


class DriftedPods(Struct):
    kind: DriftKind
    detail: str
    pods: list[str]

    def __str__(self) -> str:
        return f"{count(len(self.pods), 'pod')}: {self.detail}"


class AuditedWorkload(Struct, rename="camel"):
    namespace: str
    api_version: str
    kind: str
    name: str
    problems: list[DriftedPods] = []
    cannot_restart: str | None = None

    def add(self, pod: str, drift: Drift) -> None:
        for problem in self.problems:
            if (problem.kind, problem.detail) == drift:
                problem.pods.append(pod)
                return
        self.problems.append(DriftedPods(*drift, [pod]))

    async def restartable(self, view: ClusterView) -> Restartable:
        """Or raises an Obstacle."""
        is_only_incomplete = all(problem.kind == "incomplete" for problem in self.problems)
        return await check(view, self.namespace, Owner(self.api_version, self.kind, self.name, ""), is_only_incomplete)

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Scan(Struct, rename="camel"):
    namespace: str  # empty for all
    checked: int = 0
    not_checked: dict[str, int] = {}  # how many pods, for each reason
    findings: list[AuditedWorkload] = []


class _Drifted(NamedTuple):
    owned: Owned
    pod: str
    drift: Drift


async def scan(view: ClusterView, namespace: str, progress: OnProgress) -> Scan:
    await prepare(view, namespace)
    if view.webhooks == []:
        log.warning("The webhook is not registered, so no new pod is injected. Run: identity-webhook doctor")
    result, drifted = Scan(namespace), list[_Drifted]()
    async for pod in running_pods(view, namespace, progress):
        if isinstance(pod, Unreadable):
            if (await view.state.read_namespace(pod.namespace)).opted_in:
                unread = Drift("would-fail", f"The pod cannot be read: {pod.problem}")
                drifted.append(_Drifted(Owned.of(pod), pod.name, unread))
            continue
        if not await is_served(view, pod):
            continue
        if why := view.cannot_judge(pod):
            result.not_checked[why] = result.not_checked.get(why, 0) + 1
            continue
        result.checked += 1
        if found := await _drift(view, pod):
            drifted.append(_Drifted(Owned.of(pod), pod.display_name, found))
    result.findings = await _by_workload(view, drifted, progress)
    return result


async def is_served(view: ClusterView, pod: StoredPod) -> bool:
    namespace = await view.state.read_namespace(pod.metadata.namespace)
    return namespace.opted_in and intended_opt_in(namespace, pod, view.webhooks).mode != "off"


async def _drift(view: ClusterView, pod: StoredPod) -> Drift | None:
    try:
        return drift(pod, pod.metadata.creation_timestamp, await view.admission.admit(pod, pod.metadata.namespace))
    except Refusal as refusal:
        if refusal.cause is Cause.UNAVAILABLE:
            raise
        return Drift("would-fail", str(refusal))


async def _by_workload(view: ClusterView, drifted: list[_Drifted], progress: OnProgress) -> list[AuditedWorkload]:
    workloads = await workloads_of(view, {each.owned for each in drifted}, progress)
    findings = {
        each: AuditedWorkload(each.namespace, each.owner.api_version, each.owner.kind, each.owner.name)
        for each in sorted(workloads.values(), key=lambda each: each.order)
    }
    for each in drifted:
        findings[workloads[each.owned]].add(each.pod, each.drift)

    async def look_for_obstacle(workload: Owned) -> None:
        try:
            await findings[workload].restartable(view)
        except Obstacle as why:
            findings[workload].cannot_restart = str(why)

    await ask_each(findings, look_for_obstacle, "Checking workloads", progress)
    return list(findings.values())
