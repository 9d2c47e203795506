"""From a pod and its selection to a patch, with warnings about names that were probably mistyped."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from os.path import commonprefix

from msgspec import Struct

from webhook.inject.cache import time_limited
from webhook.inject.candidates import Candidate, Level
from webhook.inject.injection import Injection
from webhook.inject.patch.operations import Draft, Note, Operation
from webhook.inject.patch.pod import patch_ephemeral, patch_pod
from webhook.inject.pod import Container, Pod
from webhook.inject.refusal import Cause, Refusal
from webhook.inject.selection import Choice, IssuedIdentity, Selection
from webhook.limits import MIB
from webhook.resources import names
from webhook.resources.kinds import BUNDLES, Resource
from webhook.resources.text import did_you_mean, quote, some

MOST_WARNINGS = 16
MOST_CONTAINERS = 1000
MOST_VOLUMES = 4000
MOST_NEW_DEBUGGERS = 8  # in one update. Each costs a search of the volumes, and kubectl adds one
LARGEST_PATCH = 2 * MIB  # etcd would not store the result


class Decision(Struct, gc=False):
    """All that admission concludes about one pod. The server sends its patch, and the commands explain the rest."""

    operations: Sequence[Operation] = ()
    warnings: Sequence[str] = ()
    choices: dict[str, Choice] = {}  # by container
    notes: Sequence[Note] = ()
    types: Collection[str] = ()
    selection: Selection | None = None

    @property
    def resources(self) -> list[Resource]:
        """Those that any container gets."""
        return list(dict.fromkeys(each for choice in dict.fromkeys(self.choices.values()) for each in choice.resources))

    @property
    def remarks(self) -> list[str]:
        """What gave way or was replaced as it was meant to, which is not worth a warning on every pod."""
        return _few(list(_by_text(note for note in self.notes if not note.is_warning)))

    @property
    def issued(self) -> list[IssuedIdentity]:
        return list(dict.fromkeys(each for choice in dict.fromkeys(self.choices.values()) for each in choice.issued))


def decide(pod: Pod, selection: Selection, may_repeat_names: bool = True) -> Decision:
    containers = pod.spec.all_containers
    _check_size(containers, pod)
    choices: dict[str, Choice] = {}
    plans, size = [], 0
    for container in containers:
        choice = choices[container.name] = selection.choice_for(container.name)
        plans.append(choice.plan)
        size += choice.plan.size
        if size > LARGEST_PATCH:
            raise Refusal(
                Cause.BAD_POD, f"What applies to the pod would add more than {LARGEST_PATCH // MIB} MiB to it."
            )
    patch = patch_pod(pod, plans, may_repeat_names)

    warnings = [*selection.asked.warnings]
    if patch.lost:
        warnings.insert(0, _lost(patch.lost))
    types: set[str] = set()
    for choice in dict.fromkeys(choices.values()):
        warnings += choice.warnings
        types |= choice.plan.types
    if selection.singled_out:
        warnings += unknown_skips(selection.asked.skip_containers, list(choices))
        warnings += idle_candidates(selection.ranked, list(choices))
        warnings += mistyped_skips(selection.ranked, list(choices))
    if patch.notes:
        warnings += _as_warnings(patch.notes)
    return Decision(patch.operations, _few(warnings), choices, patch.notes, types, selection)


@time_limited
def decide_ephemeral(pod: Pod, old: Pod, selection: Selection) -> Decision:
    """Gives each new ephemeral container the strongest Trust bundle whose volume the pod has."""
    draft = Draft()
    known = {container.name for container in old.spec.ephemeral_containers or ()}
    asked = selection.asked
    left_alone = known.union(asked.skip_containers)
    new = [(i, each) for i, each in enumerate(pod.spec.ephemeral_containers or ()) if each.name not in left_alone]
    _check_size(pod.spec.all_containers, pod)
    if len(new) > MOST_NEW_DEBUGGERS:
        raise Refusal(Cause.BAD_POD, f"The update adds more than {MOST_NEW_DEBUGGERS} ephemeral containers.")
    for index, container in new:
        for bundle in _trust_bundles(selection, container, pod):
            if patch_ephemeral(draft, index, container, pod.spec, bundle, asked.skip_env):
                break
    return Decision(draft.operations, _few(list(_as_warnings(draft.notes))), types=["trust"])


def _check_size(containers: Sequence[Container], pod: Pod) -> None:
    if len(containers) > MOST_CONTAINERS or len(pod.spec.volumes or ()) > MOST_VOLUMES:
        raise Refusal(Cause.BAD_POD, f"The pod has more than {MOST_CONTAINERS} containers or {MOST_VOLUMES} volumes.")


def _trust_bundles(selection: Selection, debugger: Container, pod: Pod) -> Iterator[Injection]:
    """The most fitting first. Losers count too, since the pod may be older than the present winner."""
    only_named = BUNDLES in selection.asked.only_named
    bundles = [
        each for each in selection.ranked if each.type == "trust" and (each.level is Level.NAMED or not only_named)
    ][:_CANDIDATES_CHECKED]
    # It should see the world as the container that it debugs does.
    neighbours = [debugger.target_container_name or "", *(each.name for each in pod.spec.all_containers)]
    its_own = (each for each in bundles if debugger.name in (each.containers or ()))
    theirs = (each for name in neighbours for each in bundles if each.serves(name))
    context = selection.context.without_system_store()  # an ephemeral container may not mount a single file
    for candidate in dict.fromkeys(chain(its_own, theirs)):
        if debugger.name in candidate.skip_containers:
            continue
        with suppress(Refusal):
            if isinstance(injection := candidate.describe(context), Injection):
                yield injection


def _lost(names: Sequence[str]) -> str:
    return (
        f"The pod loses {some(map(quote, names), 8)}, which it came with but would not get now."
        " In a restore, create bundles and identities first, and then this pod again."
    )


def _as_warnings(notes: Sequence[Note]) -> Iterator[str]:
    return _by_text(note for note in notes if note.is_warning)


def _by_text(notes: Iterable[Note]) -> Iterator[str]:
    containers: dict[str, list[str]] = {}
    for note in notes:
        containers.setdefault(f"{note.origin} {note.text}.", []).append(quote(note.container))
    return (f"Container {some(names, 3)}: {text}" for text, names in containers.items())


def _few(warnings: list[str]) -> list[str]:
    if len(warnings) < 2:
        return warnings
    distinct = list(dict.fromkeys(warnings))
    rest = len(distinct) - MOST_WARNINGS
    return distinct if rest <= 0 else [*distinct[:MOST_WARNINGS], f"And {rest} more warnings."]


# The search for typos runs for every pod, so its work is bounded.
_CONTAINERS_COMPARED = 16
_SUGGESTIONS = 2
_CANDIDATES_CHECKED = 64
_SHORTEST_TELLING_NAME = 6  # "app" and "api" are a letter apart, and no typo


def unknown_skips(skipped: frozenset[str], containers: Sequence[str]) -> Iterator[str]:
    for number, name in enumerate(sorted(skipped.difference(containers))):
        hint = did_you_mean(name, containers[:_CONTAINERS_COMPARED]) if number < _SUGGESTIONS else ""
        yield f"{names.SKIP_CONTAINERS} names no container {quote(name)}.{hint}"


def idle_candidates(candidates: Sequence[Candidate], containers: Sequence[str]) -> Iterator[str]:
    """A default for some containers is expected to meet pods without them, so for it only a near miss is news."""
    for candidate in candidates[:_CANDIDATES_CHECKED]:
        if candidate.containers and candidate.containers.isdisjoint(containers):
            meant = _near_miss(candidate.containers, containers)
            if meant or candidate.level is Level.NAMED:
                hint = f" Did you mean {quote(meant)} in its containers?" if meant else ""
                yield f"{candidate.origin} serves none of this pod's containers.{hint}"


def mistyped_skips(candidates: Sequence[Candidate], containers: Sequence[str]) -> Iterator[str]:
    """Such a typo would hand a key to the very container that was to have none."""
    for candidate in candidates[:_CANDIDATES_CHECKED]:
        if candidate.skip_containers and (unknown := candidate.skip_containers.difference(containers)):
            served = [name for name in containers[:_CONTAINERS_COMPARED] if candidate.serves(name)]
            if meant := _near_miss(unknown, served):
                yield f"{candidate.origin} does not skip {quote(meant)}. Did you mean that in its skipContainers?"


def _near_miss(listed: Collection[str], containers: Sequence[str]) -> str | None:
    """A container whose name is a typo away from one of those listed."""
    few = sorted(listed)[:_CONTAINERS_COMPARED]
    return next(
        (own for own in containers[:_CONTAINERS_COMPARED] for name in few if _is_one_typo_from(own, name)), None
    )


def _is_one_typo_from(one: str, other: str) -> bool:
    """A letter added, dropped or changed, or two swapped."""
    if abs(len(one) - len(other)) > 1 or max(len(one), len(other)) < _SHORTEST_TELLING_NAME:
        return False
    same = len(commonprefix([one, other]))  # noqa: RUF071 - by character is what we want
    one, other = one[same:], other[same:]
    return one[1:] in (other, other[1:]) or one == other[1:] or one == other[1::-1] + other[2:]
