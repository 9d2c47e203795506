"""How `audit --as-if-enabled` looks: counts first, and on a terminal no more than one screen."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.console import RenderableType
from rich.table import Table

from webhook.cli.screen import columns, lines_of, room, show, text
from webhook.inspection.preview import Preview, PreviewedObject, PreviewedWorkload, Problem
from webhook.resources.text import count, quote, some

_ROWS_OF_A_TABLE = 8


class _Rows(NamedTuple):
    """How many of each to show."""

    objects: int
    kinds: int
    refusals: int
    conflicts: int


def show_preview(preview: Preview) -> None:
    """What does not fit goes in this order: long tables, conflicts, the rest of the tables, and refusals."""
    kinds = len({each.kind for each in preview.workloads})
    rows, height = _Rows(len(preview.objects), kinds, len(preview.refusals), len(preview.conflicts)), room()
    if height:
        rows = _Rows(*(min(each, height) for each in rows))
        long_tables = ("objects", _ROWS_OF_A_TABLE), ("kinds", _ROWS_OF_A_TABLE), ("conflicts", 1)
        for part, least in (*long_tables, ("objects", 2), ("kinds", 2), ("conflicts", 0), ("refusals", 1)):
            while getattr(rows, part) > least and len(lines_of(*_parts(preview, rows))) > height:
                rows = rows._replace(**{part: getattr(rows, part) - 1})
    show(*_parts(preview, rows))


def _parts(preview: Preview, rows: _Rows) -> Iterator[RenderableType]:
    yield text(_premise(preview), "bold")
    same = preview.checked - preview.changed - preview.refused
    outcome = f"{preview.changed} would change, {same} stay the same, {preview.refused} be refused"
    yield text(f"Of {count(preview.checked, 'running pod')}, {outcome}.")
    if preview.objects:
        yield from ("", _objects(preview.objects, rows.objects))
    if preview.workloads:
        yield from ("", _kinds(preview.workloads, rows.kinds))
    yield from _problems("refusal", "red", preview.refusals, rows.refusals)
    yield from _problems("conflict", "yellow", preview.conflicts, rows.conflicts)


def _premise(preview: Preview) -> str:
    if not preview.to_label:
        where = f"namespace {quote(preview.namespace)}" if preview.namespace else "all namespaces"
        return f"In {where}, with no label to add:"
    which = f"namespace {quote(preview.namespace)}" if preview.namespace else count(len(preview.to_label), "namespace")
    return f"As if {which} {'was' if len(preview.to_label) == 1 else 'were'} labelled:"


def _objects(objects: Sequence[PreviewedObject], most: int) -> Table:
    rows = [
        (
            each.object + (f" in {each.namespace}" if each.namespace else ""),
            each.pods,
            each.workloads,
            each.gained,
            each.lost,
        )
        for each in objects
    ]
    return _table(("OBJECT", "PODS", "WORKLOADS", "GAIN IT", "LOSE IT"), rows, most)


def _kinds(workloads: Sequence[PreviewedWorkload], most: int) -> Table:
    every = Counter(each.kind for each in workloads)
    rolled = Counter(each.kind for each in workloads if each.changed and not each.cannot_restart)
    by_hand = Counter(each.kind for each in workloads if each.changed and each.cannot_restart)
    refused = Counter(each.kind for each in workloads if each.refused)
    rows = [(kind, number, rolled[kind], by_hand[kind], refused[kind]) for kind, number in every.most_common()]
    return _table(("KIND", "WORKLOADS", "TO ROLL", "BY HAND", "REFUSED"), rows, most)


def _table(headings: Sequence[str], rows: Sequence[Sequence[object]], most: int) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in rows[:most]:
        table.add_row(*map(text, row))
    if rows[most:]:
        table.add_row(text(f"and {len(rows) - most} more", "dim"))
    return table


def _problems(noun: str, colour: str, problems: Sequence[Problem], most: int) -> Iterator[RenderableType]:
    if not problems:
        return
    rest = f", of which {most} shown. For all, add -o json or | less" if problems[most:] else ""
    yield from ("", text(count(len(problems), noun), f"bold {colour}") + text(rest, "dim"))
    for each in problems[:most]:
        where = some(each.workloads, 1 if room() else 5)
        yield columns(
            (text(count(each.pods, "pod"), colour), text(each.message) + text(f" In {where}.", "dim")), indent=2
        )
