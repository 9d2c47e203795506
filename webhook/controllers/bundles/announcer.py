"""Puts on record each certificate that enters or leaves a bundle: in the log, and as an Event on the bundle."""

import logging
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from webhook.bundles.versions import Summary, apart_from_public_roots
from webhook.controllers.events import Events
from webhook.resources.core import Owner
from webhook.resources.kinds import Resource
from webhook.resources.status import timestamp
from webhook.runtime.clock import Clock

log = logging.getLogger(__name__)

# For one namespace's CABundles together, and for each ClusterCABundle. docs/bundles.md states them.
LINES_AN_HOUR = 2000  # more than the certificates of the largest bundle
EVENTS_AN_HOUR = 100
EVENTS_AT_ONCE = 32
_HOUR = 3600


class _Entry(NamedTuple):
    verb: str  # entered or left
    certificate: Summary | None  # None: the public roots, together
    number: int = 1


@dataclass
class _Allowance:
    ends_at: float
    lines: int = LINES_AN_HOUR
    events: int = EVENTS_AN_HOUR


class Announcer:
    """The bundle controller calls it once for each change. What is past an allowance is counted, and not listed."""

    def __init__(self, events: Events, clock: Clock) -> None:
        self._events, self._clock = events, clock
        self._allowances: dict[Hashable, _Allowance] = {}  # oldest first

    def announce(
        self, bundle: Resource, entered: Collection[Summary], left: Collection[Summary], with_events: bool
    ) -> None:
        if entries := [*_entries("entered", entered), *_entries("left", left)]:
            allowance = self._allowance_of(bundle.key.namespace or bundle.key)
            self._log(bundle, entries, allowance)
            if with_events and allowance.events > 0:
                self._tell(bundle, entries, allowance)

    def _allowance_of(self, holder: Hashable) -> _Allowance:
        now = self._clock.monotonic()
        while self._allowances and self._allowances[oldest := next(iter(self._allowances))].ends_at <= now:
            del self._allowances[oldest]
        return self._allowances.setdefault(holder, _Allowance(now + _HOUR))

    def _log(self, bundle: Resource, entries: list[_Entry], allowance: _Allowance) -> None:
        which = {"bundle": str(bundle.origin), "namespace": bundle.key.namespace}
        listed, rest = entries[: allowance.lines], entries[allowance.lines :]
        allowance.lines -= len(listed)
        for verb, certificate, number in listed:
            if certificate:
                facts = {"subject": certificate.subject, "fingerprint": certificate.fingerprint}
                log.info(f"a certificate {verb} a bundle", extra=which | facts | {"not_after": _expiry(certificate)})
            else:
                log.info(f"the public roots {verb} a bundle", extra={**which, "certificates": number})
        if rest:
            counts = {verb: sum(each.number for each in rest if each.verb == verb) for verb in ("entered", "left")}
            log.warning("too many certificates entered or left to list", extra={**which, **counts})

    def _tell(self, bundle: Resource, entries: list[_Entry], allowance: _Allowance) -> None:
        most = min(EVENTS_AT_ONCE, allowance.events)
        allowance.events -= min(most, len(entries))
        when = timestamp(self._clock.now())
        news = [
            (f"Certificate{each.verb.title()}", f"{_named(each)} {each.verb} at {when}.") for each in entries[:most]
        ]
        if rest := sum(each.number for each in entries[most:]):
            news.append(("CertificatesChanged", f"{rest} more entered or left at {when}. See the webhook's log."))
        if not allowance.events:
            news.append(("CertificatesChanged", "For up to an hour, further changes are only in the webhook's log."))
        kind, namespace, name = bundle.key
        owner = Owner(kind.api_version, kind.name, name, bundle.uid)
        for reason, message in news:
            self._events.tell(namespace, owner, reason, message, "Normal", is_for_the_record=True)


def _entries(verb: str, certificates: Collection[Summary]) -> Iterator[_Entry]:
    named, public = apart_from_public_roots(certificates)
    yield from (_Entry(verb, each) for each in named)
    if public:
        yield _Entry(verb, None, len(public))


def _named(entry: _Entry) -> str:
    if (certificate := entry.certificate) is None:
        return f"The {entry.number} public roots"
    return f"{certificate.subject} (SHA-256 {certificate.fingerprint}, valid until {_expiry(certificate)})"


def _expiry(certificate: Summary) -> str:
    return timestamp(datetime.fromtimestamp(certificate.not_after, UTC))
