"""Tables as LaTeX. Names that users chose stay text, except for the `latex` of a label."""

import hashlib
import re
import unicodedata
from collections.abc import Mapping

from routelab.reporting.formats import one_line
from routelab.reporting.text_table import TextTable
from routelab.study.names import RichText, spans_of

PREAMBLE = r"% Needs \usepackage{booktabs,graphicx}. Names in non-Latin scripts need XeLaTeX or LuaLaTeX."
# In characters of \small: the text of a usual conference page, and one of its two columns.
PAGE_WIDTH, COLUMN_WIDTH = 86, 52
PAGE_LINES = 40
MOST_FLOATS = 24  # LaTeX stops with an error when 52 wait for a page

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi"
    " chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)
_SYMBOLS = {"±": "pm", "\N{MULTIPLICATION SIGN}": "times", "≤": "leq", "≥": "geq", "≈": "approx", "→": "to"}
_SYMBOLS |= {
    unicodedata.lookup(
        f"GREEK {'SMALL' if name.islower() else 'CAPITAL'} LETTER {name.replace('mbd', 'md')}"
    ): name
    for name in _GREEK.split()
}
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},  # after \\ they would be its arguments
        **{character: f"$\\{name}$" for character, name in _SYMBOLS.items()},  # pdfLaTeX lacks these
        **{chr(0x2080 + digit): f"$_{digit}$" for digit in range(10)},
        "\N{MINUS SIGN}": "$-$",
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def to_latex(study: str, tables: Mapping[str, TextTable]) -> str:
    r"""Each table's key goes into its \label, as in tab:STUDY-KEY."""
    stem = "-".join(re.findall("[a-z0-9]+", study.lower()))
    if not study.isascii() or not stem:  # such names must not all come to the same
        stem = f"{stem}-{hashlib.sha256(study.encode()).hexdigest()[:6]}".lstrip("-")
    floats = [text for key, table in tables.items() for text in _floats(table, f"tab:{stem}-{key}")]
    breaks = ["\\clearpage\n" * (count > 0 and count % MOST_FLOATS == 0) for count in range(len(floats))]
    return "\n".join([PREAMBLE, *map(str.__add__, breaks, floats)])


def _floats(table: TextTable, label: str) -> list[str]:
    """A wide table is set in bands under one another, and a long one goes on in further floats."""
    bands = table.bands(PAGE_WIDTH, _printed_length, least=3)  # long names are scaled down instead
    pages: list[list[str]] = [[]]
    for band in bands:
        empty = [""] * (len(bands[0].columns) - len(band.columns))
        header, *rows = ("    " + " & ".join([*cells, *empty]) + r" \\" for cells in _cells(band))
        for start in range(0, len(rows) or 1, PAGE_LINES):
            block = [r"    \midrule", header, r"    \midrule", *rows[start : start + PAGE_LINES]]
            if pages[-1] and len(pages[-1]) + len(block) > PAGE_LINES + 3:
                pages.append([])
            pages[-1] += block

    sentences = [_source(text).rstrip(".") + "." for text in (table.title, *table.notes)]
    captions = [rf"\caption{{{' '.join(sentences)}}}\label{{{label}}}"]
    captions += [rf"\caption{{Continued from Table~\ref{{{label}}}.}}"] * (len(pages) - 1)
    environment = "table*" if sum(bands[0].widths(_printed_length)) > COLUMN_WIDTH else "table"
    return [
        "\n".join(
            [
                rf"\begin{{{environment}}}[tbp]",
                r"  \centering",
                f"  {caption}",
                r"  \smallskip\small\setlength{\tabcolsep}{6pt}",
                r"  \resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"  \begin{{tabular}}{{{bands[0].align}}}",
                r"    \toprule",
                *page[1:],
                r"    \bottomrule",
                r"  \end{tabular}}",
                rf"\end{{{environment}}}",
                "",
            ]
        )
        for caption, page in zip(captions, pages, strict=True)
    ]


def _cells(table: TextTable) -> list[list[str]]:
    """The header, then the rows."""
    lines = [list(map(_source, table.columns))]
    for row, cells in enumerate(table.rows):
        sources = [_source(cell, numeric=side == "r") for cell, side in zip(cells, table.align, strict=True)]
        lines.append(
            [
                rf"{{\bfseries\boldmath {source}}}" if table.is_best(row, column) else source
                for column, source in enumerate(sources)
            ]
        )
    return lines


def _source(text: str, *, numeric: bool = False) -> str:
    def escaped(plain: str) -> str:
        source = one_line(unicodedata.normalize("NFC", plain)).translate(_ESCAPES)
        return re.sub("[-+]", r"$\g<0>$", source) if numeric else re.sub("-(?=-)", "-{}", source)

    # Braces keep a label's \bfseries, or its leading [, to itself.
    return "".join(
        escaped(span.text) if span.latex is None else span.latex and f"{{{span.latex}}}"
        for span in spans_of(text)
    )


def _printed_length(text: str) -> int:
    """Roughly, in characters."""
    if not isinstance(text, RichText):
        return len(text)
    return sum(
        len(span.text if span.latex is None else re.sub(r"\\[a-zA-Z]+|[\\{}$^_, ]", "", span.latex))
        for span in text.spans
    )
