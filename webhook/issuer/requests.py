"""The answer to a PodCertificateRequest, in v1alpha1, v1beta1 or v1. Anyone can name our signer, so it checks all."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import load_der_public_key
from msgspec import Struct, field

from webhook.issuer.authority import Authority, IssuerSettings
from webhook.issuer.workload import Subject, renewal_time, sign
from webhook.pki.signing import CURVES, PEM
from webhook.resources.core import Json, Metadata, Object, ServiceAccount
from webhook.resources.identity import SHORTEST_LIFETIME, Issued
from webhook.resources.services import Service
from webhook.resources.status import timestamp
from webhook.resources.text import quote

# A denied pod never renews, so an identity that is being created again gets this long to come back.
_GRACE = timedelta(minutes=2)
_SIGNED, _SIGNED_AGAIN = "Signed", "SignedForRunningPod"  # with an identity, and after it has gone


class RequestSpec(Struct, rename="camel"):
    pod_name: str = ""
    pod_uid: str = field(default="", name="podUID")
    service_account_name: str = ""
    service_account_uid: str = field(default="", name="serviceAccountUID")
    max_expiration_seconds: int = 86400
    pkix_public_key: bytes | None = None  # up to Kubernetes 1.35
    stub_request: bytes | None = field(default=None, name="stubPKCS10Request")
    unverified_user_annotations: dict[str, str] | None = None


class _Answered(Struct, rename="camel"):
    conditions: list[Json] | None = None
    not_before: datetime | None = None
    not_after: datetime | None = None


class _RequestMetadata(Metadata, rename="camel"):
    creation_timestamp: datetime | None = None


class PodCertificateRequest(Object):
    metadata: _RequestMetadata
    spec: RequestSpec = field(default_factory=RequestSpec)
    status: _Answered = field(default_factory=_Answered)

    @property
    def is_pending(self) -> bool:
        return not self.status.conditions

    @property
    def lifetime_by_identity(self) -> timedelta | None:
        """None unless it was signed because its namespace had an identity."""
        start, end = self.status.not_before, self.status.not_after
        is_signed = any(each.get("reason") == _SIGNED for each in self.status.conditions or ())
        return end - start if is_signed and start and end else None


class NotYet(Exception):
    """The request stays pending."""


class Denial(Exception):
    """It is final, so a passing fault is never one."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason

    def status(self, now: datetime) -> Json:
        return {"conditions": [_condition("Denied", self.reason, str(self), now)]}


def terms_for(request: PodCertificateRequest, got: Sequence[Issued]) -> Issued | None:
    """Picks among the identities that its pod got. A request does not name its volume, but it has its lifetime."""
    asked = timedelta(seconds=request.spec.max_expiration_seconds)
    return min(got, key=lambda each: (each.delivery != "PodCertificate", each.duration != asked), default=None)


def certificate_for(
    request: PodCertificateRequest,
    terms: Issued | None,
    account: ServiceAccount | None,
    services: Sequence[Service],
    authority: Authority | None,
    settings: IssuerSettings,
    now: datetime,
) -> tuple[x509.Certificate, Sequence[str]]:
    """Returns it with a warning for what it leaves out, or raises Denial or NotYet. `services` select its pod."""
    spec, namespace = request.spec, request.metadata.namespace
    if not terms and now < (request.metadata.creation_timestamp or now) + _GRACE:
        raise NotYet
    if not terms:
        raise Denial("NotAllowed", f"The pod got no issued identity that namespace {quote(namespace)} may use.")
    if account is None or account.uid != spec.service_account_uid:
        raise Denial("UnknownServiceAccount", f"No ServiceAccount {quote(spec.service_account_name)} has that UID.")
    if spec.unverified_user_annotations:
        raise Denial("InvalidUnverifiedUserAnnotations", "This signer takes no userAnnotations.")
    key = _public_key(spec)
    if authority is None or authority.not_after - now < SHORTEST_LIFETIME:
        raise NotYet
    lifetime = min(timedelta(seconds=spec.max_expiration_seconds), terms.duration)
    subject = Subject.of(namespace, account, services, terms, settings)
    return sign(authority, subject, key, lifetime, now), subject.as_signed_by(authority).warnings


def issued_status(certificate: x509.Certificate, authority: Authority, now: datetime, has_identity: bool) -> Json:
    start, end = certificate.not_valid_before_utc, certificate.not_valid_after_utc
    return {
        "conditions": [_condition("Issued", _SIGNED if has_identity else _SIGNED_AGAIN, "", now)],
        "certificateChain": (certificate.public_bytes(PEM) + authority.chain_pem).decode(),
        "notBefore": timestamp(start),
        "beginRefreshAt": timestamp(renewal_time(start, end)),
        "notAfter": timestamp(end),
    }


def _public_key(spec: RequestSpec) -> CertificatePublicKeyTypes:
    """Nothing else is taken from a request. The API server has checked that its sender holds the private key."""
    if not (spec.stub_request or spec.pkix_public_key):
        raise NotYet  # it has one, in a field that this version of the API does not show
    try:
        stub = spec.stub_request
        key = x509.load_der_x509_csr(stub).public_key() if stub else load_der_public_key(spec.pkix_public_key or b"")
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        key = None
    if isinstance(key, ed25519.Ed25519PublicKey):
        return key
    if isinstance(key, rsa.RSAPublicKey) and key.key_size in (3072, 4096):
        return key
    if isinstance(key, ec.EllipticCurvePublicKey) and isinstance(key.curve, CURVES):
        return key
    raise Denial("UnsupportedKeyType", "Use ECDSAP256, ECDSAP384, ECDSAP521, ED25519, RSA3072 or RSA4096.")


def _condition(name: str, reason: str, message: str, now: datetime) -> Json:
    return {"type": name, "status": "True", "reason": reason, "message": message, "lastTransitionTime": timestamp(now)}
