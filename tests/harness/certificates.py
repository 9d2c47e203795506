"""Keys and certificates, made at run time so that none is ever committed."""

import ipaddress
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey, generate_private_key
from cryptography.hazmat.primitives.asymmetric.types import CertificatePublicKeyTypes
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

PrivateKey = ec.EllipticCurvePrivateKey | RSAPrivateKey

# Well inside the five minutes that Kubernetes allows between now and the start of a pod certificate.
BACKDATING = timedelta(minutes=1)


@dataclass(frozen=True)
class KeyPair:
    certificate: x509.Certificate
    key: PrivateKey

    @property
    def certificate_pem(self) -> str:
        return certificate_pem(self.certificate)

    @property
    def key_pem(self) -> str:
        return private_key_pem(self.key)

    def write(self, directory: Path, stem: str = "tls") -> tuple[Path, Path]:
        """Write STEM.crt and STEM.key, and return their paths."""
        directory.mkdir(parents=True, exist_ok=True)
        certificate_path, key_path = directory / f"{stem}.crt", directory / f"{stem}.key"
        certificate_path.write_text(self.certificate_pem)
        key_path.touch(mode=0o600)
        key_path.write_text(self.key_pem)
        return certificate_path, key_path


class Authority:
    """A self-signed CA.

    With `key_identifiers=False` it is like an old cluster's CA: Go accepts it, and VERIFY_X509_STRICT does not.
    """

    def __init__(
        self, name: str, *, days: float = 30, rsa: bool = False, expired: bool = False, key_identifiers: bool = True
    ) -> None:
        self.key = new_key(rsa=rsa)
        self._key_identifiers = key_identifiers
        self._name = _subject(name)
        start = datetime.now(UTC) - timedelta(days=days + 1 if expired else 0)
        builder = self._builder(self._name, self.key.public_key(), start, days, authority=True)
        self.certificate = builder.sign(self.key, hashes.SHA256())
        self.pem = certificate_pem(self.certificate)

    def issue(
        self,
        common_name: str,
        *,
        hosts: Iterable[str] = (),
        organization: str | None = None,
        rsa: bool = False,
        days: float = 30,
    ) -> KeyPair:
        """A new key with a certificate for both server and client use. `hosts` are DNS names or IP addresses."""
        key = new_key(rsa=rsa)
        return KeyPair(self.sign(key.public_key(), common_name, hosts=hosts, organization=organization, days=days), key)

    def sign(
        self,
        public_key: CertificatePublicKeyTypes,
        common_name: str,
        *,
        hosts: Iterable[str] = (),
        organization: str | None = None,
        days: float = 30,
    ) -> x509.Certificate:
        """A certificate for a key that someone else holds."""
        subject = _subject(common_name, organization)
        builder = self._builder(subject, public_key, datetime.now(UTC), days, authority=False)
        usages = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        builder = builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False)
        if names := [_alternative_name(host) for host in hosts]:
            builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
        return builder.sign(self.key, hashes.SHA256())

    def _builder(
        self, subject: x509.Name, public_key: CertificatePublicKeyTypes, start: datetime, days: float, authority: bool
    ) -> x509.CertificateBuilder:
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(public_key)
            .serial_number(x509.random_serial_number())
            .not_valid_before(start - BACKDATING)
            .not_valid_after(start + timedelta(days=days))
            .add_extension(x509.BasicConstraints(ca=authority, path_length=None), critical=True)
            .add_extension(_key_usage(authority), critical=True)
        )
        if not self._key_identifiers:
            return builder
        own = x509.SubjectKeyIdentifier.from_public_key(public_key)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self.key.public_key())
        return builder.add_extension(own, critical=False).add_extension(issuer, critical=False)


def new_key(*, rsa: bool = False) -> PrivateKey:
    return generate_private_key(65537, 2048) if rsa else ec.generate_private_key(ec.SECP256R1())


def certificate_pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def private_key_pem(key: PrivateKey) -> str:
    unencrypted = serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, unencrypted).decode()


def public_key_pem(key: PrivateKey) -> str:
    key_info = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_key().public_bytes(serialization.Encoding.PEM, key_info).decode()


def _subject(common_name: str, organization: str | None = None) -> x509.Name:
    parts = {NameOID.ORGANIZATION_NAME: organization, NameOID.COMMON_NAME: common_name}
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items() if value])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _key_usage(authority: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=authority,
        crl_sign=authority,
        encipher_only=False,
        decipher_only=False,
    )
