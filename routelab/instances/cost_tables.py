"""Reference costs in text: `name : cost` lines, a table with a `cost` column, or one cost a line."""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

from routelab.instances.opening import MAX_TEXT_BYTES, read_text, reading, suffix_of
from routelab.instances.spreadsheets import find_header, read_numbers

# Headers of the column that identifies instances, the preferred ones first.
NAME_HEADERS = ("instance", "name")
ID_HEADERS = (*NAME_HEADERS, "instance_id", "instance_name", "id")
# What pandas calls its index. After a sort and a reset it only counts rows, so it yields to any other id.
INDEX_HEADER = re.compile(r"|index|idx|unnamed:_\d+")
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
WORDED_COMMENT = re.compile(r"#+(\s.*[^\W\d]|\S*[a-z])")
_OTHER_TABLES = (".xlsx", ".xls", ".ods", ".parquet", ".npy", ".npz", ".pt")

# A line's number, and its cells.
Row = tuple[int, list[str]]


@dataclass(frozen=True)
class CostTable:
    costs: dict[str, float]  # by instance
    in_row_order: list[float]
    id_header: str | None  # None where there is no header, or where the rows' order identifies them


def read_costs(path: Path) -> CostTable:
    with reading(path, MAX_TEXT_BYTES) as file:
        if suffix_of(path) in _OTHER_TABLES:
            raise ValueError("costs are read from text; save them as CSV with the columns instance and cost")
        lines = read_text(file).splitlines()
        if found := find_header(
            "\n".join(lines), lambda cells: "cost" in cells and bool({*cells} & {*ID_HEADERS})
        ):
            lines[: found[0].line - 1] = [""] * (found[0].line - 1)  # titles
        rows = _rows(lines)
        if not rows:
            raise ValueError("it holds no costs")
        first_line, first = rows[0]
        header = [re.sub(r"[\s-]+", "_", cell.lower()) for cell in first]
        for line, cells in rows:
            if len(cells) != len(header):
                raise ValueError(f"line {line} has {len(cells)} fields, and the first line {len(header)}")
        if header.count("cost") == 1:
            rows, cost_at = rows[1:], header.index("cost")
            id_at = _id_column(header, rows, first_line)
            id_header = None if id_at is None else header[id_at]
        elif len(header) <= 2 and "cost" not in header:
            cost_at, id_at, id_header = len(header) - 1, 0 if len(header) == 2 else None, None
            first_line = 0
        else:
            raise ValueError(
                f"line {first_line}: a table needs a header that names `instance` and one `cost`"
            )
        if id_at is None:
            _refuse_holes(lines, rows, first_line)
        costs: dict[str, float] = {}
        in_row_order = _costs([(line, "the cost", cells[cost_at]) for line, cells in rows])
        for place, ((line, cells), cost) in enumerate(zip(rows, in_row_order, strict=True)):
            name = str(place) if id_at is None else _name(cells[id_at])
            if costs.setdefault(name, cost) != cost:
                raise ValueError(f"line {line}: {name or 'a blank id'} has two different costs")
        return CostTable(costs, in_row_order, id_header)


def _rows(lines: list[str]) -> list[Row]:
    """Every line that is neither blank nor a comment."""
    kept = {}
    for number, line in enumerate(lines, 1):
        # TSPLIB's list of optima has remarks in brackets.
        line = re.sub(r"\([^()]*\)\s*$", "", line)
        content = line.strip(" \t,;")
        if content[:1] not in ("", "#") or SPREADSHEET_ERROR.match(content):
            kept[number] = line
    first = next(iter(kept.values()), "")
    # A tab before a header is the unnamed index of pandas. Elsewhere it is indentation.
    indexed = first.startswith("\t") and "cost" in first.lower().split("\t")
    delimiter = "\t" if indexed else next((mark for mark in ";,:\t" if mark in first.strip()), " ")
    rows = []
    for number, line in kept.items():
        try:
            text = line.rstrip() if indexed else line.strip()
            cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise ValueError(f"line {number}: {error}") from None
        rows.append((number, [cell.strip() for cell in cells]))
    return rows


def _id_column(header: list[str], rows: list[Row], header_line: int) -> int | None:
    """The column that identifies the instances, or None where the rows' order does."""
    if named := next((name for name in ID_HEADERS if name in header), None):
        return header.index(named)
    columns = {
        at: [_name(cells[at]) for _, cells in rows] for at, name in enumerate(header) if name != "cost"
    }
    # A spreadsheet's empty column has no header either.
    index = next((at for at, ids in columns.items() if INDEX_HEADER.fullmatch(header[at]) and any(ids)), None)
    assumed = [str(place) for place in range(len(rows))] if index is None else columns[index]
    for at, cells in columns.items():
        if cells != assumed and _may_be_ids(cells):
            raise ValueError(
                f"line {header_line}: the column {header[at]!r} may say which instance a cost belongs to;"
                " call it `instance` if it does, and else remove it"
            )
    return index


def _may_be_ids(cells: list[str]) -> bool:
    """Whole numbers or single words that tell the rows apart, unlike seconds, tours or a solver's name."""
    whole_or_word = re.compile(r"\d+|\S*[^\W\deE]\S*")
    return len(set(cells)) == len(cells) > 1 and all(map(whole_or_word.fullmatch, cells))


def _refuse_holes(lines: list[str], rows: list[Row], header_line: int) -> None:
    """Where only their order identifies the costs, a line without one would shift all later ones."""
    filled = {line for line, _ in rows}
    for number in range(header_line + 1, max(filled, default=0)):
        text = lines[number - 1].strip()
        if number not in filled and not WORDED_COMMENT.match(text):
            raise ValueError(
                f"line {number}: {repr(text[:60]) if text else 'a blank'} stands where a cost should;"
                " without an `instance` column, every line needs one"
            )


def _name(cell: str) -> str:
    """NumPy, and pandas beside a missing value, write whole numbers as floats."""
    if re.fullmatch(r"\d+\.\d+(e\+\d+)?", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return cell


def _costs(cells: list[tuple[int, str, str]]) -> list[float]:
    """From (line, column, text). A comma is left in a cell only by a spreadsheet's locale."""
    if any("," in text for _, _, text in cells):
        cells = [(line, "", repr(n)) for (line, _, _), n in zip(cells, read_numbers(cells, ";"), strict=True)]
    return [_cost(text, line) for line, _, text in cells]


def _cost(text: str, line: int) -> float:
    try:
        if 0 < abs(float(text)) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"line {line}: the cost {text[:60]!r} is not a number other than 0, such as 1234.5")
