"""Settles, for one container, which candidates it gets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from webhook.inject.candidates import Candidate, Level, Surroundings
from webhook.inject.injection import Injection, Variable
from webhook.inject.memory import remembered
from webhook.inject.patch.plan import Plan, plan_for
from webhook.inject.refusal import Cause, Refusal
from webhook.inject.wishes import Wishes
from webhook.resources import names
from webhook.resources.kinds import Family


class Verdict(NamedTuple):
    candidate: Candidate
    applies: bool
    why: str


@dataclass(frozen=True, eq=False)
class Choice:
    plan: Plan
    verdicts: tuple[Verdict, ...]
    warnings: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Contest:
    """The candidates of one pod. Every pod of a workload has the same ones, so contests are shared."""

    ranked: tuple[Candidate, ...]
    wishes: Wishes
    surroundings: Surroundings
    singled_out: frozenset[str]  # the containers that anything mentions by name

    def choice_for(self, container: str) -> Choice:
        return _choose(self, container if container in self.singled_out else "")


@remembered
def contest(candidates: tuple[Candidate, ...], wishes: Wishes, surroundings: Surroundings) -> Contest:
    # An object that is both named and selected stands once, at its stronger level.
    by_origin: dict[str, Candidate] = {}
    for candidate in sorted(candidates, key=lambda candidate: candidate.rank):
        by_origin.setdefault(candidate.origin, candidate)
    mentions = [(candidate.containers or frozenset()) | candidate.withheld_from for candidate in candidates]
    return Contest(tuple(by_origin.values()), wishes, surroundings, wishes.skip_containers.union(*mentions))


@remembered
def _choose(contest: Contest, container: str) -> Choice:
    winners: dict[str, Candidate] = {}
    verdicts, warnings = [], []
    for candidate in contest.ranked:
        if why := _ruled_out(candidate, container, contest.wishes.skip_containers, contest.wishes.only_named):
            verdicts.append(Verdict(candidate, False, why))
        elif winner := winners.get(candidate.type):
            why, is_tie = _lost_to(winner, candidate)
            verdicts.append(Verdict(candidate, False, why))
            if is_tie:
                warnings.append(f"{candidate.origin} {why}. Give one a higher priority.")
        else:
            if candidate.type != "mount":
                winners[candidate.type] = candidate
            withheld = container in candidate.withheld_from
            why = "its skip list names this container" if withheld else str(candidate.level)
            verdicts.append(Verdict(candidate, not withheld, why))
    injections = {each.candidate: each.candidate.describe(contest.surroundings) for each in verdicts if each.applies}
    warnings += [warning for injection in injections.values() for warning in injection.warnings]
    warnings += _tied_variables(injections)
    given = tuple(injection for injection in injections.values() if not injection.is_left_out)
    plan = plan_for(given, contest.wishes.skip_env, contest.surroundings.traits.windows)
    return Choice(plan, tuple(verdicts), tuple(warnings))


def _tied_variables(injections: Mapping[Candidate, Injection]) -> Iterator[str]:
    first: dict[str, tuple[Candidate, Variable]] = {}
    for candidate, injection in injections.items():
        for variable in injection.env:
            winner, won = first.setdefault(variable.name, (candidate, variable))
            if won.value != variable.value and (winner.level, winner.priority) == (candidate.level, candidate.priority):
                yield f"{candidate.origin} ties with {winner.origin} over {variable.name}. Give one a higher priority."


def _ruled_out(
    candidate: Candidate, container: str, skipped: frozenset[str], only_named: frozenset[Family]
) -> str | None:
    if container in skipped:
        return f"{names.SKIP_CONTAINERS} names this container"
    if candidate.level is not Level.NAMED and candidate.family in only_named:
        return f'{candidate.family.annotation} says "none"'
    if candidate.containers is not None and container not in candidate.containers:
        return f"it serves only {', '.join(sorted(candidate.containers))}"
    return None


def _lost_to(winner: Candidate, loser: Candidate) -> tuple[str, bool]:
    if loser.level is Level.NAMED:
        raise Refusal(
            Cause.AMBIGUOUS,
            f"{loser.family.annotation} names {winner.origin} and {loser.origin}, but a container gets only one"
            f" of type {loser.type}. Name one, or give them different containers.",
        )
    if winner.level is not loser.level:
        return f"loses to {winner.origin} ({winner.level})", False
    if winner.priority != loser.priority:
        return f"loses to {winner.origin} (priority {winner.priority} over {loser.priority})", False
    return f"ties with {winner.origin}, which wins by name", True
