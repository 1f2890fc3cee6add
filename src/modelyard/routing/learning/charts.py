"""A report's curves of quality against cost, as text for a terminal and as an SVG picture."""

import math
from collections.abc import Iterator
from html import escape

import numpy as np

from modelyard.routing.learning.report import CurvePoint, GainReport

_COLUMNS, _ROWS = 61, 13
_LEFT, _TOP, _WIDTH, _HEIGHT = 70, 50, 560, 340
# Each curve's name, mark, colour and dashes. Later ones are drawn on top.
_CURVES = {
    "oracle": ("oracle", "+", "#009e73", "2 4"),
    "random": ("random mixing", ".", "#777777", "7 4"),
    "learned": ("learned, cross-validated", "*", "#0072b2", "none"),
}
_CONFIG_COLOUR = "#d55e00"


class _Frame:
    """Places points between 0 and 1 on both axes."""

    def __init__(self, report: GainReport, config: CurvePoint | None) -> None:
        points = [point for curve in report.curves.values() for point in curve]
        points += filter(None, [config, *(model.point for model in report.models)])
        self.most_cost = max(1, math.ceil(max(each.cost for each in points) * 5 - 0.01) / 5)
        self.lowest = math.floor(min(each.quality for each in points) * 20) / 20
        self.span = max(0.05, math.ceil(max(each.quality for each in points) * 20) / 20 - self.lowest)

    def place(self, point: CurvePoint) -> tuple[float, float]:
        return point.cost / self.most_cost, (point.quality - self.lowest) / self.span


def _cost_label(report: GainReport) -> str:
    if report.cost_counts_calls:
        return f"Share of calls to {report.best_model}"
    return f"Cost, as a share of {report.best_model}'s"


def text_chart(report: GainReport, config: CurvePoint | None = None) -> Iterator[str]:
    frame, grid = _Frame(report, config), [[" "] * _COLUMNS for _ in range(_ROWS)]

    def put(point: CurvePoint, mark: str) -> None:
        across, up = frame.place(point)
        grid[round(up * (_ROWS - 1))][round(across * (_COLUMNS - 1))] = mark

    for key, (_, mark, *_) in _CURVES.items():
        points = sorted(report.curves[key], key=lambda point: point.cost)
        costs, qualities = [each.cost for each in points], [each.quality for each in points]
        for cost in np.linspace(costs[0], costs[-1], _COLUMNS):
            put(CurvePoint(cost, np.interp(cost, costs, qualities)), mark)
    for model in reversed(report.models):
        put(model.point, "B" if model.name == report.best_model else "o")
    if config:
        put(config, "C")
    yield f"Quality, as a share of {report.best_model}'s"
    for row in reversed(range(_ROWS)):
        label = "" if row % 3 else f"{frame.lowest + frame.span * row / (_ROWS - 1):.0%}"
        yield f"{label:>5} |{''.join(grid[row])}".rstrip()
    yield f"      +{'-' * _COLUMNS}"
    yield f"       {''.join(f'{frame.most_cost * step / 5:<12.0%}' for step in range(6))}".rstrip()
    yield f"       {_cost_label(report)}"
    legend = [f"{mark} {name}" for name, mark, *_ in reversed(_CURVES.values())]
    yield "   ".join([*legend, "B best model", "o other model", *(["C this config"] if config else [])])


def svg_chart(report: GainReport, config: CurvePoint | None = None) -> str:
    frame, bottom, right = _Frame(report, config), _TOP + _HEIGHT, _LEFT + _WIDTH

    def place(point: CurvePoint) -> tuple[float, float]:
        across, up = frame.place(point)
        return round(_LEFT + across * _WIDTH, 1), round(bottom - up * _HEIGHT, 1)

    title = f"Quality, as a share of {report.best_model}'s, on {report.prompts:,} prompts"
    shapes = [_text(_LEFT, 28, title), _text(_LEFT + _WIDTH / 2, bottom + 42, _cost_label(report), "middle")]
    for step in (number / 5 for number in range(6)):
        x, y = _LEFT + step * _WIDTH, bottom - step * _HEIGHT
        shapes += [
            f'<path d="M{x:g} {_TOP}V{bottom}M{_LEFT} {y:g}H{right}" stroke="#e5e5e5"/>',
            _text(x, bottom + 20, f"{step * frame.most_cost:.0%}", "middle"),
            _text(_LEFT - 8, y + 4, f"{frame.lowest + step * frame.span:.0%}", "end"),
        ]
    for index, (key, (name, _, colour, dashes)) in enumerate(_CURVES.items()):
        line = " ".join("{},{}".format(*place(point)) for point in report.curves[key])
        style = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        x, y = right - 200, bottom - 16 - 18 * index
        shapes += [f'<polyline points="{line}" {style}/>', f'<path d="M{x} {y}h28" {style}/>']
        shapes.append(_text(x + 36, y + 4, name))
    dots = [(model.name, model.point, "#222222") for model in report.models]
    labels: list[tuple[float, float]] = []
    for name, point, colour in dots + ([("this config", config, _CONFIG_COLOUR)] if config else []):
        x, y = place(point)
        baseline = y + 14
        while any(abs(x - across) < 110 and abs(baseline - down) < 13 for across, down in labels):
            baseline += 4
        labels.append((x, baseline))
        shapes += [f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"/>', _text(x + 7, baseline, name)]
    size = f'viewBox="0 0 {right + 150} {bottom + 60}" font-family="sans-serif" font-size="13"'
    background = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', background, *shapes, "</svg>\n"])


def _text(x: float, y: float, words: str, anchor: str = "start") -> str:
    shown = escape("".join(filter(str.isprintable, words)))
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{shown}</text>'
