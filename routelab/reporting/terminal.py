"""The report as a launch prints it."""

from rich import box
from rich.table import Column, Table
from rich.text import Text

from routelab.reporting.console import plain_console
from routelab.reporting.findings import MAX_SENTENCES
from routelab.reporting.formats import SCREEN_WIDTH, one_line
from routelab.reporting.presentation import GAP
from routelab.reporting.report import Report
from routelab.reporting.summary import Answer
from routelab.reporting.text_table import TextTable


def print_report(report: Report) -> None:
    console = plain_console()

    def say(text: str, style: str = "") -> None:
        console.print(one_line(text), style=style, soft_wrap=True)

    def show(title: str, table: TextTable) -> None:
        console.print()
        say(title, "bold")
        for position, band in enumerate(table.bands(min(console.width, SCREEN_WIDTH))):
            console.line(position > 0)
            console.print(_table(band, console.width))
        for note in table.notes:
            say(note, "dim")

    summary = report.summary
    if search := summary.search:
        show("Search", search.with_columns([*range(len(search.columns) - 1)]))
        for row in search.rows:
            if row[-1]:
                say(f"Best for {row[0]}: {row[-1]}")
    for answer in summary.answers[:1]:
        show(f"{summary.study} on {answer.table.title}", answer.table)
        console.print()
        say(answer.headline, "bold")
        for sentence in answer.findings:
            say(f"- {sentence}")
    if len(summary.answers) > 1 and summary.all_tests:
        show(summary.all_tests.title, summary.all_tests)
        for note in _further_notes(summary.answers)[:MAX_SENTENCES]:
            say(note, "dim")
        console.print()
    for sentence in summary.caveats:
        say(f"Note: {sentence}")
    if summary.partial:
        say(summary.partial, "bold yellow")
    if report.unattached:
        say(f"The report was not attached to the study: {report.unattached}", "yellow")
    console.print()
    policies = summary.policies.rows if summary.policies else []
    if policies:
        say("Each arm's best policy, by validation:")
    for arm, seed, _, path in policies[:MAX_SENTENCES]:
        say(f"  {arm} (seed {seed}): {path}")
    if len(policies) > MAX_SENTENCES:
        say("  The report has the other arms'.")
    say(f"Report: {report.path / 'index.html'}")
    if any(name.startswith("best/") for name in summary.files):
        say(f"Best settings, for train or extends: {report.path / 'best'}")
    if summary.all_tests:
        say(f"The table for a paper: {report.path / 'latex' / 'results.tex'}")
    say(f"Tables (Parquet, CSV, Markdown, LaTeX) and figures: {report.path}")


def _further_notes(answers: list[Answer]) -> list[str]:
    """What the other tests lack beyond the first. A table's first note states its method."""
    first, *others = (answer.table for answer in answers)
    return [
        f"{table.title}: {note}" for table in others for note in table.notes[1:] if note not in first.notes
    ]


def _table(table: TextTable, width: int) -> Table:
    """In a narrow terminal the lesser columns give way, and then names wrap. Numbers are never cut."""
    lesser = ["Train (s)", "p", *(table.columns[3:4] if GAP.title in table.columns else [])]  # the cost
    for title in [] if table.name_columns else lesser:
        if sum(table.widths()) > width:
            table = table.with_columns([n for n, other in enumerate(table.columns) if other != title])
    headers = [
        Column(
            one_line(title),
            justify="left" if side == "l" else "right",
            no_wrap=position >= max(1, table.name_columns),
            overflow="fold",
        )
        for position, (title, side) in enumerate(zip(table.columns, table.align, strict=True))
    ]
    shown = Table(*headers, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for row, cells in enumerate(table.rows):
        shown.add_row(
            *(Text(one_line(cell), "bold" * table.is_best(row, column)) for column, cell in enumerate(cells))
        )
    return shown
