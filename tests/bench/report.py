"""Figures, and the table that shows them."""

import math
from typing import NamedTuple


class Figure(NamedTuple):
    name: str
    value: float
    unit: str = ""
    at_most: float | None = None
    note: str = ""

    @property
    def verdict(self):
        if self.at_most is None:
            return ""
        return "met" if self.value <= self.at_most else "missed"

    def as_json(self):
        return self._asdict() | {"verdict": self.verdict}


def percentile(values, rank):
    """By nearest rank, so always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * rank / 100) - 1]


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def heading(machine, quick):
    return (
        f"{machine['processor']}, Python {machine['python']}, load average {machine['load_average']:.1f}.\n"
        f"The server runs on core {machine['server_core']}; "
        f"the load and the control plane on {', '.join(map(str, machine['other_cores']))}."
        + ("\nQuick mode: the targets are meant for a full run." if quick else "")
    )


def table(figures):
    rows = [("", "Measured", "Target", "", ""), *map(_row, figures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows)


def _row(figure):
    target = "" if figure.at_most is None else f"<= {number(figure.at_most)}"
    return figure.name, f"{number(figure.value):>6} {figure.unit}", target, figure.verdict, figure.note
