"""What `audit` finds for one workload, whether a restart would help, and the restart.

A pod that runs with an old bundle is better than no pod. The restart is this package's only write.
"""

import asyncio
import time
from datetime import UTC, datetime

from msgspec import Struct

from webhook.inject.pod import Pod
from webhook.inspection.cluster import ClusterView
from webhook.inspection.drift import Drift, DriftKind, drift, incompleteness, mounted_by_pods
from webhook.inspection.issued import why_not_issued
from webhook.inspection.manifest import Workload
from webhook.kube import apis
from webhook.kube.apis import WORKLOADS
from webhook.kube.errors import ApiError
from webhook.resources.core import Json, Object
from webhook.resources.fields import is_object_name
from webhook.resources.kinds import Resource, issued_spec
from webhook.resources.text import InputError, count, quote
from webhook.state.files import convert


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

    @property
    def path(self) -> str:
        return WORKLOADS[self.kind].path(self.namespace, self.name)

    def add(self, pod: str, drift: Drift) -> None:
        for problem in self.problems:
            if (problem.kind, problem.detail) == drift:
                problem.pods.append(pod)
                return
        self.problems.append(DriftedPods(*drift, [pod]))

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


_ROLLING = ("Deployment", "StatefulSet", "DaemonSet")


async def obstacle(view: ClusterView, finding: AuditedWorkload) -> str | None:
    """What speaks against it, from reading alone."""
    if finding.kind == "Pod":
        return "nothing would replace a bare pod, so re-create it yourself"
    if finding.api_version != "apps/v1" or finding.kind not in _ROLLING:
        return "it has no rolling restart"
    workload = await view.client.find(finding.path, Json) if is_object_name(finding.name) else None
    if workload is None:
        return "it no longer exists"
    if why := _against_its_strategy(workload["spec"]):
        return why
    try:
        template = Workload.of(workload, finding.namespace)
        assert template
        decision = await view.admission.admit(template.pod, finding.namespace)
    except InputError:
        return "its new pods could not be injected, so fix that first"
    if incompleteness(decision) and all(problem.kind == "incomplete" for problem in finding.problems):
        return "its new pods would be no different, so change its template or the object first"
    if stale := next((each for each in decision.resources if each.is_stale_in(finding.namespace)), None):
        return f"its new pods would get an outdated copy of {stale}, so fix that first"
    for identity in filter(issued_spec, decision.resources):
        if why := await why_not_issued(view, identity, finding.namespace, template.pod.spec.account_name):
            return f"its new pods might get no valid certificate, since {why}. Run: identity-webhook doctor"
    return await _missing_mount(view, finding.namespace, decision.resources)


async def rehearse(view: ClusterView, finding: AuditedWorkload) -> str | None:
    """Creates one of its pods as a dry run, which shows that the webhook is up and that no policy objects."""
    spec = (await view.client.get(finding.path, Json))["spec"]
    template = spec["template"]
    claims = [{"name": claim["metadata"]["name"], "emptyDir": {}} for claim in spec.get("volumeClaimTemplates", ())]
    own = [each for each in template["spec"].get("volumes", ()) if all(each["name"] != c["name"] for c in claims)]
    body = {
        "metadata": template["metadata"] | {"generateName": f"{finding.name[:50]}-dry-run-"},
        "spec": template["spec"] | {"volumes": own + claims},
    }
    try:
        created = await view.client.create(apis.PODS.path(finding.namespace), body, Json, dryRun="All")
    except ApiError as error:
        return f"a dry run of its pod failed: {error}"
    pod = convert(created, Pod)
    found = drift(pod, created["metadata"]["creationTimestamp"], await view.admission.admit(pod, finding.namespace))
    if found and found.kind != "incomplete":
        return f"a dry run of its pod came back no better ({found.kind}). Run: identity-webhook doctor"
    return None


def _against_its_strategy(spec: Json) -> str | None:
    strategy = spec.get("strategy") or spec.get("updateStrategy", {})
    if spec.get("paused"):
        return "it is paused"
    if strategy.get("type") == "Recreate":
        return "its Recreate strategy would stop all its pods at once, so choose the moment yourself"
    if strategy.get("type") == "OnDelete" or strategy.get("rollingUpdate", {}).get("partition"):
        return "its update strategy leaves some pods to you"
    return None


async def _missing_mount(view: ClusterView, namespace: str, resources: list[Resource]) -> str | None:
    for kind, name in filter(None, map(mounted_by_pods, resources)):
        try:
            path = view.state.trust_bundles.api_of(kind).path(namespace if kind in apis.DATA else "", name)
            if not await view.client.find(path, Object):
                return f"its new pods would wait for {kind} {quote(name)}, which does not exist"
        except ApiError as error:
            if error.status != 403:  # someone who may restart workloads need not be allowed Secrets
                raise
    return None


_POLL_SECONDS = 1


async def restart_workload(view: ClusterView, finding: AuditedWorkload, seconds: float) -> bool:
    """As `kubectl rollout restart` does, and then waits as `kubectl rollout status` does."""
    stamp = {"kubectl.kubernetes.io/restartedAt": datetime.now(UTC).isoformat(timespec="milliseconds")}
    await view.client.patch(finding.path, {"spec": {"template": {"metadata": {"annotations": stamp}}}})
    deadline = time.monotonic() + seconds
    while not _is_rolled_out(await view.client.get(finding.path, Json)):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_POLL_SECONDS)
    return True


def _is_rolled_out(workload: Json) -> bool:
    status = workload.get("status", {})
    if status.get("observedGeneration", 0) < workload["metadata"]["generation"]:
        return False
    if workload["kind"] == "DaemonSet":
        wanted, counts = status.get("desiredNumberScheduled", 0), ["updatedNumberScheduled", "numberAvailable"]
    else:
        wanted, counts = workload["spec"].get("replicas", 1), ["replicas", "updatedReplicas", "availableReplicas"]
    return all(status.get(name, 0) == wanted for name in counts)
