"""A CA that can sign, whether it is one of our generations, the user's own intermediate or an upstream's."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from ipaddress import ip_address
from typing import Literal, NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.asymmetric.types import CertificateIssuerPrivateKeyTypes
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from webhook.issuer.domains import Domains
from webhook.issuer.record import root_id
from webhook.issuer.trial import refusal_of, trial_names
from webhook.issuer.trust_path import TrustPath
from webhook.issuer.upstream_settings import UpstreamSettings
from webhook.pki.certificate import Certificate, to_pem
from webhook.pki.read import read_certificates
from webhook.pki.serving import KeyPair
from webhook.pki.signing import CURVES, Signer
from webhook.resources.templates import LOOPBACK_ADDRESSES
from webhook.resources.text import InputError, quote


class IssuerSettings(NamedTuple):
    trust_domain: str = "cluster.local"
    cluster_domain: str = "cluster.local"
    rotate_every: timedelta = timedelta(days=365)
    secret_name: str | None = None  # of the user's own intermediate
    excluded_namespaces: frozenset[str] = frozenset()
    permitted_domains: tuple[str, ...] = ()  # beside svc, for our own CA
    name_constraints: bool = True
    common_name: Literal["Short", "Qualified"] = "Short"
    upstream: UpstreamSettings | None = None
    lead_time: timedelta = timedelta(0)  # for other trust domains to fetch a new root before it signs

    @property
    def domains(self) -> Domains:
        return Domains(self.trust_domain, self.cluster_domain, self.permitted_domains, self.name_constraints)


@dataclass(frozen=True, eq=False)
class Authority:
    """A CA that can sign: its key, its chain, and the roots that pods are given. It is ours or the user's."""

    signer: Signer
    chain: tuple[Certificate, ...]  # what follows a leaf: its issuer first, and no root unless that is the issuer
    roots: bytes
    path: TrustPath
    edition: str = ""  # changes when every Secret is to be reissued, though the roots are the same
    last_force: int = 0  # when the CA was last changed by force, in seconds since the epoch

    @classmethod
    def of(cls, pair: KeyPair, roots: bytes) -> Self:
        """Raises InputError unless it is a CA with a path to one of those roots."""
        pair.check()
        try:
            trusted = read_certificates(roots)
        except InputError as error:
            raise InputError(f"ca.crt {error}.") from error
        first, *others = read_certificates(pair.certificate)
        path = TrustPath(first, others, trusted)
        signer = Signer(_signing_key(pair.key), x509.load_der_x509_certificate(first.der))
        return cls(signer, path.certificates[:-1] or (first,), to_pem(trusted), path)

    @classmethod
    def from_secret(cls, data: Mapping[str, bytes]) -> Self:
        if missing := [key for key in ("tls.crt", "tls.key", "ca.crt") if not data.get(key)]:
            raise InputError(f"it has no {' and no '.join(missing)}.")
        return cls.of(KeyPair(data["tls.crt"], data["tls.key"]), data["ca.crt"])

    def check(self, settings: IssuerSettings, now: datetime) -> None:
        """Raises InputError unless it is fit to begin signing: a trial certificate verifies, with all its names."""
        self.check_validity(settings, now)
        if refused := next((name for name in trial_names(settings.domains) if not self.permits(name)), None):
            raise InputError(f"its name constraints, or those of a CA above it, rule out names like {quote(refused)}.")
        if refusal := self.trial(settings):
            # OpenSSL does not say which CA is at fault.
            causes = (f"{quote(each.subject)} has {flaw}" for each in self.path.certificates for flaw in _flaws(each))
            raise InputError(
                f"clients would refuse its certificates: {next(causes, f'OpenSSL says {quote(refusal)}')}."
            )

    def check_validity(self, settings: IssuerSettings, now: datetime) -> None:
        """Raises InputError if every client would refuse all that it signs now."""
        if not self.not_before <= now < self.not_after:
            raise InputError(f"it is valid only from {self.not_before:%F %R} to {self.not_after:%F %R} UTC.")
        if not self.path.permits_uri_host(settings.trust_domain):
            raise InputError(f"its name constraints rule out the trust domain {quote(settings.trust_domain)}.")

    def trial(self, settings: IssuerSettings, *, strict: bool = False) -> str | None:
        """Returns OpenSSL's reason if it refuses a trial certificate."""
        return refusal_of(self.signer, self.chain_pem, self.root.pem, settings.domains, strict=strict)

    @property
    def root(self) -> Certificate:
        """The one that its certificates lead to."""
        return self.path.certificates[-1]

    @cached_property
    def subject(self) -> str:
        return self.chain[0].subject

    @cached_property
    def chain_pem(self) -> bytes:
        return b"".join(each.pem for each in self.chain)

    @cached_property
    def version(self) -> str:
        return hashlib.sha256(self.chain_pem + self.roots + self.edition.encode()).hexdigest()

    @cached_property
    def root_id(self) -> str:
        return root_id(self.root.fingerprint)

    @cached_property
    def root_ids(self) -> tuple[str, ...]:
        """Of all that pods are given."""
        return tuple(sorted(root_id(each.fingerprint) for each in read_certificates(self.roots)))

    @cached_property
    def not_before(self) -> datetime:
        return max(each.not_before for each in self.path.certificates)

    @cached_property
    def not_after(self) -> datetime:
        return min(each.not_after for each in self.path.certificates)

    def permits(self, name: str) -> bool:
        """One name outside the constraints would spoil the whole certificate."""
        if name in LOOPBACK_ADDRESSES:
            return self.path.permits_address(ip_address(name))
        return self.path.permits_dns_name(name)


def _flaws(certificate: Certificate) -> Iterator[str]:
    parsed = x509.load_der_x509_certificate(certificate.der)
    if isinstance(key := parsed.public_key(), rsa.RSAPublicKey) and key.key_size < 2048:
        yield f"an RSA key of only {key.key_size} bits"
    for each in parsed.extensions:
        if each.critical and isinstance(each.value, x509.UnrecognizedExtension):
            yield f"the unknown critical extension {each.oid.dotted_string}"


def _signing_key(pem: bytes) -> CertificateIssuerPrivateKeyTypes:
    key = load_pem_private_key(pem, password=None)
    if isinstance(key, ed25519.Ed25519PrivateKey):
        return key
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size >= 2048:
        return key
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, CURVES):
        return key
    raise InputError("clients would refuse its key. Use ECDSA P-256, P-384 or P-521, Ed25519, or RSA from 2048 bits.")
