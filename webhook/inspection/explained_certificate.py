"""What `explain` says of a pod's issued certificates: for a running pod, those that it holds."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, structs

from webhook.inject.pod import Pod
from webhook.inject.selection import IssuedIdentity
from webhook.inspection.manifest import Workload
from webhook.issuer.record import CertificateRecord, read_certificate_records
from webhook.resources import names
from webhook.resources.identity import Issued
from webhook.resources.kinds import CLUSTER_IDENTITY, Origin
from webhook.resources.status import timestamp
from webhook.workloads.contents import seconds

if TYPE_CHECKING:
    from webhook.inspection.certificates import Certificates, HeldCertificate


class Terms(Struct, rename="camel"):
    lifetime: str
    reloads: bool
    delivery: str
    java: bool

    @classmethod
    def of(cls, issued: Issued) -> "Terms":
        minutes, rest = divmod(int(issued.duration.total_seconds()), 60)
        lifetime = "".join(f"{n}{unit}" for n, unit in zip((*divmod(minutes, 60), rest), "hms", strict=True) if n)
        return cls(lifetime, issued.reloads, issued.delivery, issued.java)


class IssuedCertificate(Struct, rename="camel", kw_only=True):
    identity: str
    # A new pod's; what a running pod started with; what the Secret of one that reloads, or has no record, holds now.
    of: Literal["new pod", "start", "Secret"]
    spiffe_id: str
    common_name: str
    subject: str  # the rest of it
    dns_names: Sequence[str]
    key_type: str
    terms: Terms | None = None  # of the identity, if the caller may see that
    serial: str | None = None
    not_after: str | None = None
    faults: Sequence[str] = ()
    assumes_domains: bool = False  # the installed server's are not known, so these are the defaults


async def for_new_pod(certificates: "Certificates", workload: Workload, issued: IssuedIdentity) -> IssuedCertificate:
    subject = await certificates.wanted_by(workload.pod, workload.namespace, issued.terms)
    return IssuedCertificate(
        identity=str(issued.resource.origin),
        of="new pod",
        spiffe_id=subject.uri,
        common_name=subject.common_name,
        subject=subject.more,
        dns_names=subject.dns_names,
        key_type=issued.terms.key_type,
        terms=Terms.of(issued.terms),
        assumes_domains=certificates.assumes_settings,
    )


async def for_running_pod(
    certificates: "Certificates", workload: Workload, held: "HeldCertificate"
) -> IssuedCertificate:
    record, secret = held.started.record, issued_secrets_of(workload.pod).get(held.identity.generated_name, "")
    in_secret = await certificates.in_secret(workload.namespace, secret) if held.terms.reloads or not record else None
    if in_secret:
        shown = structs.replace(_recorded(in_secret, 0), of="Secret", identity=str(held.identity.origin))
    elif record:
        shown = _recorded(record, held.started.created)
    else:
        shown = await for_new_pod(certificates, workload, IssuedIdentity(held.identity, held.terms, secret))
    return structs.replace(shown, terms=Terms.of(held.terms), faults=held.described_faults)


def by_record_alone(workload: Workload) -> list[IssuedCertificate]:
    """For a tenant, who cannot see the identity, but can see what a running pod got."""
    created = seconds(workload.template["metadata"]["creationTimestamp"])
    return [_recorded(each, created) for each in read_certificate_records(workload.pod.annotations)]


def _recorded(record: CertificateRecord, created: int) -> IssuedCertificate:
    return IssuedCertificate(
        identity=str(Origin(CLUSTER_IDENTITY.name, record.identity)),
        of="start",
        spiffe_id=record.spiffe_id,
        common_name=record.common_name,
        subject=record.subject,
        dns_names=record.names,
        key_type=record.key_type,
        serial=record.serial or None,
        not_after=timestamp(datetime.fromtimestamp(record.validity(created)[1], UTC)),
    )


def issued_secrets_of(pod: Pod) -> dict[str, str]:
    """Names those that it mounts, by their volumes."""
    ours = (each for each in pod.spec.volumes or () if each.name.startswith(names.OUR_PREFIX))
    secrets = {each.name: each.decoded().get("secret", {}).get("secretName", "") for each in ours}
    return {volume: name for volume, name in secrets.items() if name.startswith(names.ISSUED_PREFIX)}
