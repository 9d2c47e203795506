"""Finds an identity's certificate. As a program it opens PKCS#12, where the file says how much work that takes."""

import base64
import re
import sys
from contextlib import suppress

from webhook.pki.certificate import Certificate

_FIRST = re.compile(rb"-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----")


def leaf_in(pem: bytes) -> Certificate | None:
    """The first of a chain."""
    with suppress(ValueError):
        if block := _FIRST.search(pem):
            return Certificate.from_der(base64.b64decode(block[1]))
    return None


def _main() -> None:
    """From the password in base64, a line break and the file, to the certificate as PEM."""
    from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

    password, _, data = sys.stdin.buffer.read().partition(b"\n")
    if certificate := pkcs12.load_key_and_certificates(data, base64.b64decode(password) or None)[1]:
        sys.stdout.buffer.write(certificate.public_bytes(Encoding.PEM))


if __name__ == "__main__":
    _main()
