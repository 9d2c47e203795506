"""The rules of a merged bundle, on plain values: inheritance, overlap, `exclude` and `required`."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cache
from typing import TypeVar

from webhook.bundles.files import LARGEST_BUNDLE, Contents, stored_size
from webhook.bundles.history import History
from webhook.pki.certificate import Certificate, to_pem
from webhook.pki.read import public_roots
from webhook.resources.bundle import BundleSpec
from webhook.resources.status import NotReady, Reason

K = TypeVar("K", bound=Hashable)

DEEPEST_INHERITANCE = 16
MOST_ANCESTORS = 128


def ancestors_of(bundle: K, parents_of: Callable[[K], Mapping[int, K]]) -> tuple[set[K], NotReady | None]:
    """From specs alone, so the order of building cannot matter. `parents_of` gives each by its place in `sources`."""
    parents_of = cache(parents_of)
    ancestors: set[K] = set()
    # One generation at a time, each with the source that it is reached through.
    generation = {parent: index for index, parent in parents_of(bundle).items()}
    for _ in range(DEEPEST_INHERITANCE):
        ancestors.update(generation)
        if len(ancestors) > MOST_ANCESTORS:
            return ancestors, NotReady(Reason.OVER_LIMIT, f"It inherits from more than {MOST_ANCESTORS} bundles.")
        generation = {parent: index for each, index in generation.items() for parent in parents_of(each).values()}
    if not generation:
        return ancestors, None
    index = min(generation.values())
    cause = f"inheriting {parents_of(bundle)[index]} leads in a circle, or more than {DEEPEST_INHERITANCE} deep."
    return ancestors, NotReady(Reason.CYCLE, f"sources[{index}]: {cause}")


_MOST_GATHERED = 2 * LARGEST_BUNDLE  # leaves room for what `exclude` takes out
# Of several problems, the one to name. A missing source comes last, as it may be on its way.
_URGENCY = {Reason.CYCLE: 2, Reason.SOURCE_MISSING: 0}


@dataclass(frozen=True)
class Merged:
    history: History | None = None  # its own certificates, which is what a child inherits. None: never built
    contents: Contents | None = None  # those, the public roots and the required bundles
    problem: NotReady | None = None  # with one, `history` and `contents` are the last good ones
    warnings: tuple[str, ...] = ()
    changes_at: datetime | None = None  # when time alone will change it
    source_digests: tuple[str, ...] = ()  # of each source's certificates, and of those that it inherits


@dataclass
class Gathered:
    """What a bundle's sources hold now. It goes on after a broken one, to learn of every problem."""

    excluded: frozenset[str] = frozenset()  # by the bundles that it inherits from
    certificates: set[Certificate] = field(default_factory=set)
    problems: list[NotReady] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    source_digests: list[str] = field(default_factory=list)
    _size: int = 0

    @property
    def is_full(self) -> bool:
        """Known before anything is encoded: 64 full sources would take most of a replica's memory."""
        return self._size > _MOST_GATHERED

    def add(self, certificates: frozenset[Certificate]) -> None:
        self._take(certificates)
        self.source_digests.append(hashlib.sha256(to_pem(certificates)).hexdigest())

    def _take(self, certificates: frozenset[Certificate]) -> None:
        self._size += sum(len(each.der) for each in certificates - self.certificates)
        self.certificates |= certificates
        if self.is_full:
            raise NotReady(Reason.TOO_LARGE, f"the bundle is by now far over {LARGEST_BUNDLE} bytes.")

    def inherit(self, name: str, parent: Merged) -> None:
        # Only the reason is passed on: the parent's message may name things that a tenant should not see.
        reason = parent.problem and parent.problem.reason
        if parent.history is None:
            raise NotReady(reason or Reason.SOURCE_INVALID, f"{name} has never been built.")
        if reason:
            self.warnings.append(f"{name} is not ready ({reason}), so its last good certificates are used.")
        self._take(parent.history.certificates)
        self.source_digests += parent.source_digests

    def note_unmatched(self, messages: list[str]) -> None:
        """A selector may match nothing, as when its last CA is retired, unless that leaves no certificate at all."""
        if self.certificates:
            self.warnings += messages
        else:
            self.problems += [NotReady(Reason.SOURCE_MISSING, message) for message in messages]

    @property
    def problem(self) -> NotReady | None:
        first = max(self.problems, key=lambda problem: _URGENCY.get(problem.reason, 1), default=None)
        return first and NotReady(first.reason, " ".join(map(str, self.problems[:5])))


def merge(spec: BundleSpec, gathered: Gathered, previous: History | None, now: datetime) -> Merged:
    """While there is a problem it keeps its last good certificates, but `exclude` and the overlap still apply."""

    def trimmed(history: History, excluded: frozenset[str]) -> Merged:
        kept = history.without(excluded | spec.excluded_fingerprints | history.overdue(spec.overlap_time, now))
        warnings = *gathered.warnings, *kept.concerns(spec.overlap_time, now)
        changes_at = min((moment for moment in kept.moments(spec.overlap_time) if moment >= now), default=None)
        return Merged(kept, _contents(kept, spec), None, warnings, changes_at)

    if not (problem := gathered.problem):
        current = frozenset(gathered.certificates)
        # What a parent excludes gets no overlap here, but stays if one of our own sources has it.
        excluded = gathered.excluded - {certificate.fingerprint for certificate in current}
        merged = trimmed((previous or History()).after(current, now), excluded)
        assert merged.contents
        assert merged.history
        if not (problem := _size_problem(merged.contents.files) or _size_problem(merged.history.encode())):
            return replace(merged, source_digests=tuple(dict.fromkeys(gathered.source_digests)))
    return replace(trimmed(previous, gathered.excluded), problem=problem) if previous else Merged(problem=problem)


def with_required(own: Merged, required: Mapping[str, Merged]) -> Merged:
    """They are added last, so that a tenant's `exclude` cannot remove them."""
    if own.contents is None:
        return own
    added = frozenset[Certificate]().union(*(each.history.certificates for each in required.values() if each.history))
    contents = replace(own.contents, certificates=own.contents.certificates | added) if added else own.contents
    if too_large := _size_problem(contents.files):
        return replace(own, contents=None, problem=own.problem or too_large)
    # An empty bundle is published all the same: keeping the last good one would keep what was excluded.
    empty = None if contents.certificates else NotReady(Reason.EMPTY, "exclude leaves no certificate in it.")
    unbuilt = [
        f"{name} is required here, but has never been built." for name, each in required.items() if not each.history
    ]
    digests = own.source_digests + tuple(digest for each in required.values() for digest in each.source_digests)
    warnings = *own.warnings, *unbuilt
    return replace(own, contents=contents, problem=own.problem or empty, warnings=warnings, source_digests=digests)


def _contents(history: History, spec: BundleSpec) -> Contents:
    excluded = spec.excluded_fingerprints
    roots = {each for each in public_roots() if each.fingerprint not in excluded} if spec.has_public_roots else set()
    return Contents(history.certificates | roots, spec.file_name, spec.java)


def _size_problem(files: Mapping[str, bytes]) -> NotReady | None:
    if (size := stored_size(files)) <= LARGEST_BUNDLE:
        return None
    return NotReady(Reason.TOO_LARGE, f"The bundle would take {size} bytes; a ConfigMap holds {LARGEST_BUNDLE}.")
