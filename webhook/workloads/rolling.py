"""The kinds of workload that have a rolling restart: how each is asked for one, and how it says that it is done."""

from contextlib import suppress
from datetime import datetime, timedelta

from msgspec import Struct, field

from webhook.documents.templates import metadata_field, title
from webhook.kube import apis
from webhook.kube.reader import Reader
from webhook.resources.core import Json, Metadata, Object
from webhook.resources.fields import is_object_name
from webhook.resources.status import timestamp
from webhook.resources.text import InputError
from webhook.state.files import convert

ROLLING = {kind: apis.WORKLOADS[kind] for kind in ("Deployment", "StatefulSet", "DaemonSet")} | {
    "Rollout": apis.ROLLOUTS
}
OVER_QUOTA = "is forbidden: exceeded quota: "
_RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_LONGEST_TIME = 40
# A label or an annotation that each puts on what it keeps in step with a repository.
_GITOPS_TOOLS = {
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
    "configmanagement.gke.io/managed": "Config Sync",
    "objectset.rio.cattle.io/hash": "Rancher",
}
_REFERABLE = {"PodTemplate": apis.POD_TEMPLATES} | {kind: apis.WORKLOADS[kind] for kind in ("Deployment", "ReplicaSet")}


class _RollingUpdate(Struct, rename="camel"):
    partition: int = 0
    max_surge: int | str = 0
    max_unavailable: int | str = 0


class _Strategy(Struct, rename="camel"):
    type: str = ""
    rolling_update: _RollingUpdate = field(default_factory=_RollingUpdate)


class _WorkloadRef(Struct):
    kind: str = ""
    name: str = ""


class _Selector(Struct, rename="camel"):
    match_labels: dict[str, str] = {}


class _Spec(Struct, rename="camel"):
    replicas: int = 1
    selector: _Selector = field(default_factory=_Selector)
    paused: bool = False
    strategy: _Strategy | None = None
    update_strategy: _Strategy | None = None
    template: Json = {}
    volume_claim_templates: list[Object] = []
    workload_ref: _WorkloadRef | None = None
    restart_at: str | None = None


class _Condition(Struct):
    reason: str = ""
    message: str = ""


class _Status(Struct, rename="camel"):
    observed_generation: int | str = 0  # a Rollout's is text
    conditions: list[_Condition] = []
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_available: int = 0
    update_revision: str = ""
    phase: str = ""
    restarted_at: str | None = None


class RollingWorkload(Struct):
    """A Deployment or StatefulSet. It restarts by a change to its template, as with `kubectl rollout restart`."""

    kind: str
    metadata: Metadata
    spec: _Spec
    status: _Status = field(default_factory=_Status)

    @property
    def path(self) -> str:
        return ROLLING[self.kind].path(self.metadata.namespace, self.metadata.name)

    @property
    def pod_labels(self) -> str:
        """A label selector that all its pods match."""
        return ",".join(f"{key}={value}" for key, value in self.spec.selector.match_labels.items())

    @property
    def gitops_tool(self) -> str | None:
        marks = {*(self.metadata.labels or ()), *(self.metadata.annotations or ())}
        return next((tool for mark, tool in _GITOPS_TOOLS.items() if mark in marks), None)

    def against_restart(self, for_certificate: bool) -> str | None:
        """A moment with no pod is too high a price for a change, but less than a certificate that runs out."""
        strategy = self.spec.strategy or self.spec.update_strategy or _Strategy()
        if self.spec.paused:
            return "it is paused"
        if strategy.type == "Recreate" and not for_certificate:
            return "its Recreate strategy would stop all its pods at once, so choose the moment yourself"
        if strategy.type == "OnDelete" or strategy.rolling_update.partition:
            return "its update strategy leaves some pods to you"
        return None

    @property
    def restarted_at(self) -> str:
        """What its last restart set. A tenant may have put anything there."""
        annotations = self.spec.template.get("metadata", {}).get("annotations", {})
        return str(annotations.get(_RESTARTED_AT, ""))[:_LONGEST_TIME]

    def restart_patch(self, now: datetime) -> Json:
        """A second patch for the same time changes nothing."""
        stamp = {_RESTARTED_AT: now.isoformat(timespec="milliseconds")}
        return {"spec": {"template": {"metadata": {"annotations": stamp}}}}

    @property
    def is_observed(self) -> bool:
        return str(self.status.observed_generation) == str(self.metadata.generation)

    @property
    def is_updating(self) -> bool:
        """Some of its pods are from an earlier template."""
        return not self.is_observed or self.status.updated_replicas < self.status.replicas

    @property
    def is_rolled_out(self) -> bool:
        """As for `kubectl rollout status`."""
        counts = {self.status.replicas, self.status.updated_replicas, self.status.available_replicas}
        return self.is_observed and counts == {self.spec.replicas}

    @property
    def has_given_up(self) -> bool:
        return self.is_observed and any(each.reason == "ProgressDeadlineExceeded" for each in self.status.conditions)

    @property
    def availability(self) -> tuple[int, int]:
        """How many of its pods are available, and how many should be."""
        return self.status.available_replicas, self.spec.replicas

    @property
    def why_unsettled(self) -> str | None:
        """Says why a rollout of ours would not end, or would tell nothing about a change."""
        if self.has_given_up:
            return "its last rollout has failed"
        if self.is_updating:
            return "a rollout that someone else began has not ended"
        available, wanted = self.availability
        return f"only {available} of its {wanted} pods are available" if available < wanted else None

    @property
    def is_short_of_quota(self) -> bool:
        return any(each.reason == "FailedCreate" and OVER_QUOTA in each.message for each in self.status.conditions)

    @property
    def stops_a_pod_first(self) -> bool:
        """Whether it can roll without ever having one pod more than now."""
        if self.kind != "Deployment":
            return True
        rolling = (self.spec.strategy or _Strategy()).rolling_update
        return _is_zero(rolling.max_surge) or not _is_zero(rolling.max_unavailable, out_of=self.spec.replicas)

    def rollout_failure(self, is_overdue: bool) -> str | None:
        """Says why it is no use to wait any longer for a rollout that has not ended."""
        if self.has_given_up:
            return "its own controller has given up"
        if is_overdue and self.kind == "StatefulSet":
            return "it took too long. A StatefulSet replaces no pod that never became ready, so delete that pod"
        return "it took too long" if is_overdue else None


class _DaemonSet(RollingWorkload):
    @property
    def is_updating(self) -> bool:
        return not self.is_observed or self.status.updated_number_scheduled < self.status.desired_number_scheduled

    @property
    def is_rolled_out(self) -> bool:
        return not self.is_updating and self.status.number_available == self.status.desired_number_scheduled

    @property
    def availability(self) -> tuple[int, int]:
        return self.status.number_available, self.status.desired_number_scheduled

    @property
    def stops_a_pod_first(self) -> bool:
        return _is_zero((self.spec.update_strategy or _Strategy()).rolling_update.max_surge)


class _Rollout(RollingWorkload):
    """A change to its template would start a canary. Argo's own restart evicts pods instead, and adds none first."""

    def against_restart(self, for_certificate: bool) -> str | None:
        if self.spec.paused or self.status.phase == "Paused":
            return "it is paused"
        if self.spec.replicas == 1 and not for_certificate:
            return "Argo would stop its only pod before it starts another, so choose the moment yourself"
        return None

    @property
    def restarted_at(self) -> str:
        return (self.spec.restart_at or "")[:_LONGEST_TIME]

    def restart_patch(self, now: datetime) -> Json:
        """Argo evicts only pods from before that second, and waits for it to come."""
        return {"spec": {"restartAt": timestamp(now + timedelta(seconds=1))}}

    @property
    def is_updating(self) -> bool:
        return not self.is_observed or self.status.phase != "Healthy"

    @property
    def is_rolled_out(self) -> bool:
        is_restarted = self.spec.restart_at in (None, self.status.restarted_at)
        return not self.is_updating and is_restarted and self.status.available_replicas >= self.spec.replicas

    @property
    def has_given_up(self) -> bool:
        return self.is_observed and self.status.phase == "Degraded"


def _is_zero(amount: int | str, out_of: int = 100) -> bool:
    """A percentage is rounded down, as a Deployment's maxUnavailable is."""
    return int(amount.rstrip("%")) * out_of < 100 if isinstance(amount, str) else amount == 0


def can_roll(api_version: str, kind: str) -> bool:
    return kind in ROLLING and ROLLING[kind].version == api_version


def against_kind(api_version: str, kind: str) -> str | None:
    if kind == "Pod":
        return "nothing would replace a bare pod, so re-create it yourself"
    return None if can_roll(api_version, kind) else "it has no rolling restart"


def against_rolling(document: Json, for_certificate: bool = False) -> str | None:
    """As far as the object alone can tell. For one that has an owner, that is up to the owner."""
    if metadata_field(document, "ownerReferences"):
        return None
    with suppress(InputError):
        why = against_kind(document["apiVersion"], document["kind"])
        return why or _as_rolling(document).against_restart(for_certificate)
    return None


async def read_workload(client: Reader, kind: str, namespace: str, name: str) -> RollingWorkload | None:
    found = await client.find(ROLLING[kind].path(namespace, name), Json) if is_object_name(name) else None
    return _as_rolling(found) if found else None


def _as_rolling(document: Json) -> RollingWorkload:
    return convert(document, {"DaemonSet": _DaemonSet, "Rollout": _Rollout}.get(document["kind"], RollingWorkload))


async def template_of(client: Reader, workload: RollingWorkload) -> Json | None:
    """A Rollout may take it from another object, which may be missing."""
    if (ref := workload.spec.workload_ref) is None:
        return workload.spec.template
    api = _REFERABLE.get(ref.kind) if is_object_name(ref.name) else None
    if not api or not (found := await client.find(api.path(workload.metadata.namespace, ref.name), Json)):
        return None
    template: Json = found.get("spec", found)["template"]
    return template


async def with_its_template(client: Reader, rollout: Json) -> Json:
    """The Rollout as its controller sees it, with the template in place of a workloadRef."""
    if (template := await template_of(client, _as_rolling(rollout))) is None:
        raise InputError(f"{title(rollout)}: what its workloadRef names does not exist.")
    return rollout | {"spec": rollout["spec"] | {"template": template, "workloadRef": None}}
