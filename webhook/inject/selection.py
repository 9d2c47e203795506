"""Settles, for one container, which candidates it gets. Only `explain` asks why the others lost."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from webhook.inject.annotations import Annotations
from webhook.inject.cache import cached
from webhook.inject.candidates import Candidate, Level, PodContext, ResourceCandidate
from webhook.inject.injection import Injection, Variable
from webhook.inject.patch.plan import Plan, plan_for
from webhook.inject.refusal import Cause, Refusal
from webhook.resources import names
from webhook.resources.identity import TYPES_WITH_PURPOSE, Issued
from webhook.resources.kinds import Origin, Resource, issued_spec

_MOST_TIES = 32  # more than a pod's warnings have room for
# Each bounds one step that nothing could interrupt.
MOST_MENTIONS = 32768  # of containers, in all of a pod's candidates
MOST_ENTRIES = 4096  # variables, mounts and objects, in all of a container's winners
_ANY_OTHER = ""  # stands for the containers that nothing mentions
_RANK = attrgetter("rank")
_Slot = tuple[str, str | None]


class IssuedIdentity(NamedTuple):
    """One that a pod gets."""

    resource: Resource
    terms: Issued
    secret: str  # empty with PodCertificate delivery


class Choice(Struct, frozen=True, eq=False, gc=False):
    plan: Plan
    winners: tuple[Candidate, ...]
    warnings: tuple[str, ...]
    resources: tuple[Resource, ...]  # of the winners
    issued: tuple[IssuedIdentity, ...]

    @property
    def memory(self) -> int:
        return 72 * len(self.winners) + 256 * len(self.issued) + sum(64 + len(warning) for warning in self.warnings)


class Verdict(NamedTuple):
    candidate: Candidate
    applies: bool
    why: str


@dataclass(frozen=True, eq=False)
class Selection:
    """The candidates of one pod. Every pod of a workload has the same ones, so they share one selection."""

    ranked: tuple[Candidate, ...]
    asked: Annotations
    context: PodContext

    @cached_property
    def _eligible(self) -> list[Candidate]:
        only_named = self.asked.only_named
        return [each for each in self.ranked if each.level is Level.NAMED or each.family not in only_named]

    @cached_property
    def _for_all_containers(self) -> tuple[Candidate, ...]:
        return _strongest(each for each in self._eligible if each.containers is None)

    @cached_property
    def _for_one_container(self) -> Mapping[str, list[Candidate]]:
        found = defaultdict(list)
        for candidate in self._eligible:
            for container in candidate.containers or ():
                found[container].append(candidate)
        return found

    @cached_property
    def singled_out(self) -> frozenset[str]:
        """The containers that anything mentions by name."""
        left_out = (each.withheld_from | each.skip_containers for each in self._for_all_containers)
        return self.asked.skip_containers.union(self._for_one_container, *left_out)

    @cached_property
    def _usual_choice(self) -> Choice:
        return _choose(_strongest(self._for_all_containers, _ANY_OTHER), (), self)

    @property
    def memory(self) -> int:
        return 1024 + sum(32 + 200 * each.mentions for each in self.ranked)

    def choice_for(self, container: str) -> Choice:
        """Containers that have the same candidates share one choice."""
        return self._choice_by_name(container) if container in self.singled_out else self._usual_choice

    @cached
    def _choice_by_name(self, container: str) -> Choice:
        if container in self.asked.skip_containers:
            return _choose((), (), self)
        its_own = self._for_one_container.get(container, ())
        rivals = _strongest(self._for_all_containers, container) + _strongest(its_own, container)
        return _choose(rivals, tuple(each for each in rivals if container in each.withheld_from), self)

    def strongest_for(self, container: str) -> list[Candidate]:
        """Names the winners even where `choice_for` refuses, as it does if one of them is not ready."""
        strongest: dict[object, Candidate] = {}
        for each in self.ranked:
            if not _ruled_out(each, container, self.asked):
                strongest.setdefault(each if each.type == "mount" else each.slot, each)
        return [each for each in strongest.values() if container not in each.withheld_from]

    def verdicts(self, container: str) -> Iterator[Verdict]:
        """Why each candidate is, or is not, among the winners."""
        winners, strongest = set(self.choice_for(container).winners), dict[_Slot, Candidate]()
        for candidate in self.ranked:
            why = _ruled_out(candidate, container, self.asked)
            first = candidate if why else strongest.setdefault(candidate.slot, candidate)
            if candidate in winners:
                yield Verdict(candidate, True, str(candidate.level))
            elif first is candidate:
                yield Verdict(candidate, False, why or "its skip list names this container")
            else:
                kept = ", but its certificates are in that one" if first.includes(candidate) else ""
                yield Verdict(candidate, False, _lost_to(first, candidate) + kept)


@cached
def select(candidates: tuple[Candidate, ...], asked: Annotations, context: PodContext) -> Selection:
    if sum(each.mentions for each in candidates) > MOST_MENTIONS:
        raise Refusal(Cause.OVER_LIMIT, f"The objects that select the pod list more than {MOST_MENTIONS} containers.")
    # An object that is both named and selected stands once, at its stronger level.
    by_origin: dict[Origin, Candidate] = {}
    for candidate in sorted(candidates, key=_RANK):
        by_origin.setdefault(candidate.origin, candidate)
    context = context if asked.system_store else context.without_system_store()
    return Selection(tuple(by_origin.values()), asked, context)


def _strongest(ranked: Iterable[Candidate], container: str | None = None) -> tuple[Candidate, ...]:
    """Every Mount bundle, and for each other slot the few that can win or tie: for that container, or for any."""
    kept = []
    seen: dict[_Slot, int] = defaultdict(int)
    for candidate in ranked:
        if container in candidate.skip_containers:
            continue
        # One that skips a container leaves it to the weaker.
        seen[candidate.slot] += container is not None or not candidate.skip_containers
        if candidate.type == "mount" or seen[candidate.slot] <= _MOST_TIES:
            kept.append(candidate)
    return tuple(kept)


@cached
def _choose(rivals: tuple[Candidate, ...], withheld: tuple[Candidate, ...], selection: Selection) -> Choice:
    strongest: dict[_Slot, Candidate] = {}
    winners, warnings = [], []
    for candidate in (ranked := sorted(rivals, key=_RANK)):
        first = candidate if candidate.type == "mount" else strongest.setdefault(candidate.slot, candidate)
        if first is candidate:
            winners += [] if candidate in withheld else [candidate]
        elif candidate.level is Level.NAMED:
            raise _ambiguous(first, candidate)
        elif _is_tie(first, candidate):
            warnings.append(f"{candidate.origin} {_lost_to(first, candidate)}. Give one a higher priority.")
    if sum(winner.entries for winner in winners) > MOST_ENTRIES:
        raise Refusal(Cause.OVER_LIMIT, f"What applies to one container has more than {MOST_ENTRIES} entries.")
    described = {winner: winner.winning_over(ranked).describe(selection.context) for winner in winners}
    injections = {winner: each for winner, each in described.items() if isinstance(each, Injection)}
    warnings += [warning for each in described.values() for warning in each.warnings]
    warnings += [warning for each in winners if each.type == "trust" for warning in each.losses_among(ranked)]
    warnings += islice(_tied_variables(injections), _MOST_TIES)
    plan = plan_for(tuple(injections.values()), selection.asked.skip_env, selection.context.traits.windows)
    resources = tuple(each.resource for each in winners if isinstance(each, ResourceCandidate))
    secret_for = selection.context.issued_secret
    issued = tuple(IssuedIdentity(x, terms, secret_for(x)) for x in resources if (terms := issued_spec(x)))
    return Choice(plan, tuple(winners), tuple(warnings), resources, issued)


def _is_tie(one: Candidate, other: Candidate) -> bool:
    return (one.level, one.priority) == (other.level, other.priority)


def _ambiguous(one: Candidate, other: Candidate) -> Refusal:
    what = f"{other.type} for purpose {other.purpose}" if other.purpose else other.type
    differences = "containers or purposes" if other.type in TYPES_WITH_PURPOSE else "containers"
    return Refusal(
        Cause.AMBIGUOUS,
        f"{other.family.annotation} names {one.origin} and {other.origin}, but a container gets only one"
        f" of type {what}. Name one, or give them different {differences}.",
    )


def _tied_variables(injections: Mapping[Candidate, Injection]) -> Iterator[str]:
    first: dict[str, tuple[Candidate, Variable]] = {}
    for candidate, injection in injections.items():
        for variable in injection.env:
            if variable.on_conflict == "Append":
                continue
            winner, won = first.setdefault(variable.name, (candidate, variable))
            if won.value != variable.value and _is_tie(winner, candidate):
                yield f"{candidate.origin} ties with {winner.origin} over {variable.name}. Give one a higher priority."


def _ruled_out(candidate: Candidate, container: str, asked: Annotations) -> str | None:
    if container in asked.skip_containers:
        return f"{names.SKIP_CONTAINERS} names this container"
    if candidate.level is not Level.NAMED and candidate.family in asked.only_named:
        return f'{candidate.family.annotation} says "none"'
    if container in candidate.skip_containers:
        return "its skipContainers names this container"
    if candidate.containers is not None and container not in candidate.containers:
        return f"it serves only {', '.join(sorted(candidate.containers))}"
    return None


def _lost_to(winner: Candidate, loser: Candidate) -> str:
    if winner.level is not loser.level:
        return f"loses to {winner.origin} ({winner.level})"
    if winner.priority != loser.priority:
        return f"loses to {winner.origin} (priority {winner.priority} over {loser.priority})"
    return f"ties with {winner.origin}, which wins by name"
