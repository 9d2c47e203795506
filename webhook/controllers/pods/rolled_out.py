"""`status.pods` and the condition RolledOut."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec import structs

from webhook.controllers.pods.missed import MissedCount, MissedPods
from webhook.kube.pace import paced
from webhook.resources.kinds import Key, Resource, issued_spec
from webhook.resources.status import ROLLED_OUT, BundleStatus, Condition, RolloutReason, Status, Truth, timestamp
from webhook.resources.text import count, quote, some
from webhook.runtime.controller import Controller
from webhook.runtime.manager import Manager
from webhook.runtime.status import dated, with_condition
from webhook.workloads.contents import PresentContents
from webhook.workloads.running import NOT_ALLOWED, PodSummary
from webhook.workloads.usage import Usage, Usages, is_from_0_2, started_otherwise

if TYPE_CHECKING:
    from webhook.controllers.pods.certificates import OutdatedCertificates

_LOOK_SECONDS = 1  # after a pod has come or gone
_NUMBERS_SECONDS = 10  # between two writes that change only the numbers
_SLOW_SECONDS = 30  # after which the status names the namespaces whose pods are still being judged


@dataclass
class _Progress:
    contents: tuple[object, ...]
    changed_at: float = 0  # when the copies had got them, if that was in this term
    numbers_at: float = 0
    clean_since: float | None = 0  # since when we have known of no pod that holds it back


class RolledOutController(Controller[Key]):
    """Adds the count of pods to every status, and has it written again as pods come and go.

    RolledOut is true only once we have heard of every pod from before the last change, and know whether each should
    have got the resource. When the pods no longer need what was kept for them, it wakes the resource's own controller.
    """

    name, workers = "pods", 2

    def __init__(
        self, manager: Manager, usages: Usages, missed: MissedPods, certificates: "OutdatedCertificates | None"
    ) -> None:
        super().__init__(manager)
        self._missed, self._certificates, self._began_at = missed, certificates, self.clock.monotonic()
        for changed in [missed.changed, *([certificates.changed] if certificates else [])]:
            changed.subscribe(lambda key: self.queue.add(key) if key in self._progress else None)
        self._usages, self._pods, self._statuses, self._owners = usages, usages.pods, manager.statuses, manager.owners
        self._progress: dict[Key, _Progress] = {}
        self._statuses.add_contributor(self._counted)
        self._pods.changed.subscribe(self._pods_changed)
        self.state.changes.resource.subscribe(lambda key: self.state.catalog.get(key) or self._progress.pop(key, None))

    def lane_of(self, key: Key) -> Hashable:
        return key.namespace or key

    async def reconcile(self, key: Key) -> float | None:
        if self._owners[key.kind].queue.is_pending(key):
            return _LOOK_SECONDS  # its contents may be about to change
        await self._statuses.write_again(key)
        return None

    def _pods_changed(self, pod: PodSummary | None) -> None:
        keys = [key for key, _ in pod.got] if pod else list(self._progress)
        if pod and pod.is_unread:
            keys = [each.key for place in ("", pod.namespace) for each in self.state.catalog.within(place)]
        for key in filter(self._progress.__contains__, keys):
            self.queue.add_after(key, _LOOK_SECONDS)

    async def _counted(self, resource: Resource, last: Status) -> Status:
        """`resource` has the status that is about to be written."""
        key, now = resource.key, self.clock.monotonic()
        upgraded_at = timestamp(self.clock.api_server_now()) if is_from_0_2(last) else last.upgraded_at
        status = structs.replace(resource.status, missed_pods=last.missed_pods or 0, upgraded_at=upgraded_at)
        progress = self._progress.setdefault(key, _Progress(_contents(last)))
        if progress.contents != _contents(status) or not last.ready:
            progress.contents, progress.changed_at, progress.clean_since = _contents(status), now, None
        # A pod that started with the contents before these may still be on its way to us.
        has_seen_all, was_following = self._pods.seen_until > progress.changed_at, self._pods.is_following
        usage = await self._usages.recount(resource)
        if self._usages.expire_kept(key, mounts := usage.mounts):
            self._owners[key.kind].queue.add(key)
        if was_following and (not has_seen_all or not mounts.is_settled):
            self.queue.add_after(key, _LOOK_SECONDS)
        if not was_following or self._awaits_first_look(resource, progress, usage, last):
            return self._uncounted(dated(status, last, self.clock.now()), last, is_as_found=not progress.changed_at)

        missed = self._missed.counts(key)
        just = +Counter({namespace: each.just for namespace, each in missed.items()})
        by_certificate = await self._outdated_certificates(resource)
        usage = usage._replace(pods=usage.pods + just.total(), outdated=usage.outdated + just + by_certificate)
        verdict = _rolled_out(status, usage, missed, by_certificate.total(), has_seen_all)
        condition = self._once_judged(resource, progress, verdict)
        former = tuple(sorted({namespace for namespace, _ in mounts.by_pods} & mounts.former_namespaces.keys()))
        pods = f"{usage.pods - usage.outdated.total()}/{usage.pods}"
        lacking = sum(each.just + each.older + each.before_upgrade for each in missed.values())
        counted = structs.replace(status, pods=pods, missed_pods=lacking, former_namespaces=former or None)
        counted = dated(with_condition(counted, condition), last, self.clock.now())
        if counted != last and _without_numbers(counted) == _without_numbers(last):
            if (wait := progress.numbers_at + _NUMBERS_SECONDS - now) > 0:
                self.queue.add_after(key, wait)
                return with_condition(
                    structs.replace(counted, pods=last.pods, missed_pods=status.missed_pods), _found_in(last)
                )
            progress.numbers_at = now
        return counted

    async def _outdated_certificates(self, resource: Resource) -> Counter[str]:
        """Counts by namespace the pods that are out of date for their issued certificate alone."""
        found = Counter[str]()
        if self._certificates and issued_spec(resource):
            present = PresentContents.of(resource)
            async for group, pods in paced(self._certificates.of(resource.key)):
                counted = started_otherwise(group, resource.key, present)
                found[group.summary.namespace] += len({each.name for each in pods}.difference(counted))
        return +found

    def _awaits_first_look(self, resource: Resource, progress: _Progress, usage: Usage, last: Status) -> bool:
        """Whether a new leader should leave the status as it is, until it has judged the pods."""
        is_refuted = progress.changed_at or (usage.outdated and _found_in(last).status == "True")
        is_slow = self.clock.monotonic() > self._began_at + _SLOW_SECONDS
        awaits_certificates = issued_spec(resource) and self._certificates and not self._certificates.has_looked
        if is_refuted or is_slow or not (awaits_certificates or self._missed.awaited(resource, 0)):
            return False
        self.queue.add_after(resource.key, _LOOK_SECONDS)
        return True

    def _once_judged(self, resource: Resource, progress: _Progress, condition: Condition) -> Condition:
        """Holds a good verdict back until the pods from before it are judged. Later pods do not make it waver."""
        now = self.clock.monotonic()
        if condition.status == "False" or condition is _COUNTING:
            progress.clean_since = None
            return condition
        since = progress.clean_since = now if progress.clean_since is None else progress.clean_since
        if not (awaited := self._missed.awaited(resource, since)):
            return condition
        self.queue.add_after(resource.key, _LOOK_SECONDS)
        return _judging(awaited) if now > since + _SLOW_SECONDS else _COUNTING

    def _uncounted(self, status: Status, last: Status, is_as_found: bool) -> Status:
        status = structs.replace(status, pods=None, former_namespaces=last.former_namespaces)
        if self._pods.is_denied:
            return with_condition(status, _condition("Unknown", RolloutReason.NOT_FOLLOWING, NOT_ALLOWED))
        if is_as_found and status.ready == last.ready:  # what the last leader counted stands until we have counted
            return with_condition(structs.replace(status, pods=last.pods), _found_in(last))
        return with_condition(status, _COUNTING)


def _condition(value: Truth, reason: RolloutReason, message: str) -> Condition:
    return Condition(type=ROLLED_OUT, status=value, reason=reason, message=message)


_COUNTING = _condition("Unknown", RolloutReason.COUNTING, "Its pods are being counted.")
_UNREAD = "The webhook cannot read its files, so it cannot tell which pods started with the present ones."


def _rolled_out(
    status: Status, usage: Usage, missed: Mapping[str, MissedCount], by_certificate: int, has_seen_all: bool
) -> Condition:
    if usage.outdated:
        hows = {
            "with other contents": usage.outdated.total() > by_certificate,
            "without it": any(each.just for each in missed.values()),
            "with a certificate that needs a restart": by_certificate,
        }
        how = " or ".join(each for each, holds in hows.items() if holds)
        message = (
            f"{count(usage.outdated.total(), 'pod')} started {how}, in {some(map(quote, sorted(usage.outdated)))}."
        )
        return _condition("False", RolloutReason.PODS_OUTDATED, f"{message} Run: identity-webhook audit -A")
    if not status.ready or status.ready.status != "True":
        return _condition("False", RolloutReason.NOT_READY, "It is not Ready, so a new pod may not get what it should.")
    if status.stale_namespaces:
        where = some(map(quote, status.stale_namespaces))
        return _condition("False", RolloutReason.NAMESPACES_BEHIND, f"A new pod would get older contents in {where}.")
    if isinstance(status, BundleStatus) and status.stale_targets:
        where = some(map(quote, sorted(status.stale_targets)))
        return _condition("False", RolloutReason.NAMESPACES_BEHIND, f"A target may hold older contents in {where}.")
    if older := {namespace: each.older for namespace, each in missed.items() if each.older}:
        message = (
            f"{count(sum(older.values()), 'pod')} started before it applied, in {some(map(quote, sorted(older)))}."
            " Nothing restarts those by itself. Run: identity-webhook audit -A --restart"
        )
        return _condition("False", RolloutReason.PODS_MISSED, message)
    if not has_seen_all:
        return _COUNTING
    if status.contents_unknown and usage.pods:
        return _condition("Unknown", RolloutReason.CONTENTS_UNKNOWN, _UNREAD)
    message = "Every pod that got it started with its present contents."
    if uncounted := sum(each.before_upgrade for each in missed.values()):
        message += (
            f" It is lacking in {count(uncounted, 'pod')} from before the upgrade. Run: identity-webhook audit -A"
        )
    return _condition("True", RolloutReason.ROLLED_OUT, message)


def _judging(namespaces: list[str]) -> Condition:
    where = some(quote(each) if each else "every namespace" for each in sorted(namespaces))
    return _condition("Unknown", RolloutReason.COUNTING, f"Its pods are still being counted in {where}.")


def _found_in(last: Status) -> Condition:
    return last.condition(ROLLED_OUT) or _COUNTING


def _contents(status: Status) -> tuple[object, ...]:
    """The generation counts too, since an edit of a selector may leave a pod without the resource."""
    generation = status.ready and status.ready.observed_generation
    bundle = status if isinstance(status, BundleStatus) else BundleStatus()
    keeps = bundle.keeps != bundle.first_keeps and bundle.keeps  # its first appearance, at an upgrade, is no change
    return generation, status.revision, bundle.digest, bundle.other_digests, keeps


def _without_numbers(status: Status) -> tuple[object, ...]:
    conditions = [status.ready, structs.replace(_found_in(status), message="")]
    return structs.replace(status, pods=None, missed_pods=status.missed_pods is None, conditions=()), conditions
