"""Reads CA files as people have them. Whatever cannot be read fails the file: nothing is dropped in silence.

No message quotes the input, which may be a Secret that somebody named by mistake.
"""

import base64
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs7

from webhook.pki.certificate import Certificate
from webhook.resources.text import InputError

LARGEST_CA_FILE = 4 * 2**20

_MARKER = re.compile(r"-----(BEGIN|END) ([A-Z0-9 #]{1,40})-----")
# Outside a block, these are what is left of one whose marker lines were damaged.
_DEBRIS = re.compile(
    r"-----(?:BEGIN|END|B[EGI]*\Z)"
    r"|(?i:(?:BEGIN|END)[^\S\n]+CERTIFICATE)[^\S\n]*[-\u2010-\u2015]"
    r"|^[^\S\n]*MII[A-Za-z0-9+/]{40}",
    re.MULTILINE,
)
# What `cat` leaves of a file in another form: DER's tags, or the dashes of UTF-16 read as UTF-8 and the reverse.
_OTHER_FORM = re.compile("[\x01-\x06]|-\x00-|[\u2d2d\u2d00]")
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
    # Only the blocks matter, and they are ASCII. Comments may be in any encoding.
    return _from_der(data) or _from_pem(data.decode(json.detect_encoding(data), errors="replace"))


def _from_pem(text: str) -> list[Certificate]:
    if re.search("BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY", text):
        raise InputError("holds a private key, which must never be published. Keep only the certificates")
    if text.lstrip().startswith("LS0tLS1"):
        raise InputError("is PEM that was base64-encoded once more. Decode it with: base64 -d FILE")
    if _OTHER_FORM.search(text):
        raise InputError("is not one whole certificate as DER, nor all PEM. If files were joined, give each by itself")
    text = _COMMENT.sub(_comment_or_start, re.sub("\r\n?", "\n", text))
    certificates = [certificate for block in _blocks(text) for certificate in _from_block(*block)]
    if not certificates:
        raise InputError("holds no certificate as PEM, DER or PKCS#7")
    return certificates


def _blocks(text: str) -> Iterator[tuple[str, str, int]]:
    """Each block's label, body and line number."""
    markers, position, line = _MARKER.finditer(text), 0, 1
    for begin in markers:
        line = _pass_over(text[position : begin.start()], line)
        if begin[1] == "END":
            raise InputError(f"has a block that is cut off: the END at line {line} has no BEGIN")
        end = next(markers, None)
        if end is None or end.groups() != ("END", begin[2]):
            raise InputError(f"has a block that is cut off: the one at line {line} has no matching END")
        body = text[begin.end() : end.start()]
        yield begin[2], body, line
        position, line = end.end(), line + body.count("\n")
    _pass_over(text[position:], line)


def _pass_over(prose: str, line: int) -> int:
    """Checks text between blocks that starts at this line, and returns the line where it ends."""
    if debris := _DEBRIS.search(prose):
        line += prose.count("\n", 0, debris.start())
        raise InputError(f"has a damaged block at line {line}: it must start with -----BEGIN CERTIFICATE-----")
    return line + prose.count("\n")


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
    except ValueError as error:
        hint = " (it has \\n where line breaks belong)" if "\\n" in body else ""
        raise InputError(f"has a block at line {line} that is not valid base64{hint}") from error
    if not certificates:
        raise InputError(f"has a block at line {line} that is damaged: it is not a whole certificate")
    return certificates


def _from_der(data: bytes) -> list[Certificate]:
    with suppress(ValueError):
        return [Certificate.from_der(data)]
    with suppress(ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        found = pkcs7.load_der_pkcs7_certificates(data)
        return [Certificate.from_der(each.public_bytes(serialization.Encoding.DER)) for each in found]
    return []
