"""Builds a `sources` bundle: reads its sources, follows its inheritance, and applies overlap and exclude."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache

from webhook.pki.certificate import Certificate
from webhook.pki.contents import LARGEST_BUNDLE, Contents, public_roots, stored_size
from webhook.pki.history import History
from webhook.pki.read import read_certificates
from webhook.resources import names
from webhook.resources.bundle import BundleSpec, Source
from webhook.resources.core import DataKind, DataObject, Metadata, Namespace
from webhook.resources.kinds import BUNDLES, Key, Resource, merged_spec
from webhook.resources.status import NotReady, Reason
from webhook.resources.text import InputError, quote
from webhook.state.state import State

Reader = Callable[[DataKind, str, str], Awaitable[DataObject | None]]

DEEPEST_INHERITANCE = 16
_MOST_GATHERED = 2 * LARGEST_BUNDLE  # leaves room for what `exclude` takes out
# Of several problems, the one to name. A missing source comes last, as it may be on its way.
_URGENCY = {Reason.CYCLE: 2, Reason.SOURCE_MISSING: 0}


def history_name(resource: Resource) -> str:
    return names.generated_name(f"{resource.key.kind.name}History", f"{resource.key.name}-history")


async def read_history(read: Reader, home: str, resource: Resource) -> History | None:
    """A cluster bundle's history is in the webhook's namespace, where no tenant can add to it."""
    stored = await read("ConfigMap", home, history_name(resource))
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
        self._history = history or (lambda resource: read_history(self._read, state.home_of(resource), resource))
        self._builds: dict[Key, Build] = {}
        self._moments: list[datetime] = []

    @property
    def next_change(self) -> datetime | None:
        """When time alone will change something that it built."""
        return min((moment for moment in self._moments if moment >= self._now), default=None)

    async def build(self, resource: Resource) -> Build:
        own = await self._build(resource, ())
        if own.contents is None:
            return own
        # Added last, so that a tenant's `exclude` cannot remove them.
        required, warnings = await self._required_for(resource)
        contents = (
            replace(own.contents, certificates=own.contents.certificates | required) if required else own.contents
        )
        if too_large := _size_problem(contents.files):
            return replace(own, contents=None, problem=own.problem or too_large)
        # An empty bundle is published all the same: keeping the last good one would keep what was excluded.
        empty = None if contents.certificates else NotReady(Reason.EMPTY, "exclude leaves no certificate in it.")
        return replace(own, contents=contents, problem=own.problem or empty, warnings=own.warnings + warnings)

    async def _build(self, resource: Resource, trail: tuple[Key, ...]) -> Build:
        """Without required bundles, which is how a child inherits it."""
        if resource.key not in self._builds:
            spec = merged_spec(resource)
            assert spec
            previous = await self._history(resource)
            build = Build(excluded=set(spec.excluded_fingerprints))
            current = await self._gather(resource, spec, build, (*trail, resource.key))
            if not build.problem:
                self._advance(build, spec, previous or History(), current)
            if build.problem and previous:
                build.history = self._trimmed(previous, spec, build.excluded)
                build.contents = _contents(build.history, spec)
            if build.history:
                build.warnings += build.history.concerns(spec.overlap_time, self._now)
                self._moments += build.history.moments(spec.overlap_time)
            self._builds[resource.key] = build
        return self._builds[resource.key]

    def _advance(self, build: Build, spec: BundleSpec, previous: History, current: frozenset[Certificate]) -> None:
        # What a parent excludes gets no overlap here, but stays if one of our own sources has it.
        excluded = build.excluded - {certificate.fingerprint for certificate in current}
        history = self._trimmed(previous.after(current, self._now), spec, excluded)
        contents = _contents(history, spec)
        build.problem = _size_problem(contents.files) or _size_problem(history.encode())
        if not build.problem:
            build.history, build.contents = history, contents

    def _trimmed(self, history: History, spec: BundleSpec, excluded: set[str]) -> History:
        return history.without(excluded | spec.excluded_fingerprints | history.overdue(spec.overlap_time, self._now))

    async def _gather(
        self, resource: Resource, spec: BundleSpec, build: Build, trail: tuple[Key, ...]
    ) -> frozenset[Certificate]:
        """Goes on after a broken source, to learn of every problem and of everything that parents exclude."""
        found: set[Certificate] = set()
        problems: list[NotReady] = []
        has_room = True
        for index, source in enumerate(spec.sources):
            try:
                if source.bundle:
                    found |= await self._inherit(resource, source.bundle, build, trail)
                elif has_room:
                    found |= await self._read_source(source, self._state.home_of(resource))
                # Before anything is encoded: 64 full sources would take most of a replica's memory.
                if has_room and sum(len(each.der) for each in found) > _MOST_GATHERED:
                    has_room = False
                    raise NotReady(Reason.TOO_LARGE, f"the bundle is by now far over {LARGEST_BUNDLE} bytes.")
            except NotReady as problem:
                problems.append(NotReady(problem.reason, f"sources[{index}]: {problem}"))
        if problems:
            first = max(problems, key=lambda problem: _URGENCY.get(problem.reason, 1))
            build.problem = NotReady(first.reason, " ".join(map(str, problems[:5])))
        return frozenset(found)

    async def _read_source(self, source: Source, namespace: str) -> frozenset[Certificate]:
        if reference := source.secret or source.config_map:
            values = await read_keys(self._read, source.kind, namespace, reference.name, {reference.key})
            data, what = values[reference.key], f"key {quote(reference.key)} of {source.kind} {quote(reference.name)}"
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


def _contents(history: History, spec: BundleSpec) -> Contents:
    excluded = spec.excluded_fingerprints
    roots = {each for each in public_roots() if each.fingerprint not in excluded} if spec.has_public_roots else set()
    return Contents(history.certificates | roots, spec.file_name, spec.java)


def _size_problem(files: Mapping[str, bytes]) -> NotReady | None:
    if (size := stored_size(files)) <= LARGEST_BUNDLE:
        return None
    return NotReady(Reason.TOO_LARGE, f"The bundle would take {size} bytes; a ConfigMap holds {LARGEST_BUNDLE}.")
