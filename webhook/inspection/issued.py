"""Whether the issuer is doing its work, as far as the caller may look. Unlike the webhook, it may read Secrets."""

from datetime import UTC, datetime, timedelta

from webhook.inspection.cluster import LiveView, unless_forbidden
from webhook.issuer.requests import PodCertificateRequest
from webhook.issuer.workload import OVERDUE_AT
from webhook.kube.lookups import pod_certificate_api
from webhook.pki.read import read_certificates
from webhook.resources import names
from webhook.resources.core import DataObject
from webhook.resources.kinds import Resource, issued_spec
from webhook.resources.status import Reason
from webhook.resources.text import InputError, quote

_TIME_TO_ANSWER = timedelta(seconds=10)


def issuer_problem(identity: Resource) -> str | None:
    """What the leader last said."""
    ready = identity.status.ready
    return ready.message if ready and ready.reason == Reason.ISSUER_UNAVAILABLE else None


def secret_problem(secret: DataObject | None) -> str | None:
    """Of an issued Secret, in one word."""
    if secret is None:
        return "missing"
    try:
        leaf = read_certificates(secret.contents("Secret").get("tls.crt", b""))[0]
    except InputError:
        return "damaged"
    now = datetime.now(UTC)
    if now >= leaf.not_after:
        return "expired"
    return "overdue" if now - leaf.not_before >= (leaf.not_after - leaf.not_before) * OVERDUE_AT else None


async def why_not_issued(view: LiveView, identity: Resource, namespace: str, account: str) -> str | None:
    """What could leave a new pod without a valid certificate. A dry run shows none of it, since it issues nothing."""
    if issuer_problem(identity):
        return "the issuer is not ready"
    if (issued := issued_spec(identity)) and issued.delivery == "Secret":
        return await _why_no_secret(view, identity, namespace, account)
    return await _why_not_signed(view, identity, namespace)


async def _why_no_secret(view: LiveView, identity: Resource, namespace: str, account: str) -> str | None:
    name = names.issued_secret(account)
    if view.issued_secret_problem:
        problem = view.issued_secret_problem(namespace, account)
        return problem and f"Secret {quote(name)} is {problem}"
    with unless_forbidden():
        problem = secret_problem(await view.state.read_data("Secret", namespace, name))
        return None if problem in (None, "overdue") else f"Secret {quote(name)} is {problem}"
    ready = identity.status.ready
    return None if ready and ready.status == "True" else f"{identity} is not Ready, and you may not read their Secret"


async def _why_not_signed(view: LiveView, identity: Resource, namespace: str) -> str | None:
    with unless_forbidden():
        if not await view.state.read_data("ConfigMap", namespace, identity.generated_name):
            return f"the roots' ConfigMap {quote(identity.generated_name)} is missing"
    with unless_forbidden():
        if not await view.has_leader():
            return "no replica leads, so none signs"
    with unless_forbidden():
        if await _has_unanswered_requests(view, namespace):
            return "other pods there are waiting for theirs"
    return None


async def _has_unanswered_requests(view: LiveView, namespace: str) -> bool:
    if api := await pod_certificate_api(view.client):
        now, ours = datetime.now(UTC), f"spec.signerName={names.SIGNER}"
        async for request in view.client.items(api.path(namespace), PodCertificateRequest, fieldSelector=ours):
            if request.is_pending and now - (request.metadata.creation_timestamp or now) > _TIME_TO_ANSWER:
                return True
    return False
