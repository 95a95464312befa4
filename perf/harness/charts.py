"""Bar and line charts as SVG, on logarithmic axes, since the brokers differ by orders of magnitude."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from html import escape

WIDTH, LEFT, RIGHT, TOP, FOOT = 760, 110, 700, 60, 50
COLOURS = ("#d55e00", "#0072b2")


def figure(value: float) -> str:
    """Three digits, with k or M from ten thousand on."""
    value = float(f"{value:.3g}")
    if value < 1e4:
        return f"{value:,g}"
    return f"{value / 1e3:g}k" if value < 1e6 else f"{value / 1e6:g}M"


@dataclass(frozen=True)
class Axis:
    title: str
    ticks: Sequence[float]
    label: Callable[[float], str] = figure

    @staticmethod
    def decades(title: str, values: Iterable[float], label: Callable[[float], str] = figure) -> "Axis":
        powers = [math.log10(value) for value in values]
        low = math.floor(min(powers))
        return Axis(title, [10**power for power in range(low, max(math.ceil(max(powers)), low + 1) + 1)], label)

    def place(self, value: float, start: float, end: float) -> float:
        span = math.log(self.ticks[-1] / self.ticks[0]) or 1
        return round(start + (end - start) * math.log(value / self.ticks[0]) / span, 1)


def _text(x: float, y: float, words: str, anchor: str = "middle", extra: str = "") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" {extra}>{escape(words)}</text>'


def _document(title: str, names: Iterable[str], x_axis: Axis, bottom: int, marks: list[str]) -> str:
    size = f'width="{WIDTH}" height="{bottom + FOOT}" viewBox="0 0 {WIDTH} {bottom + FOOT}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#222">',
        '<rect width="100%" height="100%" fill="white"/>',
        _text(LEFT, 22, title, "start", 'font-size="15" font-weight="bold"'),
        _text((LEFT + RIGHT) / 2, bottom + 38, x_axis.title),
    ]
    for index, name in enumerate(names):
        parts.append(f'<rect x="{LEFT + 180 * index}" y="35" width="11" height="11" fill="{COLOURS[index]}"/>')
        parts.append(_text(LEFT + 180 * index + 16, 45, name, "start"))
    for tick in x_axis.ticks:
        x = x_axis.place(tick, LEFT, RIGHT)
        parts += [f'<path d="M{x} {TOP}V{bottom}" stroke="#ddd"/>', _text(x, bottom + 17, x_axis.label(tick))]
    return "\n".join([*parts, *marks, "</svg>\n"])


def bars(title: str, unit: str, series: Mapping[str, Mapping[str, float]]) -> str:
    """A group of bars for each key of the inner mappings."""
    groups = list(dict.fromkeys(group for values in series.values() for group in values))
    axis = Axis.decades(unit, (value for values in series.values() for value in values.values()))
    pitch, marks = 14 * len(series) + 10, []
    for row, group in enumerate(groups):
        marks.append(_text(LEFT - 8, TOP + pitch * (row + 0.5) + 4, group, "end"))
        for index, values in enumerate(series.values()):
            if group in values:
                x, y = axis.place(values[group], LEFT, RIGHT), TOP + pitch * row + 14 * index + 5
                marks.append(f'<path d="M{LEFT} {y}H{x}v13H{LEFT}z" fill="{COLOURS[index]}"/>')
                marks.append(_text(x + 4, y + 11, figure(values[group]), "start"))
    return _document(title, series, axis, TOP + pitch * len(groups), marks)


def lines(title: str, x_axis: Axis, unit: str, series: Mapping[str, Sequence[tuple[float, float]]]) -> str:
    y_axis, bottom = Axis.decades(unit, (y for points in series.values() for _, y in points)), TOP + 300
    marks = [_text(-(TOP + bottom) / 2, 50, unit, extra='transform="rotate(-90)"')]
    for tick in y_axis.ticks:
        y = y_axis.place(tick, bottom, TOP)
        marks += [f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/>', _text(LEFT - 8, y + 4, figure(tick), "end")]
    for colour, points in zip(COLOURS, series.values(), strict=False):
        places = [(x_axis.place(x, LEFT, RIGHT), y_axis.place(y, bottom, TOP)) for x, y in points]
        path = " ".join(f"{x},{y}" for x, y in places)
        marks.append(f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>')
        marks += [f'<circle cx="{x}" cy="{y}" r="2.5" fill="{colour}"/>' for x, y in places]
    return _document(title, series, x_axis, bottom, marks)
