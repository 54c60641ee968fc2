"""The ratios as an SVG bar chart, on a logarithmic scale on which further right is better."""

from html import escape
from math import log10

from bench.speed.figures import Comparison

WIDTH, ROW_HEIGHT, TOP = 860, 24, 64
PARITY_X, PIXELS_PER_DECADE = 380, 190
TICKS = (0.5, 1, 2, 5, 10, 20, 50, 100)
AHEAD, BEHIND = "#1f6fb2", "#c8651b"


def _x(advantage: float) -> float:
    return PARITY_X + PIXELS_PER_DECADE * log10(min(max(advantage, TICKS[0]), TICKS[-1]))


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def _line(x: float, top: float, bottom: float, colour: str) -> str:
    return f'<path d="M{x:.0f} {top:.0f}V{bottom:.0f}" stroke="{colour}"/>'


def _row(top: float, each: Comparison) -> str:
    figure = each.figure
    advantage = each.ratio if figure.is_rate else 1 / each.ratio
    left, right = sorted((_x(1), _x(advantage)))
    parts = [
        _text(_x(TICKS[0]) - 12, top + 16, figure.title, "end"),
        f'<rect x="{left:.0f}" y="{top + 4}" width="{right - left:.0f}" height="16"'
        f' fill="{AHEAD if advantage >= 1 else BEHIND}"/>',
        _text(right + 8, top + 16, f"{advantage:.1f}"),
    ]
    return "".join(parts)


def svg(comparisons: list[Comparison]) -> str:
    comparisons = [each for each in comparisons if each.figure.is_compared]
    bottom = TOP + ROW_HEIGHT * len(comparisons)
    title = "Highwater's advantage over Kafka, as a factor"
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 12}"'
        ' font-family="sans-serif" font-size="13" fill="#111">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        _text(WIDTH / 2, 24, title, "middle"),
        *(
            _line(_x(tick), TOP - 4, bottom, "#666" if tick == 1 else "#ddd")
            + _text(_x(tick), TOP - 10, f"{tick:g}", "middle")
            for tick in TICKS
        ),
        *(_row(TOP + ROW_HEIGHT * number, each) for number, each in enumerate(comparisons)),
        "</svg>\n",
    ]
    return "\n".join(lines)
