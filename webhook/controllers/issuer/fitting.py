"""Remembers for which pod each Secret was last found right, so that the workload's next pod is not worked out again."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook.controllers.issuer.secrets import IssuedSecrets
from webhook.issuer.authority import Authority, IssuerSettings
from webhook.issuer.ledger import Entry
from webhook.issuer.record import CertificateRecord
from webhook.issuer.workload import RENEW_AT
from webhook.kube.watch import Name
from webhook.limits import CACHE_BYTES, BoundedCache
from webhook.resources.core import ServiceAccount
from webhook.resources.identity import Issued
from webhook.resources.services import Service


class Want(NamedTuple):
    """All that a pod's Order is made from."""

    namespace: str
    secret: str
    identity: str
    account: ServiceAccount
    terms: Issued
    services: tuple[Service, ...]
    settings: IssuerSettings


class _Finding(NamedTuple):
    want: Want
    entry: Entry
    authority: str  # its version
    warnings: Sequence[str]


class Fitting:
    """A finding holds only while the pod's want, the entry and the CA are the same, so nothing needs to clear it."""

    def __init__(self, secrets: IssuedSecrets) -> None:
        self._secrets = secrets
        self._found = BoundedCache[Name, _Finding](CACHE_BYTES)

    def note(self, want: Want, entry: Entry, authority: Authority, warnings: Sequence[str]) -> None:
        size = 2 * entry.certificate.memory + want.account.memory + sum(each.memory for each in want.services)
        finding = _Finding(want, entry, authority.version, warnings)
        self._found.put(want.namespace, (want.namespace, want.secret), finding, size + sum(map(len, warnings)))

    def found_for(self, want: Want) -> tuple[CertificateRecord, Sequence[str]] | None:
        """Returns the Secret's certificate, with its warnings, if that is known to be good, to fit, and not due."""
        name, secrets = (want.namespace, want.secret), self._secrets
        found, entry, authority = self._found.entries.get(name), secrets.ledger.get(name), secrets.ca.authority
        if not found or not entry or not authority or found[:3] != (want, entry, authority.version):
            return None
        now = secrets.ca.clock.time()
        is_young = entry.is_in_date(now) and not entry.has_lived(RENEW_AT, now) and not entry.unused_since
        return (entry.certificate, found.warnings) if is_young and secrets.doubts.is_known_good(name, entry) else None
