"""Rows as Markdown."""

from collections.abc import Iterable, Sequence

from benchmarks.figures import Figure, Row


def markdown(rows: Iterable[Row]) -> str:
    """One table for each set of columns, in the order in which they first appear."""
    groups: dict[tuple[str, ...], list[dict[str, str]]] = {}
    for cells in map(_cells, rows):
        groups.setdefault(tuple(cells), []).append(cells)
    return "\n\n".join(_table(columns, group) for columns, group in groups.items())


def _table(columns: Sequence[str], rows: Iterable[dict[str, str]]) -> str:
    head = [_line(columns), "|" + "---|" * len(columns)]
    return "\n".join([*head, *(_line(row.values()) for row in rows)])


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cells(row: Row) -> dict[str, str]:
    cells = {"What": row.what} | {name: _figure(figure) for name, figure in row.figures.items()}
    cells["Samples"] = str(len(row.subject.samples))
    kind, bound = (row.target.kind, row.target.bound) if row.target else (None, 0)
    if row.ratio is not None:
        amount = "as many" if row.subject.unit == "requests" else "the time"
        cells["Ratio"] = f"{row.ratio:.2f}x {'as fast' if kind == 'faster' else amount}"
    if kind:
        wanted = {"faster": f"{bound:g}x as fast", "within": f"at most {bound:g}x"}
        goal = wanted.get(kind, f"{kind} {bound:g} {row.subject.unit}")
        cells["Target"] = f"{goal}: {'met' if row.is_met else '**missed**'}"
    return cells


def _figure(figure: Figure) -> str:
    """The median, then the least and the greatest sample."""
    scale, unit, digits = 1, figure.unit, 0
    if unit == "s":
        scale, unit, digits = (1000, "ms", 0) if figure.median < 1 else (1, "s", 2)
    elif unit == "MB":
        digits = 1
    median, least, most = (
        f"{value * scale:.{digits}f}" for value in (figure.median, min(figure.samples), max(figure.samples))
    )
    return f"{median} {unit}" + (f" ({least} to {most})" if len(figure.samples) > 1 else "")
