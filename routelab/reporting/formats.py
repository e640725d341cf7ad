"""Tables as Markdown and CSV. Names that users chose stay text in each."""

import re
from collections.abc import Iterable

import pandas as pd

from routelab.instances.spreadsheets import as_text
from routelab.reporting.text_table import TextTable

SCREEN_WIDTH = 130  # characters of a table on a web page


def one_line(text: str) -> str:
    """Without line breaks and control characters, which end a table's row or steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def to_markdown(tables: Iterable[TextTable]) -> str:
    def text(cell: str) -> str:
        return (
            re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", one_line(cell)).replace("&", "&amp;").replace("<", "&lt;")
        )

    def grid(table: TextTable) -> str:
        lines = [
            list(map(text, table.columns)),
            [":--" if side == "l" else "--:" for side in table.align],
            *(
                [
                    f"**{text(cell)}**" if table.is_best(row, column) else text(cell)
                    for column, cell in enumerate(cells)
                ]
                for row, cells in enumerate(table.rows)
            ),
        ]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)

    blocks = []
    for table in tables:
        blocks += [f"### {text(table.title)}", *map(grid, table.bands(SCREEN_WIDTH)), *map(text, table.notes)]
    return "\n\n".join(blocks) + "\n"


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers stay numbers."""

    def text(cell: object) -> object:
        return as_text(one_line(cell)) if isinstance(cell, str) else cell

    return str(frame.map(text).rename(columns=text).to_csv(index=False, lineterminator="\n"))
