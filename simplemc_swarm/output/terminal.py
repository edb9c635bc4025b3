"""Results as tables for the terminal."""

import sys
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import Console, Group, JustifyMethod, RenderableType
from rich.table import Table
from rich.text import Text

from ..core.formatting import TextTable
from ..core.problem import Problem
from ..inference import comparison
from ..inference.result import Result
from .summary_table import Table as SummaryTable
from .tables import build_group_tables


def create_console() -> Console:
    """Return a console, which is 160 columns wide if the output is not a terminal."""
    return Console(
        width=None if sys.stdout.isatty() else 160, markup=False, highlight=False, emoji=False
    )


def render_result(problem: Problem, result: Result) -> Group:
    """Return the terminal report of `result`: tables, notes, convergence and warnings."""
    stages = ", ".join(f"{stage} {count}" for stage, count in result.evaluations.items())
    lines = [f"{result.n_evaluations} evaluations ({stages}) in {result.seconds:.3f} s"]
    lines += result.notes
    if fixed := result.spec.fixed:
        lines.append("Fixed: " + ", ".join(f"{name} = {value:g}" for name, value in fixed.items()))
    lines += result.spec.describe_bins_and_constraints()
    if resumed := result.options.get("resumed_chunks"):
        lines.append(f"Resumed an interrupted run, from {resumed} finished chunks")
    if distances := result.settings.get("distances"):
        sources = "; ".join(f"{part}: {source}" for part, source in result.spec.sources.items())
        lines.append(f"Sources: {sources}; distances: {distances}")
    details = result.build_details()
    status, style = ("Converged", "green") if result.converged else ("NOT converged", "bold red")
    other_warnings = [
        warning for warning in result.warnings if warning not in result.critical_warnings
    ]
    return Group(
        Text(result.title, style="bold"),
        *(Text(f"warning: {misfit}", style="bold red") for misfit in result.critical_warnings),
        *_render_items(result.build_tables()),
        *([_build_chi2_table(problem, result)] if details else []),
        *_render_items([*details, *lines]),
        Text(f"{status}: {result.describe_convergence()}", style=style),
        *(Text(f"warning: {warning}", style="yellow") for warning in other_warnings),
        Text(),
    )


def _render_items(items: Iterable[TextTable | str]) -> Iterator[RenderableType]:
    """Yield each string as text, and each table as its caption followed by its body."""
    for item in items:
        if isinstance(item, str):
            yield Text(item)
        else:
            yield from (Text(item.caption), _build_numeric_table(item.headers, item.rows))


def _build_chi2_table(problem: Problem, result: Result) -> Table:
    """Return a table of each term's χ², with its number of data points or its prior."""
    priors = {
        f"prior_{p.name}": "{:g} ± {:g}".format(*p.prior) for p in problem.parameters if p.prior
    }
    rows = []
    for term in problem.terms:
        data = priors.get(term.name, str(term.n_data or ""))
        rows.append((term.name, f"{result.chi2_parts[term.name]:.3f}", data))
    rows.append(("total", f"{result.chi2:.3f}", str(result.n_data or "")))
    return _build_numeric_table(("", "χ²", "data"), rows)


def render_comparison(
    groups: Sequence[comparison.ComparisonGroup], overview: Sequence[SummaryTable]
) -> Group:
    """Return the terminal report of each group's comparison, followed by the overview tables."""
    items: list[RenderableType] = []
    for group in groups:
        if len(groups) > 1 and len(group.rows) == 1:
            continue
        items.append(Text(f"Comparison: {group.title}", style="bold"))
        items += _render_items([*build_group_tables(group), *group.remarks, ""])
    return Group(*items, *_render_items(table.text for table in overview))


def _build_numeric_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    """Return a compact table with right-aligned numeric columns."""
    table = Table(box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1), pad_edge=False)
    for index, header in enumerate(headers):
        justify: JustifyMethod = "right" if index and header else "left"
        table.add_column(Text(header), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


def build_text_table(table: TextTable) -> Table:
    """Return a left-aligned table for prose, in which the first column never wraps."""
    rich_table = Table(
        *table.headers, title=table.caption, title_justify="left", box=box.SIMPLE_HEAD
    )
    rich_table.columns[0].no_wrap = True
    for row in table.rows:
        rich_table.add_row(*map(Text, row))
    return rich_table
