"""The annotation that says which issued certificates a pod started with. Nothing else can: we may not read its files.

A stored format. A tenant can forge it, so it never decides what is signed.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from webhook.resources import names

MOST_CERTIFICATES = 16  # for one pod, which needs a purpose for each
_LONGEST = 128 * 2**10
_Time = Annotated[int, Meta(ge=0, lt=2**36)]


class CertificateRecord(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True, gc=False):
    """What one certificate says. A renewal between a pod's admission and its start only gives the pod a newer one.

    Times are in seconds since the epoch. With PodCertificate delivery there is no Secret and no serial, and the
    certificate is signed when the pod starts. Its times then count from the pod's creation, so that a workload's pods
    have one record.
    """

    identity: str  # the name of the ClusterIdentity
    secret: str = ""
    account: str
    spiffe_id: str
    common_name: str
    subject: str = ""  # the rest of it, as in RFC 4514
    names: tuple[str, ...] = ()
    key_type: str = "ECDSAP256"
    serial: str = ""  # in hex
    not_before: _Time = 0
    not_after: _Time
    root: str  # the ID of the root that it leads to
    roots: tuple[str, ...]  # and of those in the ca.crt beside it
    last_force: _Time = 0  # when the CA was last changed by force, as far as its signer knew

    def validity(self, created: int) -> tuple[int, int]:
        """For a pod that was created then."""
        return (self.not_before, self.not_after) if self.secret else (created, created + self.not_after)

    @property
    def memory(self) -> int:
        texts = self.identity, self.secret, self.account, self.spiffe_id, self.common_name, self.subject, self.serial
        return 256 + sum(64 + len(each) for each in (*texts, self.key_type, self.root, *self.names, *self.roots))


_decode = msgspec.json.Decoder(Annotated[tuple[CertificateRecord, ...], Meta(max_length=MOST_CERTIFICATES)]).decode


def read_certificate_records(annotations: Mapping[str, str]) -> tuple[CertificateRecord, ...]:
    """A pod that 0.2 admitted has none."""
    text = annotations.get(names.CERTIFICATES, "")
    return _decoded(text) if 0 < len(text) <= _LONGEST else ()


@lru_cache(16)  # a list brings the pods of a workload one after another
def _decoded(text: str) -> tuple[CertificateRecord, ...]:
    try:
        records: tuple[CertificateRecord, ...] = _decode(text)
    except (msgspec.DecodeError, RecursionError):
        return ()
    return records


def encode_certificate_records(records: Iterable[CertificateRecord]) -> str:
    return msgspec.json.encode(tuple(records)).decode()


def root_id(fingerprint: str) -> str:
    """How a record names a root: by the start of its SHA-256, in hex."""
    return fingerprint[:12]
