"""Builds a `sources` bundle: reads its sources, follows its inheritance, and applies overlap and exclude."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

from webhook.pki.certificate import Certificate
from webhook.pki.contents import LARGEST_BUNDLE, Contents, public_roots
from webhook.pki.history import History
from webhook.pki.read import read_certificates
from webhook.resources import names
from webhook.resources.bundle import BundleSpec, Source
from webhook.resources.core import DataKind, DataObject, Metadata, Namespace
from webhook.resources.kinds import BUNDLES, Key, Resource
from webhook.resources.status import NotReady, Reason
from webhook.resources.text import InputError, quote
from webhook.state.state import State

Reader = Callable[[DataKind, str, str], Awaitable[DataObject | None]]

DEEPEST_INHERITANCE = 16


def merged_spec(resource: Resource | None) -> BundleSpec | None:
    return resource.spec if resource and isinstance(resource.spec, BundleSpec) and resource.spec.sources else None


def history_name(resource: Resource) -> str:
    return names.generated_name(f"{resource.key.kind.name}History", f"{resource.key.name}-history")


async def read_history(state: State, resource: Resource) -> History | None:
    """A cluster bundle's history is in the webhook's namespace, where no tenant can add to it."""
    stored = await state.read_data("ConfigMap", state.home_of(resource), history_name(resource))
    owner = stored and stored.metadata.controller
    # One left by an earlier object of this name would bring back certificates that were deleted with it.
    return History.decode(stored.contents("ConfigMap")) if stored and owner and owner.uid == resource.uid else None


@dataclass
class Build:
    history: History | None = None  # None: never built
    contents: Contents | None = None
    problem: NotReady | None = None  # with one, `history` and `contents` are the last good ones
    excluded: set[str] = field(default_factory=set)  # by this bundle or one that it inherits
    warnings: list[str] = field(default_factory=list)


class Builder:
    """Good for one moment: it remembers each bundle that it builds."""

    def __init__(
        self,
        state: State,
        now: datetime,
        read: Reader | None = None,
        history: Callable[[Resource], Awaitable[History | None]] | None = None,
    ) -> None:
        self._state, self._now = state, now
        self._read = read or state.read_data
        self._history = history or (lambda resource: read_history(state, resource))
        self._builds: dict[Key, Build] = {}
        self.next_change: datetime | None = None  # when time alone will change something that it built

    async def build(self, resource: Resource) -> Build:
        own = await self._build(resource, ())
        if own.contents is None:
            return own
        # Added last, so that a tenant's `exclude` cannot remove them.
        required, warnings = await self._required_for(resource)
        contents = Contents(own.contents.certificates | required, own.contents.file_name, own.contents.java)
        problem = own.problem
        if required and contents.excess:
            return Build(own.history, None, _too_large(contents), own.excluded, own.warnings)
        if not contents.certificates:
            # Published all the same: keeping the last good bundle would keep what was excluded.
            problem = problem or NotReady(Reason.EMPTY, "exclude leaves no certificate, so the bundle is empty.")
        return Build(own.history, contents, problem, own.excluded, own.warnings + warnings)

    async def _build(self, resource: Resource, trail: tuple[Key, ...]) -> Build:
        if resource.key in self._builds:
            return self._builds[resource.key]
        spec = merged_spec(resource)
        assert spec
        previous = await self._history(resource)
        build = Build(excluded=set(spec.excluded_fingerprints))
        current = await self._gather(resource, spec, build, (*trail, resource.key))
        if not build.problem:
            self._settle(build, spec, (previous or History()).after(current, self._now), kept=current)
            if build.contents and build.contents.excess:
                build.problem, build.history, build.contents = _too_large(build.contents), None, None
        if build.problem and previous:
            self._settle(build, spec, previous, kept=frozenset())
        self._builds[resource.key] = build
        return build

    def _settle(self, build: Build, spec: BundleSpec, history: History, kept: frozenset[Certificate]) -> None:
        # What a parent excludes gets no overlap here, but stays if one of our own sources has it.
        inherited = build.excluded - {certificate.fingerprint for certificate in kept}
        history = history.without(
            spec.excluded_fingerprints | inherited | history.overdue(spec.overlap_time, self._now)
        )
        roots = History(public_roots()).without(spec.excluded_fingerprints) if spec.has_public_roots else History()
        build.history = history
        build.contents = Contents(history.certificates | roots.certificates, spec.file_name, spec.java)
        build.warnings += _concerns(history, spec, self._now)
        moments = [left + spec.overlap_time for left in history.left_at.values()]
        moments += [moment for each in history.current for moment in (each.not_before, each.not_after)]
        self.next_change = min((m for m in (*moments, self.next_change) if m and m > self._now), default=None)

    async def _gather(
        self, resource: Resource, spec: BundleSpec, build: Build, trail: tuple[Key, ...]
    ) -> frozenset[Certificate]:
        """Goes on after a broken source, to learn of every problem and of everything that parents exclude."""
        found: set[Certificate] = set()
        problems: list[NotReady] = []
        for index, source in enumerate(spec.sources):
            try:
                if source.bundle:
                    found |= await self._inherit(resource, source.bundle, build, trail)
                else:
                    found |= await self._read_source(source, self._state.home_of(resource))
            except NotReady as problem:
                problems.append(NotReady(problem.reason, f"sources[{index}]: {problem}"))
        if problems:
            first = min(problems, key=lambda problem: problem.reason is not Reason.CYCLE)
            build.problem = NotReady(first.reason, " ".join(map(str, problems[:5])))
        return frozenset(found)

    async def _read_source(self, source: Source, namespace: str) -> frozenset[Certificate]:
        if reference := source.secret or source.config_map:
            kind: DataKind = "Secret" if source.secret else "ConfigMap"
            values = await read_keys(self._read, kind, namespace, reference.name, {reference.key})
            data, what = values[reference.key], f"key {quote(reference.key)} of {kind} {quote(reference.name)}"
        else:
            data, what = (source.inline or "").encode(), "the inline text"
        try:
            return await asyncio.to_thread(_parse, data)  # a thousand certificates would hold up admissions
        except InputError as error:
            raise NotReady(Reason.SOURCE_INVALID, f"{what} {error}.") from error

    async def _inherit(
        self, child: Resource, reference: str, build: Build, trail: tuple[Key, ...]
    ) -> frozenset[Certificate]:
        key = BUNDLES.resolve(reference, self._state.home_of(child))
        parent = self._state.catalog.get(key)
        if parent is None or (child.key.namespace and not parent.is_usable_in(self._namespace(child))):
            raise NotReady(Reason.SOURCE_MISSING, f"{key} does not exist or is not available in this namespace.")
        if not merged_spec(parent):
            raise NotReady(Reason.SOURCE_INVALID, f"{key} has no sources to inherit.")
        cycle = NotReady(Reason.CYCLE, f"inheriting {key} leads in a circle, or more than {DEEPEST_INHERITANCE} deep.")
        if key in trail or len(trail) > DEEPEST_INHERITANCE:
            raise cycle
        inherited = await self._build(parent, trail)
        build.excluded |= inherited.excluded
        # Only the reason is passed on: the parent's message may name things that a tenant should not see.
        reason = inherited.problem and inherited.problem.reason
        if reason is Reason.CYCLE:
            raise cycle
        if inherited.history is None:
            raise NotReady(reason or Reason.SOURCE_INVALID, f"{key} has never been built.")
        if reason:
            build.warnings.append(f"{key} is not ready ({reason}), so its last good certificates are used.")
        return inherited.history.certificates

    async def _required_for(self, resource: Resource) -> tuple[frozenset[Certificate], list[str]]:
        found, warnings = frozenset[Certificate](), []
        if resource.key.namespace and resource.spec.type == "trust":
            for other in self._state.catalog.within(""):
                if (spec := merged_spec(other)) and spec.required and other.is_usable_in(self._namespace(resource)):
                    if history := (await self._build(other, ())).history:
                        found |= history.certificates
                    else:
                        warnings.append(f"{other} is required here, but has never been built.")
        return found, warnings

    def _namespace(self, resource: Resource) -> Namespace:
        name = resource.key.namespace
        return self._state.namespaces.get(name) or Namespace.of(Metadata(name))


async def read_keys(read: Reader, kind: DataKind, namespace: str, name: str, keys: Collection[str]) -> dict[str, bytes]:
    what = f"{kind} {quote(name)} in namespace {quote(namespace)}"
    found = await read(kind, namespace, name)
    if found is None:
        raise NotReady(Reason.SOURCE_MISSING, f"{what} does not exist.")
    contents = found.contents(kind)
    if missing := sorted(set(keys) - contents.keys()):
        raise NotReady(Reason.SOURCE_MISSING, f"{what} has no key {', '.join(map(quote, missing))}.")
    return {key: contents[key] for key in keys}


@lru_cache(maxsize=16)
def _parse(data: bytes) -> frozenset[Certificate]:
    return frozenset(read_certificates(data))


def _concerns(history: History, spec: BundleSpec, now: datetime) -> Iterator[str]:
    """By fingerprint, since the subject may come from a Secret."""
    for certificate in history.current:
        yield from (f"Certificate {certificate.fingerprint} {concern}." for concern in certificate.concerns(now))
    for fingerprint, left in sorted(history.left_at.items()):
        until = left + spec.overlap_time
        yield f"Certificate {fingerprint} left the sources, and stays until {until:%Y-%m-%dT%H:%M:%SZ}."


def _too_large(contents: Contents) -> NotReady:
    return NotReady(
        Reason.TOO_LARGE, f"The bundle would take {contents.excess} bytes; a ConfigMap holds {LARGEST_BUNDLE}."
    )
