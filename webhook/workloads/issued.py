"""Whether a new pod would get its issued certificate, as far as the caller may look."""

from datetime import UTC, datetime, timedelta
from typing import Protocol

from webhook.inject.decision import Decision
from webhook.inject.pod import Pod
from webhook.inject.selection import IssuedIdentity
from webhook.issuer.requests import PodCertificateRequest
from webhook.issuer.workload import OVERDUE_AT
from webhook.kube.errors import unless_forbidden
from webhook.kube.lookups import has_leader
from webhook.pki.read import read_certificates
from webhook.resources import names
from webhook.resources.core import DataObject
from webhook.resources.kinds import Resource
from webhook.resources.status import Reason
from webhook.resources.text import InputError, quote
from webhook.state.cluster import ClusterState

_TIME_TO_ANSWER = timedelta(seconds=10)


class Issuer(Protocol):
    """What the leader can ask, and a command cannot."""

    @property
    def can_sign(self) -> bool:
        """It may, even while the status tells of a problem, such as with the CA that is to sign next."""

    async def why_not_written(self, pod: Pod, decision: Decision) -> str | None:
        """Writes the pod's Secrets as its admission would, and says why if that pod would be refused."""


async def why_not_issued(
    state: ClusterState, issuer: Issuer | None, pod: Pod, decision: Decision, namespace: str, now: datetime
) -> str | None:
    """A dry run of the pod shows none of this, since it issues nothing."""
    for each in decision.issued:
        is_down = not issuer.can_sign if issuer else issuer_problem(each.resource)
        trouble = "the issuer is not ready" if is_down else None
        if not each.secret:
            why = trouble or await _why_not_signed(state, each.resource, namespace, now)
        else:
            why = None if issuer else await _why_no_secret(state, each, namespace, trouble)
        if why:
            return why
    return await issuer.why_not_written(pod, decision) if issuer else None


def issuer_problem(identity: Resource) -> str | None:
    """Returns what the leader last said of the issuer, if that was a problem."""
    ready = identity.status.ready
    return ready.message if ready and ready.reason == Reason.ISSUER_UNAVAILABLE else None


def secret_problem(secret: DataObject | None) -> str | None:
    """Says in one word what is wrong with an issued Secret."""
    if secret is None:
        return "missing"
    try:
        leaf = read_certificates(secret.contents("Secret").get("tls.crt", b""))[0]
    except InputError:
        return "damaged"
    now = datetime.now(UTC)
    if now >= leaf.not_after:
        return "expired"
    if now < leaf.not_before:
        return "not yet valid"
    return "overdue" if now - leaf.not_before >= (leaf.not_after - leaf.not_before) * OVERDUE_AT else None


async def _why_no_secret(
    state: ClusterState, issued: IssuedIdentity, namespace: str, trouble: str | None
) -> str | None:
    """Admission writes it unless there is trouble, and even then one that is sound still serves."""
    if not trouble and namespace not in (issued.resource.status.failing_namespaces or ()):
        return None
    trouble = trouble or "their namespace refuses an issued Secret"
    with unless_forbidden():
        problem = secret_problem(await state.read_data("Secret", namespace, issued.secret))
        return None if problem in (None, "overdue") else f"{trouble}, and Secret {quote(issued.secret)} is {problem}"
    return f"{trouble}, and you may not read their Secret"


async def _why_not_signed(state: ClusterState, identity: Resource, namespace: str, now: datetime) -> str | None:
    with unless_forbidden():
        if not await state.read_data("ConfigMap", namespace, identity.generated_name):
            return f"the roots' ConfigMap {quote(identity.generated_name)} is missing"
    with unless_forbidden():
        if not await has_leader(state.client, state.webhook_namespace):
            return "no replica leads, so none signs"
    if api := state.features.pod_certificate_api:
        with unless_forbidden():
            ours = f"spec.signerName={names.SIGNER}"
            async for request in state.client.items(api.path(namespace), PodCertificateRequest, fieldSelector=ours):
                if request.is_pending and now - (request.metadata.creation_timestamp or now) > _TIME_TO_ANSWER:
                    return "other pods there are waiting for theirs"
    return None
