"""The status of an identity with `certificate.issued`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from webhook.issuer.signable import why_not_signable
from webhook.resources.identity import Issued
from webhook.resources.kinds import Resource
from webhook.resources.status import NotReady, Reason, Status
from webhook.resources.text import count
from webhook.runtime.owner import Desired, Written
from webhook.runtime.publisher import Outcome
from webhook.runtime.status import StatusUpdate
from webhook.runtime.verdict import failing_namespaces, verdict_on

if TYPE_CHECKING:
    from webhook.controllers.issuer.renewals import Renewals

_OFF = "The issuer is off. Set the chart value issuer.enabled."


@dataclass
class IssuedIdentity:
    """Turns what the issuer has done so far into the status of one identity, in one reconcile."""

    renewals: "Renewals | None"  # None while the issuer is off
    resource: Resource
    issued: Issued
    namespaces: Sequence[str]  # that may use it
    last: Status

    def added_to(self, plain: Desired) -> Desired:
        """`plain` is for an identity with no Secret to copy, and so removes any copy that it once had."""
        # Until the Secrets have been compared with this spec and this CA, there is nothing to say.
        is_known = self.issued.delivery != "Secret" or not self.renewals or self._is_known(self.renewals)
        return replace(plain, report=partial(self._report, plain) if is_known else None)

    def _is_known(self, renewals: "Renewals") -> bool:
        """A new leader leaves the status alone until it has found out whether the failing namespaces still fail."""
        deliveries, failing = renewals.deliveries, self.last.failing_namespaces or ()
        untried = deliveries.untried.intersection(failing)
        return renewals.has_swept(self.resource) and not (untried and renewals.ca.problem is None)

    def _report(self, plain: Desired, written: Written) -> StatusUpdate:
        assert plain.report
        resource, status, verdict = plain.report(Written(pruned=written.pruned))
        problem = verdict if isinstance(verdict, NotReady) else None
        if not self.renewals or (problem and problem.reason is Reason.API_MISSING):
            off = NotReady(Reason.ISSUER_UNAVAILABLE, _OFF)
            return StatusUpdate(resource, structs.replace(status, built=False), verdict if self.renewals else off)
        by_secret = self.issued.delivery == "Secret"
        roots = written.outcomes.get(resource.generated_name, Outcome())
        outcome, issuing = self._secrets(self.renewals) if by_secret else (roots, set())
        status = structs.replace(
            status,
            # Without a CA, a Secret that exists still serves, and admission refuses only the pods that have none.
            built=by_secret or bool(self.renewals.ca.roots),
            namespaces=f"{len(outcome.synced.intersection(self.namespaces))}/{len(self.namespaces)}",
            failing_namespaces=failing_namespaces(outcome.refused),
            unserved_namespaces=outcome.unserved or None,
            stale_namespaces=tuple(sorted(outcome.behind)) or None,
        )
        return StatusUpdate(resource, status, problem or self._verdict(self.renewals, outcome, issuing))

    def _secrets(self, renewals: "Renewals") -> tuple[Outcome, set[str]]:
        """Also returns the namespaces that are waited for.

        None is unserved, since one workload's trouble is no reason to refuse the pods of another.
        """
        deliveries, namespaces = renewals.deliveries, set(self.namespaces)
        own = deliveries.refused.get(self.resource.key.name, {})
        refused = {name: NotReady(*why) for name, why in own.items() if name in namespaces}
        # Once it has been Ready, a Secret that is merely on its way is no news.
        waiting = (deliveries.unfit if self._was_ready() else deliveries.behind) & namespaces
        issuing = waiting.difference(*deliveries.refused.values())
        synced = namespaces - refused.keys() - issuing if renewals.ca.roots else set()
        return Outcome(synced, refused, behind=deliveries.stale & refused.keys()), issuing

    def _was_ready(self) -> bool:
        ready = self.last.ready
        return ready is not None and ready.status == "True" and ready.observed_generation == self.resource.generation

    def _verdict(self, renewals: "Renewals", outcome: Outcome, issuing: set[str]) -> NotReady | tuple[Reason, str]:
        ca, by_secret = renewals.ca, self.issued.delivery == "Secret"
        if problem := ca.problem or (renewals.deliveries.problem if by_secret else None):
            return NotReady(Reason.ISSUER_UNAVAILABLE, problem)
        if (authority := ca.authority) and (problem := why_not_signable(self.issued, authority, ca.settings)):
            return NotReady(Reason.NAME_NOT_PERMITTED, problem)
        verdict = verdict_on(self.namespaces, outcome.refused, outcome.error)
        if issuing and not isinstance(verdict, NotReady):
            return NotReady(Reason.ISSUING, f"Certificates are being issued in {count(len(issuing), 'namespace')}.")
        return verdict
