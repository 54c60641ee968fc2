"""The figures as Markdown."""

from statistics import median

from bench import markdown
from bench.speed.figures import FIGURES, Comparison, Runs


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def spread(values: list[float]) -> str:
    middle = number(median(values))
    return f"{middle} ({number(min(values))} to {number(max(values))})" if values[1:] else middle


def side_by_side(comparisons: list[Comparison]) -> str:
    def row(each: Comparison) -> list[str]:
        figure = each.figure
        verdict = "met" if each.is_met else "**missed**"
        target = f"{'≥' if figure.is_rate else '≤'} {figure.target}: {verdict}"
        return [
            f"{figure.title}, {figure.unit}",
            spread(each.highwater),
            spread(each.kafka),
            f"{each.ratio:.2f}",
            target if figure.target else "",
            f"{each.ceiling:.2f}" if each.ceiling else "",
        ]

    header = ["", "Highwater", "Kafka", "Ratio", "Target", "Client's ceiling"]
    return markdown.table([header, *map(row, comparisons)])


def alone(system: str, runs: Runs) -> str:
    measured = (figure for figure in FIGURES if figure.name in runs)
    rows = [[f"{each.title}, {each.unit}", spread(runs[each.name])] for each in measured]
    return markdown.table([["", system], *rows])
