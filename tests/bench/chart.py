"""Draws CPU per request as an SVG, from the figures that `--json` wrote.

python -m tests.bench.chart FIGURES.json CHART.svg
"""

import json
import sys
from pathlib import Path

from tests.bench.pods import SHAPES
from tests.bench.report import number

# Mid-tones, which have a contrast of at least 3 to 1 against both white and near-black.
_TEXT = "#768390"
_SERIES = {
    "peer": ("Go peer", "#c9690c"),
    "ours": ("identity-webhook", "#2f81f7"),
    "floor": ("aiohttp, constant reply", _TEXT),
}
_WIDTH, _BARS_START, _LONGEST_BAR, _ROW = 680, 180, 400, 24


def draw(results):
    costs = {figure["name"]: figure["value"] for figure in results["scenarios"]["cpu"]["figures"]}
    rows = [[_text(0, "Server CPU per request. Shorter is better; each pod has its own scale.")]]
    for size, shape in SHAPES.items():
        group = {series: costs[f"{size}, {series}"] for series in _SERIES if f"{size}, {series}" in costs}
        title = f"{size} pod, {shape.containers} container{'s' * (shape.containers > 1)}"
        rows += [[], [_text(0, title, 'font-weight="bold"')]]
        rows += [_bar(series, cost, max(group.values())) for series, cost in group.items()]
    return _document(rows)


def _bar(series, cost, longest):
    (label, colour), length = _SERIES[series], round(cost / longest * _LONGEST_BAR)
    return [
        _text(_BARS_START - 10, label, 'text-anchor="end"'),
        f'<rect x="{_BARS_START}" y="-14" width="{length}" height="18" rx="2" fill="{colour}"/>',
        _text(_BARS_START + length + 8, f"{number(cost)} µs"),
    ]


def _text(x, words, attributes=""):
    return f'<text x="{x}" {attributes}>{words}</text>'


def _document(rows):
    lines, y = [], 0
    for row in rows:
        y += _ROW if row else _ROW // 2
        lines += [f'<g transform="translate(8 {y})">{"".join(row)}</g>'] if row else []
    size = f'width="{_WIDTH}" height="{y + 16}" viewBox="0 0 {_WIDTH} {y + 16}"'
    style = f'font-family="sans-serif" font-size="14" fill="{_TEXT}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    return "\n".join([start, "<title>Server CPU per request</title>", *lines, "</svg>\n"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    Path(sys.argv[2]).write_text(draw(json.loads(Path(sys.argv[1]).read_text())), encoding="utf-8")
