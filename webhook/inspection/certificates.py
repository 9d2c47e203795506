"""The issued certificate that a pod holds, or would get. `explain`, `audit`, the preview and `inject` all ask here."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from webhook.inject.patch.record import read_record
from webhook.inject.pod import Pod
from webhook.inject.selection import IssuedIdentity
from webhook.inspection.ledgers import Entries, read_ledger
from webhook.inspection.view import View
from webhook.issuer import generations
from webhook.issuer.authority import IssuerSettings
from webhook.issuer.record import CertificateRecord, read_certificate_records
from webhook.issuer.roots import RootHistory
from webhook.issuer.signable import why_not_signable
from webhook.issuer.workload import Subject
from webhook.resources.core import Namespace
from webhook.resources.identity import Issued
from webhook.resources.kinds import Resource, issued_spec
from webhook.state.services import too_many_services
from webhook.workloads.certificates import Fault, StartingCertificate, faults_of
from webhook.workloads.contents import seconds
from webhook.workloads.issued_roots import read_root_history


class HeldCertificate(NamedTuple):
    """What a running pod has from one issued identity."""

    identity: Resource
    terms: Issued
    started: StartingCertificate
    faults: list[Fault]  # the gravest first
    left_out: Sequence[str]  # a sentence about each name that a new pod would lack too

    @property
    def described_faults(self) -> list[str]:
        """Each reads after "its certificate"."""
        estimate = "" if self.started.record else ", to judge by the pod's age"
        return [f"{each}{estimate}" for each in self.faults]

    def __str__(self) -> str:
        return f"its certificate from {self.identity.origin} {', and '.join(self.described_faults)}"


class Certificates:
    """Judges as the leader does, as far as the caller may look. It reads each of the issuer's records once."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._history: RootHistory | None = None
        self._ledgers: dict[str, Entries] = {}
        self._unsignable: dict[Resource, str | None] = {}
        self.assumes_settings = view.issuer is None
        self.not_judged: set[str] = set()  # a sentence about each thing that the caller may not read

    async def wanted_by(self, pod: Pod, namespace: str, terms: Issued) -> Subject:
        """Says what a new pod like it would get. Settings that are not known are taken to be the defaults."""
        state = self._view.state
        if not self._view.sees_services:
            self.not_judged.add("You may not list Services, so the DNS names of issued certificates are not known.")
        account = await state.read_account(namespace, pod.spec.account_name)
        assert account  # a command takes one that does not exist to be on its way
        services = state.services.of_pod(namespace, pod.labels, pod.spec.subdomain)
        subject = Subject.of(namespace, account, services, terms, self._view.issuer or IssuerSettings())
        is_over_limit = namespace in state.services.over_limit
        return (
            subject._replace(warnings=(*subject.warnings, too_many_services(namespace))) if is_over_limit else subject
        )

    async def held_by(self, pod: Pod, namespace: str, created: str) -> list[HeldCertificate]:
        """It goes by the pod's record, so an identity that no longer selects it still counts."""
        view, held = self._view, []
        for identity, terms in self._identities_of(pod):
            others = view.state.catalog.usable_in(
                await view.state.read_namespace(namespace) or Namespace(namespace, {})
            )
            started = StartingCertificate.of(
                identity, read_certificate_records(pod.annotations), seconds(created), others
            )
            wanted = await self.wanted_by(pod, namespace, terms)
            if self.assumes_settings:  # with other domains than the server's, every name would seem to be missing
                self.not_judged.add("The webhook's Deployment was not read, so certificates' names are not checked.")
            comparable = wanted if view.sees_services and not self.assumes_settings else None
            faults = faults_of(started, terms, comparable, await self._roots(), time.time())
            held.append(HeldCertificate(identity, terms, started, faults, wanted.warnings))
        return held

    async def _roots(self) -> RootHistory:
        if self._history is None:
            if (history := await read_root_history(self._view.state)) is None:
                self.not_judged.add("The history of the issuer's roots was not read, so pods' roots are not checked.")
            self._history = history or RootHistory()
        return self._history

    def _identities_of(self, pod: Pod) -> Iterator[tuple[Resource, Issued]]:
        record = read_record(pod.annotations)
        for each in self._view.state.catalog.within("") if record else ():
            if record and (terms := issued_spec(each)) and str(each.origin) in record.got:
                yield each, terms

    async def in_secret(self, namespace: str, secret: str) -> CertificateRecord | None:
        """Says what an issued Secret holds now, if the caller may read the ledger."""
        if namespace not in self._ledgers:
            self._ledgers[namespace] = await read_ledger(self._view.state, namespace)
        entry = self._ledgers[namespace].get((namespace, secret))
        return entry.certificate if entry else None

    async def warnings_for(self, pod: Pod, namespace: str, issued: IssuedIdentity) -> list[str]:
        """Says which names a new pod like it would go without, and why."""
        wanted = await self.wanted_by(pod, namespace, issued.terms)
        return [*filter(None, [self._why_not_ready(issued.resource, issued.terms)]), *wanted.warnings]

    def _why_not_ready(self, identity: Resource, terms: Issued) -> str | None:
        """One from a file has no status yet. Its names are tried on a CA like the built-in one, made in memory."""
        settings, ready = self._view.issuer or IssuerSettings(), identity.status.ready
        if identity.key not in self._view.state.declared:
            return f"{identity} is not Ready. {ready.message}" if ready and ready.status == "False" else None
        if not terms.dns_names or settings.secret_name or settings.upstream:
            return None
        if identity not in self._unsignable:
            authority = generations.authority_of(generations.advanced((), b"", settings, datetime.now(UTC)))
            self._unsignable[identity] = why_not_signable(terms, authority, settings)
        why, assumed = self._unsignable[identity], " with the chart's default values" * self.assumes_settings
        return why and f"{identity} would not be Ready{assumed}. {why}"
