"""Markdown for the benchmarks' reports."""


def table(rows: list[list[str]]) -> str:
    """The first row is the header."""
    header, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])
