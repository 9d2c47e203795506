"""What is wrong, or soon will be, with the issued certificate that a pod started with.

The leader and every command ask here. Times are in seconds since the epoch.
"""

import hashlib
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from enum import StrEnum
from functools import lru_cache
from math import inf
from typing import NamedTuple, Self

from webhook.issuer.record import CertificateRecord
from webhook.issuer.roots import RootHistory
from webhook.issuer.workload import CLOCK_SKEW, RENEW_AT, Subject
from webhook.resources.fields import as_duration
from webhook.resources.identity import Issued
from webhook.resources.kinds import Resource, issued_spec
from webhook.resources.status import timestamp
from webhook.resources.text import printable, quote, some
from webhook.workloads.contents import seconds

ROLL_AT = 2 / 3  # of a certificate's life
DEADLINE_AT = 9 / 10  # by when the restart should long have come

_SKEW = CLOCK_SKEW.total_seconds()
_DEFAULT_LIFETIME_OF_0_2 = "24h"
_AFTER_UPGRADE = 1 / 24  # of a lifetime: how long after an upgrade from 0.2 none of its pods is due


class FaultKind(StrEnum):
    """The gravest comes first."""

    EXPIRED = "expired"
    REPLACED_CA = "replaced-ca"
    LACKS_SIGNING_ROOT = "lacks-signing-root"
    LACKS_NAME = "lacks-name"
    EXPIRING = "expiring"
    LACKS_NEXT_ROOT = "lacks-next-root"
    OTHER_SUBJECT = "other-subject"


_TEXTS = {
    FaultKind.EXPIRED: "expired at {}",
    FaultKind.REPLACED_CA: "is from before the CA was replaced by force at {}",
    FaultKind.LACKS_SIGNING_ROOT: "came without the root that now signs ({})",
    FaultKind.LACKS_NAME: "lacks {}",
    FaultKind.EXPIRING: "is in its last third and expires at {}",
    FaultKind.LACKS_NEXT_ROOT: "came without the root that is to sign next ({})",
    FaultKind.OTHER_SUBJECT: "differs from a new pod's, which has {}",
}


class Fault(NamedTuple):
    """One reason to restart a pod. As text, it reads after "its certificate"."""

    kind: FaultKind
    about: tuple[str, ...]  # the names, the roots, the fields or the time

    @property
    def is_of_age(self) -> bool:
        return self.kind in (FaultKind.EXPIRING, FaultKind.EXPIRED)

    @property
    def fails_handshakes(self) -> bool:
        """Whether some peers refuse the pod already, or it refuses them."""
        return self.kind not in (FaultKind.EXPIRING, FaultKind.LACKS_NEXT_ROOT, FaultKind.OTHER_SUBJECT)

    @property
    def tags(self) -> frozenset[str]:
        """Short names for its parts, by which the journal tells whether a restart was for them. A stored format."""
        return _tags_of(self)

    def __str__(self) -> str:
        return _TEXTS[self.kind].format(printable(some(self.about, 3)))


@lru_cache(64)  # each pass of the restarts asks for every pod, and a workload's thousands have the same faults
def _tags_of(fault: Fault) -> frozenset[str]:
    return frozenset(hashlib.sha256(f"{fault.kind} {each}".encode()).hexdigest()[:8] for each in fault.about)


class StartingCertificate(NamedTuple):
    """The certificate that a pod started with. Without a record, it is the oldest that the pod may have got."""

    record: CertificateRecord | None
    created: int  # the pod
    not_before: float
    not_after: float
    due_from: float  # from when its age is a fault

    @classmethod
    def of(
        cls, identity: Resource, records: Iterable[CertificateRecord], created: int, others: Iterable[Resource] = ()
    ) -> Self:
        """`records` are the pod's. `others` are what else its namespace may use, which matters only if it has none."""
        if record := next((each for each in records if each.identity == identity.key.name), None):
            start, end = record.validity(created)
            return cls(record, created, start, end, _share_of(start, end, ROLL_AT))
        return cls._estimate(identity, created, others)

    @classmethod
    def _estimate(cls, identity: Resource, created: int, others: Iterable[Resource]) -> Self:
        """0.2 kept no record. Its Secrets were up to a third old, and had the namespace's shortest lifetime."""
        issued, upgraded_at = issued_spec(identity) or Issued(), seconds(identity.status.upgraded_at)
        by_secret = issued.delivery == "Secret"
        sharing = [each for each in map(issued_spec, others) if by_secret and each and each.delivery == "Secret"]
        lifetime = min(as_duration(each.lifetime or _DEFAULT_LIFETIME_OF_0_2) for each in (issued, *sharing))
        life = lifetime.total_seconds()
        start = created - _SKEW - (life * RENEW_AT if by_secret else 0)
        if created + life < upgraded_at:
            # It outlived its first certificate with no restart, so its program reads the files again. It is rolled
            # like any other, but as if it had started at the upgrade, which leaves time to say `reloads`.
            start, life = upgraded_at, issued.duration.total_seconds()
        due_from = max(start + life * ROLL_AT, upgraded_at + life * _AFTER_UPGRADE)
        return cls(None, created, start, start + life, due_from)

    @property
    def deadline(self) -> float:
        return max(self.due_from, _share_of(self.not_before, self.not_after, DEADLINE_AT))

    def next_change(self, issued: Issued, roots: RootHistory, now: float) -> float:
        """Returns when time alone may next change its faults."""
        moments = [_refreshed_by(self, roots.last_force)] if issued.reloads else [self.due_from, self.not_after]
        return min((each for each in moments if each > now), default=inf)


class OutdatedPod(NamedTuple):
    """A running pod whose certificate has faults. As text, it reads after "since"."""

    name: str
    identity: Resource
    started: StartingCertificate
    wanted: Subject | None
    faults: tuple[Fault, ...]  # the gravest first
    since: float  # when it was first found to have any

    @property
    def expires(self) -> float:
        """When peers begin to refuse it altogether, if that is among its faults."""
        if any(each.kind in (FaultKind.REPLACED_CA, FaultKind.LACKS_SIGNING_ROOT) for each in self.faults):
            return self.since
        return self.started.not_after if any(each.is_of_age for each in self.faults) else inf

    @property
    def deadline(self) -> float:
        """From when its restart is overdue."""
        return min(self.expires, self.started.deadline) if self.expires < inf else inf

    def __str__(self) -> str:
        return f"its certificate from {self.identity.origin} {self.faults[0]}"


def faults_of(
    started: StartingCertificate, issued: Issued, wanted: Subject | None, roots: RootHistory, now: float
) -> list[Fault]:
    """Lists the faults, the gravest first. `wanted` is what the pod would get now, or None if that is not known.

    A program that reloads has none, since its Secret is kept right. But kubelet asks for a PodCertificate again only
    after a third of its life, so there even such a program goes without a new name, or a new CA, for hours.
    """
    record = started.record
    if issued.reloads and (record.secret if record else issued.delivery == "Secret"):
        return []
    faults = list(_of_subject(record, issued, wanted)) if record and wanted else []
    if not issued.reloads:
        faults += [*_of_age(started, now), *_of_roots(started, roots)]
    elif roots.is_forced_out(record, started.created) and now < _refreshed_by(started, roots.last_force):
        faults.append(Fault(FaultKind.REPLACED_CA, (_moment(roots.last_force),)))
    return sorted(faults, key=lambda each: list(FaultKind).index(each.kind))


def _of_age(started: StartingCertificate, now: float) -> Iterator[Fault]:
    if now >= started.due_from:
        yield Fault(
            FaultKind.EXPIRED if now >= started.not_after else FaultKind.EXPIRING, (_moment(started.not_after),)
        )


def _of_subject(record: CertificateRecord, issued: Issued, wanted: Subject) -> Iterator[Fault]:
    """A name too many is no fault: it does the pod no harm, and it ends with the certificate."""
    had = set(record.names)
    if lacking := tuple(name for name in wanted.dns_names if name not in had):
        yield Fault(FaultKind.LACKS_NAME, lacking)
    fields = {
        "SPIFFE ID": (record.spiffe_id, wanted.uri),
        "common name": (record.common_name, wanted.common_name),
        "subject": (record.subject, wanted.more),
        "key type": (record.key_type, issued.key_type),
    }
    if other := tuple(f"the {name} {quote(new)}" for name, (old, new) in fields.items() if old != new):
        yield Fault(FaultKind.OTHER_SUBJECT, other)


def _of_roots(started: StartingCertificate, roots: RootHistory) -> Iterator[Fault]:
    record, created = started.record, started.created
    if is_forced_out := roots.is_forced_out(record, created):
        yield Fault(FaultKind.REPLACED_CA, (_moment(roots.last_force),))
    for root in roots.lacked_by(record.roots if record else None, created):
        if root.id != roots.signing:
            yield Fault(FaultKind.LACKS_NEXT_ROOT, (f"{root.subject}, {root.id}",))
        elif not is_forced_out:
            yield Fault(FaultKind.LACKS_SIGNING_ROOT, (f"{root.subject}, {root.id}",))


def _refreshed_by(started: StartingCertificate, moment: float) -> float:
    """Returns by when kubelet has replaced the PodCertificate that a pod had at that moment."""
    return moment + (started.not_after - started.not_before) * RENEW_AT


def _share_of(start: float, end: float, share: float) -> float:
    return start + (end - start) * share


def _moment(since_epoch: float) -> str:
    return timestamp(datetime.fromtimestamp(since_epoch, UTC))
