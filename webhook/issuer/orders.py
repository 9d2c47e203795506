"""What a workload's certificate should say, and whether its Secret must be written for that."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple, Self

from webhook.issuer.authority import Authority, IssuerSettings
from webhook.issuer.ledger import Entry
from webhook.issuer.record import CertificateRecord
from webhook.issuer.workload import CLOCK_SKEW, RENEW_AT, Subject
from webhook.resources.core import MOST_SERVICES, ServiceAccount
from webhook.resources.identity import Issued
from webhook.resources.kinds import SERVICE_ACCOUNT, Key
from webhook.resources.services import Service

# A Secret holds no key from an hour after its last pod. Before that, admission stops counting on it.
RETIRE_SECONDS, LAST_USE_SECONDS = 57 * 60, 50 * 60


class Due(Enum):
    """Why a Secret must be written, the gravest first."""

    MISSING = auto()
    DAMAGED = auto()  # it is gone, or not the version that we wrote
    OUT_OF_DATE = auto()
    OTHER_ROOTS = auto()
    OTHER_TERMS = auto()
    OLD = auto()
    OTHER_NAMES = auto()

    @property
    def is_tenants_doing(self) -> bool:
        """Whether a tenant can cause it again and again."""
        return self in (Due.DAMAGED, Due.OTHER_NAMES)


class Order(NamedTuple):
    """A certificate that pods want. As the owner of its Secret, it stands for their ServiceAccount."""

    namespace: str
    secret: str  # empty with PodCertificate delivery
    identity: str
    account: ServiceAccount
    terms: Issued
    subject: Subject
    services: Sequence[Service] = ()

    @classmethod
    def of(
        cls,
        namespace: str,
        secret: str,
        identity: str,
        account: ServiceAccount,
        terms: Issued,
        services: Sequence[Service],
        settings: IssuerSettings,
    ) -> Self:
        subject = Subject.of(namespace, account, services, terms, settings)
        return cls(namespace, secret, identity, account, terms, subject, services)

    @classmethod
    def as_before(cls, namespace: str, account: ServiceAccount, entry: Entry) -> Self:
        """For pods that have outlived their identity. They keep their names, and gain none."""
        old = entry.certificate
        subject = Subject(old.common_name, old.spiffe_id, old.names, old.subject)
        return cls(namespace, old.secret, old.identity, account, entry.terms, subject)

    def with_services(self, services: Sequence[Service], settings: IssuerSettings) -> Self:
        return self.of(self.namespace, self.secret, self.identity, self.account, self.terms, services, settings)

    def without_new_names(self, entry: Entry) -> Self:
        had = set(entry.certificate.names)
        subject = self.subject._replace(dns_names=tuple(each for each in self.subject.dns_names if each in had))
        return self._replace(subject=subject, services=[each for each in self.services if each.name in entry.services])

    @property
    def key(self) -> Key:
        return Key(SERVICE_ACCOUNT, self.namespace, self.account.name)

    @property
    def uid(self) -> str:
        return self.account.uid

    def record(self, authority: Authority, now: datetime) -> CertificateRecord:
        """Of the certificate that it would get now, less the serial."""
        start = now.replace(microsecond=0) - CLOCK_SKEW
        not_before, not_after = (
            int(start.timestamp()),
            int(min(start + self.terms.duration, authority.not_after).timestamp()),
        )
        if not self.secret:
            # To the minute, so that a workload's pods keep one record while the CA's end cuts them short.
            not_before, not_after = 0, (not_after - not_before) // 60 * 60 - int(CLOCK_SKEW.total_seconds())
        return CertificateRecord(
            identity=self.identity,
            secret=self.secret,
            account=self.account.name,
            spiffe_id=self.subject.uri,
            common_name=self.subject.common_name,
            subject=self.subject.more,
            names=self.subject.as_signed_by(authority).dns_names,
            key_type=self.terms.key_type,
            not_before=not_before,
            not_after=max(0, not_after),
            root=authority.root_id,
            roots=authority.root_ids,
            last_force=authority.last_force,
        )

    def entry(self, certificate: CertificateRecord, version: str) -> Entry:
        return Entry(
            certificate=certificate,
            terms=self.terms,
            services=self.digests,
            account_uid=self.uid,
            version=version,
        )

    def wish(self, authority: Authority, now: datetime) -> Entry:
        """An entry for a Secret that is yet to be written."""
        return self.entry(self.record(authority, now), "")

    @property
    def digests(self) -> dict[str, str]:
        return {each.name: each.digest for each in self.services[:MOST_SERVICES]}

    def due(self, entry: Entry | None, authority: Authority, now: datetime, patience: float = 0) -> Due | None:
        """`patience` is for how many seconds someone else may still be expected to renew it."""
        if entry is None or not entry.version:
            return Due.MISSING
        if entry.account_uid != self.uid:
            return Due.DAMAGED  # the garbage collector takes it with the ServiceAccount before
        has, wanted, seconds = entry.certificate, self.record(authority, now), now.timestamp()
        if not entry.is_in_date(seconds):
            return Due.OUT_OF_DATE
        if (has.root, has.roots, entry.edition) != (wanted.root, wanted.roots, authority.edition):
            return Due.OTHER_ROOTS
        if _files_of(entry.terms) != _files_of(self.terms) or _holder_of(has) != _holder_of(wanted):
            return Due.OTHER_TERMS
        # One that ends with its CA would gain nothing, and would be renewed ever more often.
        if entry.has_lived(RENEW_AT, seconds - patience) and has.not_after < wanted.not_after:
            return Due.OLD
        return Due.OTHER_NAMES if set(has.names) != set(wanted.names) else None


def _files_of(terms: Issued) -> tuple[object, ...]:
    """What they mean for a Secret, beside its subject and its names."""
    return terms.duration, terms.key_type, terms.java


def _holder_of(record: CertificateRecord) -> tuple[str, ...]:
    return record.spiffe_id, record.common_name, record.subject


def services_to_name(
    selecting: Iterable[Service], named: Mapping[str, str], find: Callable[[str], Service | None], keeps_idle: bool
) -> list[Service]:
    """Those for a Secret that has `named` so far, in the order in which they should find room.

    A Service that has not changed, but selects none of the pods just now, is idle. It stays until a renewal, or the
    moment of a failover in which no pod is the primary would take that name from all of them.
    """
    wanted = {each.name: each for each in sorted(selecting, key=lambda each: (each.name not in named, each.name))}
    for name, digest in named.items():
        service = find(name) or Service.expected(name)
        if service.digest == digest and (keeps_idle or not service.selector):
            wanted.setdefault(name, service)
    return list(wanted.values())
