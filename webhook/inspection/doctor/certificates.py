"""Checks of expiry, and of the certificates in a Secret that pods mount as it is."""

import multiprocessing
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from multiprocessing.pool import Pool

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import Encoding, load_der_public_key, pkcs12

from webhook.inspection.doctor.report import Finding, Skipped
from webhook.pki.certificate import Certificate
from webhook.pki.read import read_certificates
from webhook.pki.serving import KeyPair
from webhook.resources.bundle import BundleSpec
from webhook.resources.common import Spec
from webhook.resources.core import DataObject
from webhook.resources.identity import IdentitySpec
from webhook.resources.text import InputError, quote

NOTICE = timedelta(days=14)
_STARTING_SECONDS, _OPENING_SECONDS = 60, 10


def expiry_problem(certificate: Certificate, now: datetime, is_renewed: bool) -> str | None:
    """One that something renews may well be short-lived, and is late only in the last quarter of its life."""
    notice = min(NOTICE, (certificate.not_after - certificate.not_before) / 4) if is_renewed else NOTICE
    return describe_expiry(certificate.not_after, now, notice)


def describe_expiry(moment: datetime, now: datetime, notice: timedelta = NOTICE) -> str | None:
    if moment - now >= notice:
        return None
    return f"{'expired' if moment < now else 'expires'} on {moment:%Y-%m-%d %H:%M} UTC"


_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")


class ContentsCheck:
    """Keys are opened in a child process, since a file itself says how much work that takes."""

    def __init__(self) -> None:
        self._child: Pool | None = None
        self._too_slow: set[str] = set()  # namespaces

    def close(self) -> None:
        if self._child:
            self._child.terminate()
        self._child = None

    def check(self, subject: str, spec: Spec, secret: DataObject, what: str) -> Iterator[Finding | Skipped]:
        values, namespace = secret.contents("Secret"), secret.metadata.namespace
        is_renewed = "cert-manager.io/certificate-name" in (secret.metadata.annotations or {})
        try:
            if namespace in self._too_slow:
                yield Skipped("certificates", f"The other Secrets of namespace {quote(namespace)}, after a slow one.")
            elif isinstance(spec, IdentitySpec):
                own = self._open(spec, values, namespace)
                if own and (problem := expiry_problem(own, datetime.now(UTC), is_renewed)):
                    yield Finding("expiry", subject, f"The certificate in {what} {problem}.", "Renew it.")
            if key := _ca_key(spec):
                yield from check_ca_expiry(subject, _earliest_expiry(values[key], key))
        except InputError as error:
            yield Finding("certificates", subject, f"In {what}, {error}", "Store the right files in that Secret.")

    def _open(self, spec: IdentitySpec, values: Mapping[str, bytes], namespace: str) -> Certificate | None:
        self._child = self._child or _start_child()
        try:
            return self._child.apply_async(_own_certificate, (spec, values)).get(_OPENING_SECONDS)
        except multiprocessing.TimeoutError as error:
            self.close()
            self._too_slow.add(namespace)
            raise InputError(f"the key takes more than {_OPENING_SECONDS} s to open.") from error


def _start_child() -> Pool:
    """Waits until it has imported this module: on a busy machine, that alone can take a key's time."""
    child = multiprocessing.get_context("spawn").Pool(1)
    child.apply_async(_do_nothing).wait(_STARTING_SECONDS)
    return child


def _do_nothing() -> None:
    pass


def check_ca_expiry(subject: str, moment: datetime) -> Iterator[Finding]:
    if problem := describe_expiry(moment, datetime.now(UTC)):
        fix = "Add its successor to the bundle, and remove it once nothing depends on it."
        yield Finding("expiry", subject, f"One of its certificates {problem}.", fix)


def _own_certificate(spec: IdentitySpec, values: Mapping[str, bytes]) -> Certificate | None:
    if spec.certificate and (keys := spec.certificate.secret):
        return KeyPair(values[keys.cert_key], values[keys.key_key]).check()
    if spec.azure and spec.azure.type == "ClientCertificate":
        return _azure_certificate(*(values[key] for key in spec.azure.keys_by_role.values()))
    return None


def _azure_certificate(data: bytes, password: bytes | None = None) -> Certificate:
    """One file holds the certificate and its key."""
    if block := _CERTIFICATE.search(data):
        certificate = KeyPair(block[0], data).check()
    else:
        try:
            key, found, _ = pkcs12.load_key_and_certificates(data, password or None)
        except ValueError as error:
            raise InputError("the certificate is neither PEM nor PKCS#12 that its password opens.") from error
        if not key or not found:
            raise InputError("the PKCS#12 file does not hold a certificate with its key.")
        certificate = Certificate.from_der(found.public_bytes(Encoding.DER))
    if not isinstance(load_der_public_key(certificate.public_key_info), RSAPublicKey):
        raise InputError("the key is not RSA, which Azure's SDKs need.")
    return certificate


def _ca_key(spec: Spec) -> str | None:
    if isinstance(spec, BundleSpec) and spec.secret:
        return spec.secret.key
    if isinstance(spec, IdentitySpec) and spec.certificate and spec.certificate.secret:
        return spec.certificate.secret.ca_key
    return None


def _earliest_expiry(data: bytes, key: str) -> datetime:
    try:
        certificates = read_certificates(data)
    except InputError as error:
        raise InputError(f"key {quote(key)} {error}.") from error
    if not _CERTIFICATE.search(data):
        raise InputError(f"key {quote(key)} is not the plain PEM that clients need. The bundle command converts it.")
    return min(certificate.not_after for certificate in certificates)
