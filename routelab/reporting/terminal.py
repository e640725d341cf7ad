"""The report as a launch prints it."""

from rich import box
from rich.table import Column, Table

from routelab.reporting.console import plain_console
from routelab.reporting.display import TextTable
from routelab.reporting.formats import one_line
from routelab.reporting.report import Report


def print_report(report: Report) -> None:
    console = plain_console()

    def say(text: str, style: str = "") -> None:
        console.print(one_line(text), style=style, soft_wrap=True)

    summary = report.summary
    if search := summary.search:
        console.print()
        say("Search", "bold")
        console.print(
            _table(
                search.model_copy(update={"columns": search.columns[:-1], "align": search.align[:-1]}),
                console.width,
            )
        )
        for note in search.notes:
            say(note, "dim")
        for row in search.rows:
            if row[-1]:
                say(f"Best for {row[0]}: {row[-1]}")
    for answer in summary.answers:
        console.print()
        say(f"{summary.study} on {answer.table.title}", "bold")
        console.print(_table(answer.table, console.width))
        for note in answer.table.notes:
            say(note, "dim")
        console.print()
        say(answer.headline, "bold")
        for sentence in answer.findings:
            say(f"- {sentence}")
    for sentence in summary.caveats:
        say(f"Note: {sentence}")
    if summary.partial:
        say(summary.partial, "bold yellow")
    if report.unattached:
        say(f"The report was not attached to the study: {report.unattached}", "yellow")
    console.print()
    say(f"Report: {report.path / 'index.html'}")
    if any(name.startswith("best/") for name in summary.files):
        say(f"Best settings, for train or extends: {report.path / 'best'}")
    say(f"Tables (Parquet, CSV, Markdown, LaTeX) and figures: {report.path}")


def _table(table: TextTable, width: int) -> Table:
    """In a narrow terminal the lesser columns give way, and then names wrap. Numbers are never cut."""
    columns = {
        title: (side, [one_line(row[position]) for row in table.rows])
        for position, (title, side) in enumerate(zip(table.columns, table.align, strict=True))
    }
    for lesser in ("Train (s)", "p", *(["Cost"] if "Gap (%)" in columns else [])):
        if sum(max(map(len, [title, *cells])) + 2 for title, (_, cells) in columns.items()) > width:
            columns.pop(lesser, None)
    headers = [
        Column(title, justify="left" if side == "l" else "right", no_wrap=title != "Arm", overflow="fold")
        for title, (side, _) in columns.items()
    ]
    shown = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for position, row in enumerate(zip(*(cells for _, cells in columns.values()), strict=True)):
        shown.add_row(*row, style="bold" if position == table.best else None)
    return shown
