"""What goes into a workload's certificate, and who may have one. A tenant chooses only labels before its namespace."""

import hashlib
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.hazmat.primitives.serialization import pkcs12

from webhook.issuer.authority import Authority, IssuerSettings
from webhook.issuer.trust_path import PURPOSES
from webhook.pki.signing import LEAF, PEM, key_pem, new_key
from webhook.resources.bundle import TRUSTSTORE_PASSWORD
from webhook.resources.core import Namespace, ServiceAccount
from webhook.resources.identity import CREDENTIALS_FILE, KEYSTORE_FILE, Issued
from webhook.resources.kinds import Resource, issued_spec

RENEW_AT = 1 / 3  # of a certificate's life
OVERDUE_AT = 1 / 2  # by when its renewal should long have come
CLOCK_SKEW = timedelta(minutes=1)  # a certificate is valid from this long before it is signed

_LONGEST_COMMON_NAME = 64
# A wildcard there would cover the API server, or the cluster's own services.
_WITHOUT_WILDCARD = "default", "kube-system"
# Java reads a key only if it is encrypted. The password is public, so this is the form that every Java knows.
_FOR_JAVA = (
    serialization.PrivateFormat.PKCS12.encryption_builder()
    .kdf_rounds(1)
    .key_cert_algorithm(pkcs12.PBES.PBESv1SHA1And3KeyTripleDESCBC)
    .hmac_hash(hashes.SHA1())
    .build(TRUSTSTORE_PASSWORD.encode())
)


def allowed_in(namespace: Namespace, resources: Iterable[Resource], settings: IssuerSettings) -> list[Issued]:
    """The issued identities that the namespace may use. With none, it gets no certificate."""
    if not namespace.opted_in or namespace.name in settings.excluded_namespaces:
        return []
    return [issued for each in resources if (issued := issued_spec(each)) and each.is_usable_in(namespace)]


class Subject(NamedTuple):
    common_name: str
    uri: str
    dns_names: tuple[str, ...]

    @classmethod
    def of(cls, namespace: str, account: ServiceAccount, settings: IssuerSettings) -> Self:
        if (services := account.services) is None:
            hosts = [] if namespace in _WITHOUT_WILDCARD else ["*"]
        else:
            own = (service for service in services if (service, namespace) != ("kubernetes", "default"))
            hosts = [host for service in own for host in (service, f"*.{service}")]
        domains = f"{namespace}.svc", f"{namespace}.svc.{settings.cluster_domain}"
        return cls(
            _common_name(f"{account.name}@{namespace}"),
            f"spiffe://{settings.trust_domain}/ns/{namespace}/sa/{account.name}",
            tuple(f"{host}.{domain}" for host in hosts for domain in domains),
        )


def sign(
    authority: Authority, subject: Subject, key: CertificatePublicKeyTypes, lifetime: timedelta, now: datetime
) -> x509.Certificate:
    start = now.replace(microsecond=0) - CLOCK_SKEW
    names = [
        x509.UniformResourceIdentifier(subject.uri),
        *map(x509.DNSName, filter(authority.permits, subject.dns_names)),
    ]
    validity = start, min(start + lifetime, authority.not_after)
    return authority.signer.sign(
        subject.common_name, key, validity, LEAF, [x509.SubjectAlternativeName(names), PURPOSES]
    )


def renewal_time(not_before: datetime, not_after: datetime) -> datetime:
    """Early, so that two thirds are left for an outage."""
    return not_before + (not_after - not_before) * RENEW_AT


class SecretTerms(NamedTuple):
    """A ServiceAccount has one Secret, which must do for every identity that its namespace may use."""

    lifetime: timedelta
    java: bool

    @classmethod
    def of(cls, allowed: Iterable[Issued]) -> Self | None:
        by_secret = [each for each in allowed if each.delivery == "Secret"]
        return (
            cls(min(each.duration for each in by_secret), any(each.java for each in by_secret)) if by_secret else None
        )


def secret_files(
    authority: Authority, subject: Subject, terms: SecretTerms, now: datetime
) -> tuple[x509.Certificate, dict[str, bytes]]:
    """With a new key."""
    certificate = sign(authority, subject, (key := new_key()).public_key(), terms.lifetime, now)
    chain, private = certificate.public_bytes(PEM) + authority.chain_pem, key_pem(key)
    files = {"tls.crt": chain, "tls.key": private, "ca.crt": authority.roots, CREDENTIALS_FILE: private + chain}
    if terms.java:
        issuers = x509.load_pem_x509_certificates(authority.chain_pem)
        files[KEYSTORE_FILE] = pkcs12.serialize_key_and_certificates(b"identity", key, certificate, issuers, _FOR_JAVA)
    return certificate, files


def _common_name(name: str) -> str:
    """Servers take it as the user's name, so no two accounts may share one. No short name has a tilde."""
    if len(name) <= _LONGEST_COMMON_NAME:
        return name
    return f"{name[:30]}~{hashlib.sha256(name.encode()).hexdigest()[:32]}"  # 63 bytes, the most that PostgreSQL takes
