"""Tables as Markdown, LaTeX and CSV. Names that users chose stay text in each."""

import re
from collections.abc import Sequence

import pandas as pd

from routelab.reporting.display import TextTable

_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be its arguments
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
    }
)


def one_line(text: str) -> str:
    """Without line breaks and control characters, which end a table's row or steer a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def to_markdown(tables: Sequence[TextTable]) -> str:
    def text(cell: str) -> str:
        return (
            re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", one_line(cell)).replace("&", "&amp;").replace("<", "&lt;")
        )

    blocks = []
    for table in tables:
        lines = [
            list(map(text, table.columns)),
            [":--" if side == "l" else "--:" for side in table.align],
            *(
                [f"**{text(cell)}**" if position == table.best else text(cell) for cell in row]
                for position, row in enumerate(table.rows)
            ),
        ]
        grid = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        blocks += [f"### {text(table.title)}", grid, *map(text, table.notes)]
    return "\n\n".join(blocks) + "\n"


def to_latex(tables: Sequence[TextTable]) -> str:
    def text(cell: str) -> str:
        return re.sub("-(?=-)", "-{}", one_line(cell).translate(_LATEX))

    def line(cells: list[str], align: str, bold: bool) -> str:
        # In a column of numbers a hyphen is a minus sign.
        cells = [
            text(cell).replace("-", "$-$") if side == "r" else text(cell)
            for cell, side in zip(cells, align, strict=True)
        ]
        return "    " + " & ".join(rf"\textbf{{{cell}}}" if bold else cell for cell in cells) + r" \\"

    lines = [r"% Needs \usepackage{booktabs,graphicx}. Names in non-Latin scripts need XeLaTeX or LuaLaTeX."]
    for table in tables:
        caption = " ".join(note.rstrip(".") + "." for note in [table.title, *table.notes])
        lines += [
            r"\begin{table}[tb]",
            r"  \centering\small\setlength{\tabcolsep}{4pt}",
            rf"  \caption{{{text(caption)}}}\smallskip",
            r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"  \begin{{tabular}}{{{table.align}}}",
            r"    \toprule",
            line(table.columns, table.align, False),
            r"    \midrule",
            *(line(row, table.align, position == table.best) for position, row in enumerate(table.rows)),
            r"    \bottomrule",
            r"  \end{tabular}}",
            r"\end{table}",
            "",
        ]
    return "\n".join(lines)


def to_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Numbers stay numbers."""

    def text(cell: object) -> object:
        return re.sub(r"^(?=\s*[=+@-])", "'", one_line(cell)) if isinstance(cell, str) else cell

    return str(frame.map(text).rename(columns=text).to_csv(index=False, lineterminator="\n"))
