"""Reads CA files as people have them. Whatever cannot be read fails the file: nothing is dropped in silence.

No message quotes the input, which may be a Secret that somebody named by mistake.
"""

import base64
import binascii
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs7

from webhook.pki.certificate import Certificate
from webhook.resources.text import InputError

LARGEST_CA_FILE = 4 * 2**20

_MARKER = re.compile(r"-----(BEGIN|END) ([A-Z0-9 #]{1,40})-----")
# Outside a block, these are what is left of one whose marker lines were damaged.
_DEBRIS = re.compile(r"(?im)(?:BEGIN|END)[^\S\n]+CERTIFICATE\W*[-\u2010-\u2015]|^\s*?MII[A-Za-z0-9+/]{40}")
_COMMENT = re.compile(r"(?m)^[ \t]*#.*")
_PKCS12_START = re.compile(rb"\x30(\x80|\x81.|\x82..|\x83...)\x02\x01\x03", re.DOTALL)
_JAVA_KEYSTORES = (b"\xfe\xed\xfe\xed", b"\xce\xce\xce\xce")

warnings.filterwarnings("ignore", "PKCS#7 certificates could not be parsed as DER")


def read_certificates(data: bytes) -> list[Certificate]:
    """PEM, DER or PKCS#7, in the file's order. Raises InputError with a phrase that follows the file's name."""
    if len(data) > LARGEST_CA_FILE:
        raise InputError(f"is larger than {LARGEST_CA_FILE // 2**20} MiB")
    if data.startswith(_JAVA_KEYSTORES):
        raise InputError("is a Java keystore. Convert it with: keytool -list -rfc -keystore FILE")
    if _PKCS12_START.match(data):
        raise InputError("is PKCS#12. Convert it with: openssl pkcs12 -in FILE -nokeys")
    if certificates := _from_der(data):
        return certificates
    # Only the blocks matter, and they are ASCII. Comments may be in any encoding.
    text = data.decode(json.detect_encoding(data), errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    if re.search("BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY", text):
        raise InputError("holds a private key, which must never be published. Keep only the certificates")
    if not _MARKER.search(text) and text.lstrip().startswith("LS0tLS1"):
        raise InputError("is PEM that was base64-encoded once more. Decode it with: base64 -d FILE")
    certificates = [certificate for block in _blocks(text) for certificate in _from_block(*block)]
    if not certificates:
        raise InputError("holds no certificate as PEM, DER or PKCS#7")
    return certificates


def _blocks(text: str) -> Iterator[tuple[str, str, int]]:
    """Each block's label, body and line number."""
    text = _COMMENT.sub(_comment_or_start, text)
    line, position, opening, opened_at = 1, 0, "", 0
    for marker in [*_MARKER.finditer(text), None]:
        between = text[position : marker.start() if marker else None]
        if not opening and (debris := _DEBRIS.search(between)):
            line += between.count("\n", 0, debris.end())
            raise InputError(f"has a damaged block at line {line}: it must start with -----BEGIN CERTIFICATE-----")
        line += between.count("\n")
        if opening and (not marker or marker.groups() != ("END", opening)):
            raise InputError(f"has a block that is cut off: the one at line {opened_at} has no matching END")
        if not marker:
            return
        if opening:
            yield opening, between, opened_at
        elif marker[1] == "END":
            raise InputError(f"has a block that is cut off: the END at line {line} has no BEGIN")
        position, opening, opened_at = marker.end(), marker[2] if marker[1] == "BEGIN" else "", line


def _comment_or_start(comment: re.Match[str]) -> str:
    """A commented-out block is gone. But `cat` can leave a block's first line at the end of a comment."""
    words, marker, _ = comment[0].lstrip("# \t").partition("-----BEGIN ")
    return comment[0] if words and marker else ""


def _from_block(label: str, body: str, line: int) -> list[Certificate]:
    if label == "TRUSTED CERTIFICATE":
        # Its trust settings cannot be kept, and without them a distrusted root would become trusted.
        raise InputError(
            f"has a TRUSTED CERTIFICATE at line {line}, which may be marked as distrusted. Check each with:"
            " openssl x509 -in FILE -text; convert those that you trust with: openssl x509 -in FILE"
        )
    if label not in ("CERTIFICATE", "X509 CERTIFICATE", "PKCS7", "CMS"):
        raise InputError(f"has a block at line {line} that is not a certificate but {label}. Remove it")
    try:
        certificates = _from_der(base64.b64decode("".join(body.split()), validate=True))
    except (binascii.Error, ValueError) as error:
        hint = " (it has \\n where line breaks belong)" if "\\n" in body else ""
        raise InputError(f"has a block at line {line} that is not valid base64{hint}") from error
    if not certificates:
        raise InputError(f"has a block at line {line} that is damaged: it is not a whole certificate")
    return certificates


def _from_der(data: bytes) -> list[Certificate]:
    with suppress(ValueError):
        return [Certificate.from_der(data)]
    with suppress(ValueError, UnsupportedAlgorithm):
        found = pkcs7.load_der_pkcs7_certificates(data)
        return [Certificate.from_der(each.public_bytes(serialization.Encoding.DER)) for each in found]
    return []
