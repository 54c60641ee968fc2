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
        digits = 2 if each.ratio >= 0.1 else 3
        ratio = f"{each.ratio:.{digits}f}" if figure.is_compared else ""
        return [f"{figure.title}, {figure.unit}", spread(each.highwater), spread(each.kafka), ratio]

    return markdown.table([["", "Highwater", "Kafka", "Ratio"], *map(row, comparisons)])


def alone(system: str, runs: Runs) -> str:
    measured = (figure for figure in FIGURES if figure.name in runs)
    rows = [[f"{each.title}, {each.unit}", spread(runs[each.name])] for each in measured]
    return markdown.table([["", system], *rows])
