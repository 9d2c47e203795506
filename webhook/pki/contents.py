"""The files of a merged bundle."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from webhook.pki.certificate import Certificate, to_pem
from webhook.pki.read import read_certificates
from webhook.resources.bundle import TRUSTSTORE_FILE, TRUSTSTORE_PASSWORD

LARGEST_BUNDLE = 2**20  # the API server's limit on a ConfigMap's data


@cache
def public_roots() -> frozenset[Certificate]:
    """Mozilla's roots, as of the installed certifi."""
    return frozenset(read_certificates(Path(certifi.where()).read_bytes()))


@dataclass(frozen=True)
class Contents:
    certificates: frozenset[Certificate]
    file_name: str
    java: bool

    @cached_property
    def pem(self) -> bytes:
        return to_pem(self.certificates)

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.pem).hexdigest()

    @cached_property
    def files(self) -> dict[str, bytes]:
        return {self.file_name: self.pem} | ({TRUSTSTORE_FILE: _truststore(self.certificates)} if self.java else {})

    @property
    def excess(self) -> int | None:
        """Its size, if that is over the limit."""
        if len(self.pem) < LARGEST_BUNDLE // 4:
            return None  # so the truststore, which is slow to make, cannot tip it over
        size = sum(len(name) + len(data) for name, data in self.files.items())
        return size if size > LARGEST_BUNDLE else None

    def is_held_by(self, files: Mapping[str, bytes]) -> bool:
        """A truststore is salted, so it is compared by what it holds."""
        if files.keys() != {self.file_name, *([TRUSTSTORE_FILE] if self.java else [])}:
            return False
        fingerprints = frozenset(certificate.fingerprint for certificate in self.certificates)
        return files[self.file_name] == self.pem and (not self.java or _held(files[TRUSTSTORE_FILE]) == fingerprints)


def _truststore(certificates: frozenset[Certificate]) -> bytes:
    if not certificates:
        return b""  # a JVM then trusts nothing, whereas a missing file would send it back to its own roots
    # Entries with the same name overwrite each other, so the fingerprint is the name.
    entries = [
        pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(each.der), each.fingerprint.encode())
        for each in sorted(certificates)
    ]
    return pkcs12.serialize_java_truststore(
        entries, serialization.BestAvailableEncryption(TRUSTSTORE_PASSWORD.encode())
    )


@lru_cache(maxsize=4)  # a bundle's copies mostly hold the same bytes
def _held(truststore: bytes) -> frozenset[str] | None:
    if not truststore:
        return frozenset()
    try:
        entries = pkcs12.load_pkcs12(truststore, TRUSTSTORE_PASSWORD.encode()).additional_certs
    except Exception:  # an edited copy can be anything
        return None
    der = serialization.Encoding.DER
    return frozenset(hashlib.sha256(entry.certificate.public_bytes(der)).hexdigest() for entry in entries)
