"""Keeps each merged bundle's ConfigMap in every namespace that may use it, or else its ClusterTrustBundles."""

from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from msgspec import structs

from webhook.bundles.builder import Builder, history_name
from webhook.bundles.merge import Merged
from webhook.controllers.resources import ResourceController
from webhook.controllers.sync import Desired, Written, summary
from webhook.controllers.sync.observer import ALL_TRUST_BUNDLES, Observer
from webhook.controllers.sync.publisher import Outcome
from webhook.controllers.sync.status import Statuses, StatusUpdate
from webhook.controllers.sync.write import DesiredObject
from webhook.controllers.trust_bundles import TrustBundleDelivery
from webhook.kube.errors import ApiError
from webhook.resources import names
from webhook.resources.kinds import CA_BUNDLE, CLUSTER_CA_BUNDLE, Key, Resource, merged_spec
from webhook.resources.status import BundleStatus, NotReady, Reason, timestamp
from webhook.resources.text import count
from webhook.state.state import ObjectRef, State

_MOST_WARNINGS = 20
_NO_ROOM_RETRY_SECONDS = 60  # nothing tells us when the namespace's other bundles shrink


class BundleController(ResourceController):
    name, kinds = "bundles", (CA_BUNDLE, CLUSTER_CA_BUNDLE)

    def __init__(self, state: State, observer: Observer, statuses: Statuses) -> None:
        super().__init__(state, observer, statuses)
        self._builder = Builder(state, observer)
        self._depends_on: dict[Key, set[Key]] = {}
        self._dependents: dict[Key, set[Key]] = {}

    @staticmethod
    def may_own(key: Key, ref: ObjectRef) -> bool:
        if ref.kind == "ClusterTrustBundle":
            return key.kind is CLUSTER_CA_BUNDLE and ref.name in names.trust_bundles(key.name)
        return ref.kind == "ConfigMap" and ref.name in (key.generated_name, history_name(key))

    def resource_changed(self, key: Key) -> list[Key]:
        keys = [*super().resource_changed(key), *self._dependents.get(key, ())]
        if (spec := merged_spec(self.state.catalog.get(key))) and spec.required:  # perhaps for the first time
            keys += [each.key for each in self.state.catalog if each.key.namespace and each.spec.type == "trust"]
        return keys

    def forget(self, key: Key) -> None:
        super().forget(key)
        self._builder.forget(key)
        self._link(key, set())

    async def desire(self, resource: Resource) -> Desired:
        await self.observer.follow(resource.key)  # to know its copies before pruning
        if not resource.key.namespace:
            with suppress(NotReady, ApiError):  # which matter only to a bundle that uses them
                await self.observer.follow(resource.key, ALL_TRUST_BUNDLES)
        if not (spec := merged_spec(resource)):
            self._builder.forget(resource.key)
            self._link(resource.key, set())
            valid = Reason.VALID, "It is mounted as it is."
            return Desired(report=lambda done: StatusUpdate(resource, BundleStatus(), summary({}, done.error) or valid))

        self._link(resource.key, self._builder.depends_on(resource))
        merged, namespaces = await self._builder.build(resource), await self.served_namespaces(resource)
        # A namespace that has not opted in gets nothing from us, not even a history.
        homes = [self.state.home_of(resource)] if namespaces or not resource.key.namespace else []
        history, copy = history_name(resource.key), resource.generated_name
        copied_to, delivery = namespaces, None
        if spec.delivery == "ClusterTrustBundle":
            copied_to, delivery = [], await TrustBundleDelivery.of(resource.key, merged, self.observer)
        # Both stay even when there is nothing new to write to them.
        kept = [
            ObjectRef("ConfigMap", each, name)
            for name, where in ((history, homes), (copy, copied_to))
            for each in where
        ]
        desired = Desired(
            resource,
            kept=kept,
            report=partial(self._report, resource, merged, namespaces, delivery),
            again_in=_seconds_until_change(merged),
            outdated=self._take_outdated(),
        )
        if merged.history:
            desired.objects.append((DesiredObject.exactly("ConfigMap", history, merged.history.encode()), homes))
        if merged.contents:
            desired.objects.append((DesiredObject.exactly("ConfigMap", copy, merged.contents.files), copied_to))
        if delivery:
            delivery.add_to(desired)
        return desired

    def _link(self, key: Key, depends_on: set[Key]) -> None:
        for other in self._depends_on.pop(key, set()) - depends_on:
            self._dependents[other].remove(key)
            if not self._dependents[other]:
                del self._dependents[other]
        for other in depends_on:
            self._depends_on[key] = depends_on
            self._dependents.setdefault(other, set()).add(key)

    def _take_outdated(self) -> set[Key]:
        changed, self._builder.changed = self._builder.changed, set()
        return {child for key in changed for child in self._dependents.get(key, ())}

    def _report(
        self,
        resource: Resource,
        merged: Merged,
        namespaces: list[str],
        delivery: TrustBundleDelivery | None,
        written: Written,
    ) -> StatusUpdate:
        copies, problem = written.outcomes.get(resource.generated_name, Outcome()), merged.problem
        if delivery:
            copies = delivery.outcome(written, namespaces)
            problem = problem or delivery.refusal(written) or delivery.problem
        synced = Reason.SYNCED, f"In sync in {count(len(copies.synced), 'namespace')}."
        last = self.statuses.last(resource)
        assert isinstance(last, BundleStatus)
        status = _status(merged, copies, len(namespaces), last)
        if delivery and not delivery.is_mountable(written):
            status = structs.replace(status, built=False)
        return StatusUpdate(resource, status, problem or summary(written.refused, written.error) or synced)


def _seconds_until_change(merged: Merged) -> float | None:
    waits = [(merged.changes_at - datetime.now(UTC)).total_seconds()] if merged.changes_at else []
    if merged.problem and merged.problem.reason is Reason.OVER_LIMIT:
        waits.append(_NO_ROOM_RETRY_SECONDS)
    return min(waits, default=None)


def _status(merged: Merged, copies: Outcome, wanted: int, last: BundleStatus) -> BundleStatus:
    if merged.history is None:
        return BundleStatus(built=False, namespaces=f"0/{wanted}")
    if merged.contents is None:
        return structs.replace(last, built=bool(last.digest))
    digest = merged.contents.digest
    expiry = min((certificate.not_after for certificate in merged.history.current), default=None)
    return BundleStatus(
        built=True,
        namespaces=f"{len(copies.synced)}/{wanted}",
        unserved_namespaces=copies.unserved or None,
        stale_namespaces=tuple(sorted(copies.behind)) or None,
        certificates=len(merged.contents.certificates),
        digest=digest,
        changed_at=last.changed_at if last.digest in (None, digest) else timestamp(datetime.now(UTC)),
        earliest_expiry=timestamp(expiry) if expiry else None,
        warnings=_shortened(list(dict.fromkeys(merged.warnings))) or None,
    )


def _shortened(warnings: list[str]) -> tuple[str, ...]:
    rest = len(warnings) - _MOST_WARNINGS
    return tuple(warnings) if rest <= 0 else (*warnings[:_MOST_WARNINGS], f"And {rest} more.")
