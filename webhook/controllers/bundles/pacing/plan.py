"""Which of a bundle's writes go first, which take a turn, which wait and which are refused. It does no I/O."""

from bisect import bisect_right
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from webhook.controllers.bundles.pacing.allowance import Allowance
from webhook.resources.kinds import Key
from webhook.runtime.desired import Need, Write

_LOCAL = 4  # copies


@dataclass
class Plan:
    """Each write of one reconcile is in exactly one of these lists."""

    first: list[Write] = field(default_factory=list)  # a pod waits for it
    free: list[Write] = field(default_factory=list)  # a new namespace's copy, or a repair
    turn: list[Write] = field(default_factory=list)  # a change, which is charged to the bundle
    waiting: list[Write] = field(default_factory=list)
    refused: list[Write] = field(default_factory=list)
    later: list[Write] = field(default_factory=list)  # a conversion, which no pod is the worse for lacking
    until: float = 0  # when those that wait may have their turn

    def puts_off(self, name: str) -> bool:
        return any(each.ref.name == name for each in self.waiting)


def plan(key: Key, writes: Sequence[Write], awaited: Container[str], home: str, room: Allowance, now: float) -> Plan:
    """`awaited` are the namespaces with a pod of the bundle's present revision, and `home` is the webhook's.

    A repair is never charged. It answers someone's write, who could as well have filled etcd without us.
    """
    made = Plan(free=[each for each in writes if each.need is Need.REPAIR or not each.ref.namespace])
    conversions = [each for each in writes if each.need is Need.CONVERT]
    writes = [each for each in writes if each.need in (Need.CREATE, Need.UPDATE) and each.ref.namespace]
    refused = {each.ref for each in _beyond_room(key, [each for each in writes if each.ref.namespace != home], room)}
    is_bulk = room.is_bulk(key, growth(each for each in writes if each.need is Need.CREATE and each.ref not in refused))
    change, added = list[Write](), 0
    for write in writes:
        is_refused, is_new = write.ref in refused, write.need is Need.CREATE
        is_awaited = write.ref.namespace in awaited and _holds_pods_up(key, write, is_refused)
        if is_awaited and (not is_refused or room.may_add(key, added + growth([write]), not is_new)):
            made.first.append(write)
            added += growth([write])
        elif is_refused:
            made.refused.append(write)
        elif is_new and write.ref.namespace == home:
            made.first.append(write)
        else:
            (made.free if is_new and not is_bulk else change).append(write)
    # What a few namespaces cause, by their labels or their old pods, is not the bundle's to pay for.
    if not key.namespace and len(change) <= _LOCAL and all(each.ref.namespace != home for each in change):
        made.free += change
    elif change:
        _take_turn(made, key, change, room, now)
    if not key.namespace and len(conversions) <= _LOCAL:
        made.free += conversions
    elif conversions:
        conversions.sort(key=lambda each: each.ref.namespace not in awaited)
        sip, made.later = _as_many_as_fit(conversions, 0 if change else room.spare(key, now))
        made.turn += sip
    return made


def size(writes: Iterable[Write]) -> int:
    return sum(each.desired.holding.size for each in writes)


def growth(writes: Iterable[Write]) -> int:
    return sum(each.desired.holding.size - each.replaces for each in writes)


def _take_turn(made: Plan, key: Key, change: list[Write], room: Allowance, now: float) -> None:
    turn = room.turn(key, size(change), now)
    made.turn, made.waiting = _as_many_as_fit(change, turn.size if turn.at <= now else 0)
    made.until = turn.at


def _as_many_as_fit(writes: list[Write], room: int) -> tuple[list[Write], list[Write]]:
    count = bisect_right(list(accumulate(each.desired.holding.size for each in writes)), room)
    return writes[:count], writes[count:]


def _beyond_room(key: Key, writes: list[Write], room: Allowance) -> list[Write]:
    """Gives up new targets first, then new copies, and last an update that would make the old ones much larger."""
    new = [each for each in writes if each.need is Need.CREATE]
    updates = [each for each in writes if each.need is Need.UPDATE]
    name, grown = key.generated_name, growth(updates)
    if not room.may_add(key, grown, to_existing=True):
        return updates + (new if not room.may_add(key, growth(new)) else [])
    if not new or room.may_add(key, grown + growth(new)):
        return []
    if room.may_add(key, grown + growth(each for each in new if each.ref.name == name)):
        return [each for each in new if each.ref.name != name]
    return new


def _holds_pods_up(key: Key, write: Write, is_refused: bool) -> bool:
    """While an update is refused, pods are admitted without the truststore. None can do without the first file."""
    needed = list(write.desired.files)[: 1 if is_refused else None]
    return write.ref.name == key.generated_name and not write.lacks.isdisjoint(needed)
