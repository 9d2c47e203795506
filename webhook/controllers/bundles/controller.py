"""Keeps each merged bundle's ConfigMap in every namespace that may use it, or else its ClusterTrustBundles."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from msgspec import structs

from webhook.bundles.builder import Builder, history_name
from webhook.bundles.files import Contents, files_for
from webhook.bundles.merge import Merged
from webhook.bundles.sources import answer_name
from webhook.controllers.bundles.pacing.allowance import SIP_SECONDS
from webhook.controllers.bundles.pacing.pacer import FEW, Pacer
from webhook.controllers.bundles.pacing.report import as_carried_out
from webhook.controllers.bundles.targets import Targets
from webhook.controllers.bundles.trust_bundles import TrustBundleDelivery
from webhook.controllers.bundles.versions import VersionKeeper
from webhook.controllers.events import Events
from webhook.controllers.resources import ResourceController
from webhook.controllers.secret_contents import NO_GRANT_RETRY_SECONDS, with_contents
from webhook.inject.patch.record import split_version
from webhook.kube.errors import ApiError
from webhook.kube.pace import paced
from webhook.resources import names
from webhook.resources.bundle import BundleSpec
from webhook.resources.generated import CopyOf
from webhook.resources.kinds import CA_BUNDLE, CLUSTER_CA_BUNDLE, Key, Resource, merged_spec
from webhook.resources.status import BundleStatus, NotReady, Reason, timestamp
from webhook.resources.text import quote
from webhook.runtime.desired import DesiredObject
from webhook.runtime.manager import Manager
from webhook.runtime.observer import ALL_TRUST_BUNDLES
from webhook.runtime.owner import Desired, Written, summary
from webhook.runtime.publisher import Outcome
from webhook.runtime.status import StatusUpdate
from webhook.runtime.verdict import failing_namespaces, verdict_on
from webhook.state.data import ObjectRef
from webhook.workloads.kept import Kept, Keys
from webhook.workloads.running import PodSummary
from webhook.workloads.usage import Usages

_MOST_WARNINGS = 20
_MOST_SOURCES = 128  # with those that it inherits
_POD_SECONDS = 0.2  # so that the pods of one workload cause one reconcile
_NO_ROOM_RETRY_SECONDS = 60  # nothing tells us when the namespace's other bundles shrink


class BundleController(ResourceController):
    """Has each bundle merged, and desires its history, copies and targets. While a source is broken, those stay."""

    name, kinds = "bundles", (CA_BUNDLE, CLUSTER_CA_BUNDLE)

    def __init__(self, manager: Manager, usages: Usages, events: Events) -> None:
        super().__init__(manager, usages)
        self._versions = VersionKeeper(manager, usages.pods, events)
        self._builder = Builder(self.state, self.observer, self.clock.now, lambda: self.clock.readings().dates()[1])
        self._holdings = manager.holdings
        self._pacer = Pacer(manager, self.desire, self._awaited_in)
        usages.pods.changed.subscribe(self._hurry_for_pod)
        self.state.changes.namespace.subscribe(self._hurry_for_namespace)

    def may_own(self, key: Key, ref: ObjectRef) -> bool:
        if ref.kind == "ClusterTrustBundle":
            return key.kind is CLUSTER_CA_BUNDLE and ref.name in names.trust_bundles(key.name)
        is_ours = key.kind is CLUSTER_CA_BUNDLE and ref.namespace == self.state.webhook_namespace
        is_answer = is_ours and ref.name.startswith(names.OUR_PREFIX + names.ANSWER)
        return ref.kind == "ConfigMap" and (is_answer or ref.name in (key.generated_name, history_name(key)))

    def resource_changed(self, key: Key) -> None:
        super().resource_changed(key)
        self.queue.add(*self._builder.affected_by(key))

    def forget(self, key: Key) -> None:
        super().forget(key)
        self._builder.forget(key)
        self._versions.forget(key)

    async def reconcile(self, key: Key) -> float | None:
        async with self._pacer.round(key):
            return await super().reconcile(key)

    async def write(self, key: Key, desired: Desired, written: Written, failing: Collection[str]) -> None:
        if not key.namespace and desired.count > FEW:
            self.queue.go_on_apart()  # A few bundles with many copies would otherwise take every worker.
        plan, report = await self._pacer.write(key, desired, written, failing), desired.report
        if plan.waiting or plan.refused:  # Another bundle may make room, so it looks again before its time.
            wait = plan.until - self.clock.time() if plan.waiting else _NO_ROOM_RETRY_SECONDS
            self.queue.add_after(key, max(1, min(wait, _NO_ROOM_RETRY_SECONDS)))
        if plan.later:
            self.queue.add_after(key, SIP_SECONDS)
        if plan.puts_off(history_name(key)):
            await self._builder.postpone_overlaps(key)
        if report:
            with_copy = written.outcomes.get(key.generated_name, Outcome()).synced
            desired.report = lambda done: as_carried_out(
                update := report(done), self._last(update.resource), plan, with_copy, self._pacer.allowance
            )

    async def desire(self, key: Key) -> Desired:
        desired = await super().desire(key)
        if key in self._outlived and self.is_active(key.namespace or self.state.webhook_namespace):
            await self._versions.outlive(key, desired)
        return desired

    async def desire_for(self, resource: Resource, served: Sequence[str]) -> Desired:
        key, last = resource.key, self._last(resource)
        if not key.namespace:
            with suppress(NotReady, ApiError):  # which matter only to a bundle that uses them
                await self.observer.follow(key, ALL_TRUST_BUNDLES)
        spec, earlier = self._builder.spec_as_delivered(resource), last.files or {}
        latest = self.statuses.latest(resource)
        present = _keys_of(spec, earlier.get(latest.revision, ()))
        copies, stays = await self.plan_copies(latest, present, earlier, served)
        # They stay even when there is nothing new to write to them.
        kept = [ObjectRef("ConfigMap", each, resource.generated_name) for names in copies.values() for each in names]
        kept += [ObjectRef("ConfigMap", each, resource.generated_name) for each in stays.frozen]
        targets = await Targets.of(resource, served, last, self.state, self.observer)
        if not spec.is_merged:
            kept += [ref for ref, _ in self.observer.made_for(key) if not ref.namespace and stays.trust_bundles]
            return targets.added_to(replace(await self._mounted_as_it_is(resource, spec, stays), kept=kept), Merged())

        merged, history = await self._builder.build(resource, {ref.namespace for ref in kept}), history_name(key)
        self.queue.add(*self._builder.take_outdated())
        # A namespace that has not opted in gets nothing from us, not even a history.
        beside = [self.state.source_namespace_of(resource)] if copies or not key.namespace else []
        desired = Desired(
            kept=kept + [ObjectRef("ConfigMap", each, history) for each in beside],
            again_in=_seconds_until_change(merged, self.clock.now()),
            changing=resource if merged.differs_from(last) else None,
        )
        for remote in filter(None, (each.remote for each in spec.sources)):
            desired.keep("ConfigMap", answer_name(key, remote), beside)  # which RemoteSources writes
        revised = await self._versions.revise(resource, merged, last, {ref.namespace for ref in kept})
        if merged.history:
            desired.objects.append(DesiredObject("ConfigMap", history, revised.history, beside, resource))
        for keys, namespaces in copies.items():
            for contents, alike in merged.by_contents(namespaces).items():
                merged = _add_copy(desired, resource, merged, contents, keys, alike, stays)
        delivery = None
        if spec.delivery == "ClusterTrustBundle" or stays.trust_bundles:
            delivery = await TrustBundleDelivery.of(key, merged, self.observer)
            delivery.add_to(desired, resource)
        delivery = delivery if spec.delivery == "ClusterTrustBundle" else None
        desired.report = partial(self._report, resource, merged, served, delivery, stays)
        desired.commit = partial(self._versions.commit, resource, revised, bool(beside))
        return targets.added_to(desired, merged)

    async def _mounted_as_it_is(self, resource: Resource, spec: BundleSpec, stays: Kept) -> Desired:
        self._builder.forget(resource.key)
        desired, last, values = Desired(), self._last(resource), None
        if spec.secret:
            values = await self.secret_contents.read_if_allowed(resource.key, spec.secret.name, [spec.secret.key])
            desired.again_in = NO_GRANT_RETRY_SECONDS if values is None else None
        status = with_contents(BundleStatus(files=dict(stays.files) or None), values, last)
        valid = Reason.VALID, "It is mounted as it is."
        desired.changing = resource if status.secret_digest != last.secret_digest else None
        desired.report = lambda done: StatusUpdate(resource, status, summary({}, done.error) or valid)
        return desired

    async def _awaited_in(self, key: Key) -> set[str]:
        bundle, groups = self.state.catalog.get(key), paced(self._usages.pods.having(key))
        return {each.summary.namespace async for each in groups if _is_present(bundle, each.recorded(key) or "")}

    def _hurry_for_pod(self, pod: PodSummary | None) -> None:
        """A pod cannot start until its namespace's copy has every file that it mounts."""
        for key, recorded in pod.got if pod else ():
            is_behind = key.kind in self.kinds and (self.queue.is_pending(key) or key in self._pacer.held)
            bundle = self.state.catalog.get(key) if is_behind else None
            if pod and bundle and _is_present(bundle, recorded) and self._lacks_copy(bundle, pod.namespace):
                self._pacer.hurry(key)
                self.queue.hurry(key)
                self.queue.add_after(key, _POD_SECONDS)

    def _hurry_for_namespace(self, name: str) -> None:
        """A thousand teams' bundles may be in the queue, after a change of one that they include."""
        for bundle in self.state.catalog.within(""):
            if self._lacks_copy(bundle, name):
                self.queue.hurry(bundle.key)

    def _lacks_copy(self, bundle: Resource, namespace: str) -> bool:
        spec, copy = merged_spec(bundle), ObjectRef("ConfigMap", namespace, bundle.generated_name)
        if spec is None or spec.delivery == "ClusterTrustBundle" or not self._usages.serves(bundle, namespace):
            return False
        return not self._holdings.is_known_to_have(bundle.key, copy, spec.file_names)

    def _last(self, resource: Resource) -> BundleStatus:
        last = self.statuses.last(resource)
        assert isinstance(last, BundleStatus)
        return last

    def _report(
        self,
        resource: Resource,
        merged: Merged,
        namespaces: Sequence[str],
        delivery: TrustBundleDelivery | None,
        stays: Kept,
        written: Written,
    ) -> StatusUpdate:
        copies, problem = written.outcomes.get(resource.generated_name, Outcome()), merged.problem
        if delivery:
            copies = delivery.outcome(written, namespaces)
            problem = problem or delivery.refusal(written) or delivery.problem
        copies = replace(copies, synced=copies.synced.intersection(namespaces))  # not those that only keep one
        # Our own namespace has the history, and "" stands for ClusterTrustBundles. No tenant is to blame for those.
        ours = {name: why for name, why in written.refused.items() if name in ("", self.state.webhook_namespace)}
        refused = {name: why for name, why in written.refused.items() if name not in ours}
        status = _status(merged, copies, len(namespaces), self._last(resource), self.clock.api_server_now())
        status = structs.replace(status, files=dict(stays.files), failing_namespaces=failing_namespaces(refused))
        if delivery and not delivery.is_mountable(written):
            status = structs.replace(status, built=False)
        verdict = problem or summary(ours, None) or verdict_on(namespaces, refused, written.error)
        return StatusUpdate(resource, status, verdict)


def _is_present(bundle: Resource | None, recorded: str) -> bool:
    return bundle is not None and split_version(recorded)[1] == bundle.revision


def _keys_of(spec: BundleSpec, so_far: Keys) -> Keys | None:
    """A revision loses no key: its pods may mount a truststore that it had only for another bundle's sake."""
    if not spec.is_merged:
        return None
    keys = () if spec.delivery == "ClusterTrustBundle" else spec.file_names
    return tuple(dict.fromkeys((*keys, *so_far)))


def _add_copy(
    desired: Desired,
    bundle: Resource,
    merged: Merged,
    contents: Contents,
    keys: Keys,
    namespaces: list[str],
    stays: Kept,
) -> Merged:
    """Returns `merged`, with a warning if the keys do not all fit."""
    files = files_for(contents, keys)
    for keeps_other_keys in False, True:
        if alike := [each for each in namespaces if (each in stays.unknown_keys) == keeps_other_keys]:
            name, owner, pem = bundle.generated_name, CopyOf(bundle.key), contents.file_name
            desired.objects.append(DesiredObject("ConfigMap", name, files, alike, owner, keeps_other_keys, pem))
    if len(files) == len(keys):
        return merged
    warning = f"Its copies have no room for {quote(keys[len(files)])}, which older pods use. Restart those."
    return replace(merged, warnings=(warning, *merged.warnings))


def _seconds_until_change(merged: Merged, now: datetime) -> float | None:
    waits = [(merged.changes_at - now).total_seconds()] if merged.changes_at else []
    if merged.problem and merged.problem.reason is Reason.OVER_LIMIT:
        waits.append(_NO_ROOM_RETRY_SECONDS)
    return min(waits, default=None)


def _status(merged: Merged, copies: Outcome, wanted: int, last: BundleStatus, now: datetime) -> BundleStatus:
    if merged.history is None:
        return BundleStatus(built=False, namespaces=f"0/{wanted}")
    if merged.contents is None:
        return structs.replace(last, built=bool(last.digest))
    expiry = min((certificate.not_after for certificate in merged.history.current), default=None)
    return BundleStatus(
        built=True,
        namespaces=f"{len(copies.synced)}/{wanted}",
        unserved_namespaces=copies.unserved or None,
        stale_namespaces=tuple(sorted(copies.behind)) or None,
        certificates=len(merged.contents.certificates),
        digest=merged.contents.digest,
        other_digests=dict(merged.other_digests) or None,
        includes=merged.includes or None,
        keeps=merged.keeps,
        first_keeps=merged.keeps if last.keeps is None or merged.keeps is None else last.first_keeps,
        sources=dict.fromkeys(merged.source_digests[:_MOST_SOURCES], "") or None,
        changed_at=timestamp(now) if last.digest and merged.differs_from(last) else last.changed_at,
        earliest_expiry=timestamp(expiry) if expiry else None,
        warnings=_shortened(list(dict.fromkeys(merged.warnings))) or None,
    )


def _shortened(warnings: list[str]) -> tuple[str, ...]:
    rest = len(warnings) - _MOST_WARNINGS
    return tuple(warnings) if rest <= 0 else (*warnings[:_MOST_WARNINGS], f"And {rest} more.")
