"""Keeps each merged bundle's ConfigMap in every namespace that may use it."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from msgspec import structs

from webhook.controllers.observer import Observer, Place
from webhook.controllers.publisher import Outcome, Product, Publisher
from webhook.controllers.reconciler import Reconciler, timestamp
from webhook.pki.contents import Contents
from webhook.pki.history import History
from webhook.resources.kinds import BUNDLES, Key, Resource, merged_spec
from webhook.resources.status import BundleStatus, Reason
from webhook.resources.text import count
from webhook.state.building import Build, Builder, history_name, read_history
from webhook.state.cluster import ClusterState

_MOST_WARNINGS = 20


class Bundles(Reconciler):
    name, family, makes = "bundles", BUNDLES, "ConfigMap"

    def __init__(
        self, state: ClusterState, observer: Observer, publisher: Publisher, rewritten: Callable[[str, str], None]
    ) -> None:
        """`rewritten` is told the namespace and origin of each copy that changed."""
        super().__init__(state, observer, publisher)
        self._rewritten = rewritten
        # Read once and then trusted over the stored one, so that an edit to that is reverted like any other.
        self._histories: dict[Key, tuple[str, History | None]] = {}

    def resource_changed(self, key: Key) -> None:
        super().resource_changed(key)
        if key.kind in self.family:
            # Any bundle that can see this one may inherit it.
            reaches_all = key.namespace in ("", self.state.home)
            neighbours = self.state.catalog if reaches_all else self.state.catalog.within(key.namespace)
            self.look_at(*filter(merged_spec, neighbours))

    def forget(self, key: Key) -> None:
        super().forget(key)
        self._histories.pop(key, None)

    async def reconcile(self, resource: Resource) -> None:
        await self.observer.follow(resource.key, Place("ConfigMap", "", ""))  # to know its copies before pruning
        if merged_spec(resource):
            await self._distribute(resource, await self._build(resource))
        else:
            self._histories.pop(resource.key, None)
            pruned = await self.publisher.prune(resource.key, "ConfigMap", keep=())
            await self.report(resource, BundleStatus(), (Reason.VALID, "It is mounted as it is."))
            pruned.raise_error()

    async def _build(self, resource: Resource) -> Build:
        read, history = partial(self.observer.read, resource.key), partial(self._history, resource.key)
        builder = Builder(self.state, datetime.now(UTC), read, history)
        build = await builder.build(resource)
        if moment := builder.next_change:
            self.queue.add_after(resource.key, (moment - datetime.now(UTC)).total_seconds())
        return build

    async def _distribute(self, resource: Resource, build: Build) -> None:
        namespaces = await self.served_namespaces(resource)
        # A namespace that has not opted in gets nothing from us, not even a history.
        homes = [self.state.home_of(resource)] if namespaces or not resource.key.namespace else []
        saved = await self._save_history(resource, build, homes)
        copies = await self._publish(resource, build.contents, namespaces)
        keep = {Place("ConfigMap", namespace, resource.generated_name) for namespace in namespaces}
        keep |= {Place("ConfigMap", home, history_name(resource)) for home in homes}
        pruned = await self.publisher.prune(resource.key, "ConfigMap", keep)

        refused = self.summarize(resource, saved.refused | copies.refused, saved.error or copies.error)
        synced = Reason.SYNCED, f"In sync in {count(len(copies.synced), 'namespace')}."
        status = self._status(resource, build, copies, len(namespaces))
        await self.report(resource, status, build.problem or refused or synced)
        for outcome in (saved, copies, pruned):
            outcome.raise_error()

    async def _history(self, reader: Key, resource: Resource) -> History | None:
        """A child follows its parent's history, since that is what it gets once the parent's source breaks."""
        await self.observer.follow(reader, Place("ConfigMap", self.state.home_of(resource), history_name(resource)))
        if self._histories.get(resource.key, ("", None))[0] != resource.uid:
            stored = await read_history(self.state.read_data, self.state.home_of(resource), resource)
            # Another worker may have built it while we read.
            if self._histories.get(resource.key, ("", None))[0] != resource.uid:
                self._histories[resource.key] = resource.uid, stored
        return self._histories[resource.key][1]

    async def _save_history(self, resource: Resource, build: Build, homes: list[str]) -> Outcome:
        if build.history is None:
            return Outcome()
        self._histories[resource.key] = resource.uid, build.history
        product = Product.exactly("ConfigMap", history_name(resource), build.history.encode())
        return await self.publisher.publish(resource, product, homes)

    async def _publish(self, resource: Resource, contents: Contents | None, namespaces: list[str]) -> Outcome:
        if contents is None:
            return Outcome()
        product = Product.exactly("ConfigMap", resource.generated_name, contents.files)
        outcome = await self.publisher.publish(resource, product, namespaces)
        for namespace in outcome.rewritten:
            self._rewritten(namespace, resource.origin)
        return outcome

    def _status(self, resource: Resource, build: Build, copies: Outcome, wanted: int) -> BundleStatus:
        last = self.last_status(resource)
        assert isinstance(last, BundleStatus)
        if build.history is None:
            return BundleStatus(built=False, namespaces=f"0/{wanted}")
        if build.contents is None:
            return structs.replace(last, built=bool(last.digest))
        digest = build.contents.digest
        expiry = min((certificate.not_after for certificate in build.history.current), default=None)
        return BundleStatus(
            built=True,
            namespaces=f"{len(copies.synced)}/{wanted}",
            unserved_namespaces=copies.unserved or None,
            stale_namespaces=tuple(sorted(copies.behind)) or None,
            certificates=len(build.contents.certificates),
            digest=digest,
            changed_at=last.changed_at if last.digest in (None, digest) else timestamp(datetime.now(UTC)),
            earliest_expiry=timestamp(expiry) if expiry else None,
            warnings=_shortened(list(dict.fromkeys(build.warnings))) or None,
        )


def _shortened(warnings: list[str]) -> tuple[str, ...]:
    rest = len(warnings) - _MOST_WARNINGS
    return tuple(warnings) if rest <= 0 else (*warnings[:_MOST_WARNINGS], f"And {rest} more.")
