"""Sees to a new pod's certificates, on any replica, and notes in the pod which ones it starts with."""

import asyncio
from collections.abc import Sequence
from functools import partial
from weakref import WeakValueDictionary

from webhook.controllers.issuer.fitting import Fitting, Want
from webhook.controllers.issuer.secrets import IssuedSecrets, Overtaken
from webhook.inject.decision import Decision
from webhook.inject.patch.operations import Add, Remove, annotation_path
from webhook.inject.pod import Pod
from webhook.inject.refusal import Cause, Refusal, over_limit
from webhook.inject.selection import IssuedIdentity
from webhook.issuer.authority import Authority
from webhook.issuer.ledger import Entry
from webhook.issuer.orders import LAST_USE_SECONDS, Due, Order, services_to_name
from webhook.issuer.record import MOST_CERTIFICATES, CertificateRecord, encode_certificate_records
from webhook.kube.errors import ApiError
from webhook.limits import ACCOUNT_BYTES, LIVE_READS, MIB
from webhook.resources import names
from webhook.resources.status import NotReady, Reason
from webhook.resources.text import quote
from webhook.runtime.clock import ClockSkew
from webhook.state.services import too_many_services

_WAIT_SECONDS = 3  # of an admission. After that the Secret is left to the leader
_LEADERS_SECONDS = 120  # for which a renewal is left to the leader, so that we do not race with it
_WISH_SECONDS = 900  # until a wish that is still refused is noted again
_ANNOTATION = annotation_path(names.CERTIFICATES)
_TOO_MANY = (
    f"its ServiceAccounts take more than {ACCOUNT_BYTES // MIB} MiB, so this pod's certificate would not be renewed."
    " Delete some, and then create the pod's ServiceAccount again"
)

_Outcome = tuple[CertificateRecord | None, Sequence[str]]  # what the pod starts with if that is known, and warnings


class NewPods:
    """Makes sure that a pod's Secret is there and has its names, so that a new pod needs no leader to start right."""

    def __init__(self, secrets: IssuedSecrets) -> None:
        self._secrets, self._ledger, self._ca = secrets, secrets.ledger, secrets.ca
        self._state, self._clock = secrets.ca.state, secrets.ca.clock
        self._requests = WeakValueDictionary[str, asyncio.Semaphore]()  # no namespace may use up our requests
        self._fitting = Fitting(secrets)

    async def before_start(self, pod: Pod, decision: Decision, is_dry_run: bool) -> None:
        """Adds to the decision. Raises Refusal if the pod could not start."""
        wants = self._wants(pod, decision)
        records, warnings, deadline = [], [*decision.warnings], asyncio.get_running_loop().time() + _WAIT_SECONDS
        for want in wants:
            if is_dry_run or not want.secret:
                record, said = self._foreseen(Order.of(*want))
            else:
                record, said = self._fitting.found_for(want) or await self._fulfilled(want, deadline)
            records += [record] if record else []
            warnings += said
        if wants and wants[0].namespace in self._state.services.over_limit:
            warnings.append(too_many_services(wants[0].namespace))
        decision.warnings = [*dict.fromkeys(warnings)]
        text = encode_certificate_records(records) if records else None
        if text != pod.annotations.get(names.CERTIFICATES):
            decision.operations = [*decision.operations, Add(_ANNOTATION, text) if text else Remove(_ANNOTATION)]

    def _wants(self, pod: Pod, decision: Decision) -> list[Want]:
        if not (identities := decision.issued):
            return []
        assert decision.selection
        state, namespace, account = self._state, decision.selection.context.namespace, decision.selection.asked.account
        if len(identities) > 1:
            _check_apart(identities)
        if not namespace.opted_in or namespace.name in self._ca.settings.excluded_namespaces:
            raise Refusal(Cause.NOT_READY, f"A certificate cannot be issued in namespace {quote(namespace.name)}.")
        if namespace.name in state.quotas.accounts_over_limit and (namespace.name, account.name) not in state.accounts:
            raise over_limit(namespace.name, _TOO_MANY)
        services = state.services.of_pod(namespace.name, pod.labels, pod.spec.subdomain)
        return [
            Want(namespace.name, secret, identity.key.name, account, terms, services, self._ca.settings)
            for identity, terms, secret in identities
        ]

    def _foreseen(self, order: Order) -> _Outcome:
        """What the pod would start with, if no write fails."""
        entry, authority = self._written(order), self._ca.authority
        if authority is None:
            return entry.certificate if entry else None, ()
        shared, due = self._shared(order, entry, authority)
        warnings = shared.subject.as_signed_by(authority).warnings
        try:
            if due and order.secret:
                self._secrets.check_limits(shared, authority, due)
        except NotReady as problem:
            return self._despite(order, problem)
        return entry.certificate if entry and not due else shared.record(authority, self._clock.now()), warnings

    async def _fulfilled(self, want: Want, deadline: float) -> _Outcome:
        order = Order.of(*want)
        requests = self._requests.setdefault(order.namespace, asyncio.Semaphore(LIVE_READS))
        try:
            async with asyncio.timeout_at(deadline), requests:
                return await self._fulfil(want, order)
        except (ApiError, TimeoutError, ClockSkew):  # with a wrong clock, the leader may yet make it
            entry = self._written(order) or self._wish(order)
            late = f"Secret {quote(order.secret)} is not confirmed, so the pod may start late."
            return entry.certificate if entry else None, [late]
        except NotReady as problem:
            self._wish(order)
            return self._despite(order, problem)

    async def _fulfil(self, want: Want, order: Order) -> _Outcome:
        """Tries until the caller's deadline, since each other pod of the workload may get its own write in first."""
        name, secrets, doubts = (order.namespace, order.secret), self._secrets, self._secrets.doubts
        while True:
            if (authority := self._ca.authority) is None:
                return await self._without_a_ca(order)
            shared, due = self._shared(order, entry := self._written(order), authority)
            warnings = shared.subject.as_signed_by(authority).warnings
            if entry and not due and (doubts.is_known_good(name, entry) or await secrets.is_as_written(name, entry)):
                self._fitting.note(want, entry, authority, warnings)
                return entry.certificate, warnings
            async with secrets.lock(name):
                if self._written(order) == entry:
                    before = self._ledger.get(name)
                    # Our watch may be behind the replacement of a stolen CA.
                    if not await self._ca.is_published(authority):
                        raise ApiError(0, "The issuer's CA is changing.")
                    try:
                        written = await secrets.write(shared, authority, due or Due.MISSING, before)
                        return written.certificate, warnings
                    except Overtaken as overtaken:
                        await self._ledger.has_news(name, before, overtaken.retry_after)

    async def _without_a_ca(self, order: Order) -> _Outcome:
        """A Secret that exists still serves, even if it is due or lacks a name."""
        name, entry = (order.namespace, order.secret), self._written(order)
        if entry and any(map(entry.is_in_date, self._clock.readings())) and await self._secrets.exists(name):
            return entry.certificate, ()
        self._clock.readings().agreed()
        if not (problem := self._ca.problem):
            raise ApiError(0, "The issuer's CA is changing.")
        raise Refusal(Cause.NOT_READY, f"Secret {quote(order.secret)} cannot be issued. {problem}")

    def _shared(self, order: Order, entry: Entry | None, authority: Authority) -> tuple[Order, Due | None]:
        """Adds the names of the workload's other pods, and says why its Secret would not do for this one."""
        if entry is None:
            return order, Due.MISSING
        find, now = partial(self._state.services.get, order.namespace), self._clock.now()
        services = services_to_name(order.services, entry.services, find, keeps_idle=True)
        shared = order if services == list(order.services) else order.with_services(services, self._ca.settings)
        due = shared.due(entry, authority, now, _LEADERS_SECONDS)
        if entry.unused_since and now.timestamp() > entry.unused_since + LAST_USE_SECONDS:
            return shared, Due.OLD  # a new version is one that the leader does not retire
        # Only the leader knows which names no pod needs.
        has_its_names = due is Due.OTHER_NAMES and set(order.record(authority, now).names) <= {*entry.certificate.names}
        return shared, None if has_its_names else due

    def _written(self, order: Order) -> Entry | None:
        entry = self._ledger.get((order.namespace, order.secret))
        return entry if entry and entry.version else None

    def _despite(self, order: Order, problem: NotReady) -> _Outcome:
        """A certificate that lacks a name is better than no pod. Its record tells the truth, so it is rolled later."""
        entry = self._written(order)
        if entry and entry.is_in_date(self._clock.time()) and entry.account_uid == order.uid:
            return entry.certificate, [str(problem)]
        raise Refusal(Cause.OVER_LIMIT if problem.reason is Reason.OVER_LIMIT else Cause.NOT_READY, str(problem))

    def _wish(self, order: Order) -> Entry | None:
        """Tells the leader of a Secret that we could not write, so that it tries too, and reports a refusal."""
        name, authority = (order.namespace, order.secret), self._ca.authority
        known = self._ledger.get(name)
        if authority and not (known and known.version):
            wish = order.wish(authority, self._clock.now())
            is_news = known is None or wish.certificate.not_before > known.certificate.not_before + _WISH_SECONDS
            if is_news and self._ledger.has_room(name, wish):
                self._ledger.put(name, wish)
            return wish
        return None


def _check_apart(identities: Sequence[IssuedIdentity]) -> None:
    """A PodCertificateRequest does not name its volume, so the signer tells them apart by their lifetime."""
    if len(identities) > MOST_CERTIFICATES:
        raise Refusal(Cause.OVER_LIMIT, f"The pod would get more than {MOST_CERTIFICATES} issued certificates.")
    by_lifetime: dict[object, IssuedIdentity] = {}
    for one in (each for each in identities if not each.secret):
        other = by_lifetime.setdefault(one.terms.duration, one)
        if (one.terms.dns_names, one.terms.subject) != (other.terms.dns_names, other.terms.subject):
            raise Refusal(
                Cause.AMBIGUOUS,
                f"{other.resource} and {one.resource} would give the pod PodCertificates with different names, and"
                " kubelet's requests would look the same. Give them different lifetimes.",
            )
