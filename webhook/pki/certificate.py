"""A certificate as its exact bytes, with the few facts that we show."""

import base64
import hashlib
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from cryptography import x509

# Some public roots break RFC 5280, and cryptography warns of each. Users can do nothing about those.
warnings.filterwarnings("ignore", "Parsed a serial number which wasn't positive")
warnings.filterwarnings("ignore", "Attribute's length must be")
warnings.filterwarnings("ignore", "Country names should be two characters")


@dataclass(frozen=True, order=True)
class Certificate:
    """Ordered by fingerprint, so that the order of the sources cannot change a bundle."""

    fingerprint: str
    der: bytes = field(compare=False, repr=False)
    subject: str = field(compare=False)
    issuer: str = field(compare=False)
    not_before: datetime = field(compare=False)
    not_after: datetime = field(compare=False)
    is_ca: bool = field(compare=False)

    @classmethod
    def from_der(cls, der: bytes) -> Self:
        """Raises ValueError."""
        try:
            parsed = x509.load_der_x509_certificate(der)
        except x509.InvalidVersion as error:
            raise ValueError(error) from error
        return cls(
            fingerprint=hashlib.sha256(der).hexdigest(),
            der=der,
            subject=_name(parsed, "subject"),
            issuer=_name(parsed, "issuer"),
            not_before=parsed.not_valid_before_utc,
            not_after=parsed.not_valid_after_utc,
            is_ca=_is_ca(parsed),
        )

    @property
    def pem(self) -> bytes:
        text = base64.b64encode(self.der)
        lines = [text[start : start + 64] for start in range(0, len(text), 64)]
        return b"\n".join([b"-----BEGIN CERTIFICATE-----", *lines, b"-----END CERTIFICATE-----\n"])

    def concerns(self, now: datetime) -> Iterator[str]:
        """Reasons to look twice. None is a reason to drop it: only its owner knows what still depends on it."""
        if self.not_after < now:
            yield f"expired on {self.not_after:%Y-%m-%d}"
        if self.not_before > now:
            yield f"is not valid before {self.not_before:%Y-%m-%d %H:%M} UTC"
        if not self.is_ca:
            yield "is not a CA"


def to_pem(certificates: Iterable[Certificate]) -> bytes:
    return b"".join(certificate.pem for certificate in sorted(set(certificates)))


def _name(parsed: x509.Certificate, which: str) -> str:
    try:
        name: x509.Name = getattr(parsed, which)
        return name.rfc4514_string()
    except (ValueError, TypeError, KeyError):
        return "(unreadable name)"  # old CAs have names that break the rules, and TLS libraries accept them


def _is_ca(parsed: x509.Certificate) -> bool:
    try:
        return parsed.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except x509.ExtensionNotFound:
        return parsed.version is x509.Version.v1  # which had no extensions
    except (ValueError, TypeError, KeyError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType):
        return True  # another extension is unreadable, so we cannot say that it is not
