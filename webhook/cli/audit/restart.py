"""Rolls a workload as `kubectl rollout restart` does, and waits as `kubectl rollout status` does."""

import asyncio
import time
from datetime import UTC, datetime

from webhook.cli.audit.findings import Finding
from webhook.cli.cluster import ClusterSource
from webhook.cli.manifest import Workload
from webhook.cli.output import note
from webhook.inject.refusal import Refusal
from webhook.kube import apis
from webhook.resources.core import Json
from webhook.resources.text import InputError

_ROLLING = ("Deployment", "StatefulSet", "DaemonSet")
_POLL_SECONDS = 1


async def obstacle(source: ClusterSource, finding: Finding) -> str | None:
    """Why a restart would not help, or would do harm."""
    if finding.kind == "Pod":
        return "nothing would replace a bare pod, so re-create it yourself"
    if finding.api_version != "apps/v1" or finding.kind not in _ROLLING:
        return "it has no rolling restart"
    workload = await source.client.find(_path(finding), Json)
    if workload is None:
        return "it no longer exists"
    strategy = workload["spec"].get("updateStrategy", {})
    if workload["spec"].get("paused"):
        return "it is paused"
    if strategy.get("type") == "OnDelete" or strategy.get("rollingUpdate", {}).get("partition"):
        return "its update strategy leaves some pods to you"
    template = Workload.of(workload, finding.namespace)
    assert template
    try:
        await source.admission.admit(template.pod, finding.namespace)
    except Refusal:
        return "its new pods could not be injected, so fix that first"
    return None


async def restart_and_wait(source: ClusterSource, finding: Finding, seconds: float) -> None:
    note(f"Restarting {finding}...")
    stamp = {"kubectl.kubernetes.io/restartedAt": datetime.now(UTC).isoformat(timespec="milliseconds")}
    await source.client.patch(_path(finding), {"spec": {"template": {"metadata": {"annotations": stamp}}}})
    deadline = time.monotonic() + seconds
    while not _is_rolled_out(await source.client.get(_path(finding), Json)):
        if time.monotonic() > deadline:
            raise InputError(
                f"{finding} did not roll out in {seconds:g} s, so no other workload was restarted after it."
            )
        await asyncio.sleep(_POLL_SECONDS)


def _path(finding: Finding) -> str:
    return apis.WORKLOADS[finding.kind].path(finding.namespace, finding.name)


def _is_rolled_out(workload: Json) -> bool:
    status = workload.get("status", {})
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"]:
        return False
    if workload["kind"] == "DaemonSet":
        wanted, counts = status.get("desiredNumberScheduled", 0), ["updatedNumberScheduled", "numberAvailable"]
    else:
        wanted, counts = workload["spec"].get("replicas", 1), ["replicas", "updatedReplicas", "availableReplicas"]
    return all(status.get(name, 0) == wanted for name in counts)
