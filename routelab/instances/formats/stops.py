"""A table with a row for each stop, the depot first."""

from collections import Counter
from typing import IO

import numpy as np
from numpy.typing import NDArray

from routelab.instances.formats.contents import NamedArrays, Request, StopNames
from routelab.instances.opening import read_text
from routelab.instances.spreadsheets import Table, find_header, read_numbers, read_table
from routelab.instances.validation import check_size

# Other headers for a column. Each of these columns is read whatever the problem, so none is ignored.
HEADERS = {
    "x": ("xcoord", "x_coord", "x_coordinate", "easting"),
    "y": ("ycoord", "y_coord", "y_coordinate", "northing"),
    "demand": ("demands", "delivery", "quantity"),
    "capacity": ("vehicle_capacity",),
    "pickup": ("backhaul",),
    "opening": ("ready_time", "earliest", "tw_start", "tw_early"),
    "closing": ("due_date", "due_time", "latest", "tw_end", "tw_late"),
    "service": ("service_time",),
}
_COLUMNS = {header: name for name, others in HEADERS.items() for header in (name, *others)}
NAME_HEADERS = ("name", "stop", "customer", "address", "label", "id", "cust_no")  # the preferred ones first
TOTALS = ("total", "totals", "sum", "grand total", "subtotal")


def _is_header(cells: list[str]) -> bool:
    return {"x", "y"} <= {_COLUMNS.get(cell) for cell in cells}


def looks_like(lines: list[str]) -> bool:
    return find_header("\n".join(lines), _is_header) is not None


def read_stops(file: IO[bytes], request: Request) -> list[NamedArrays]:
    text = read_text(file)
    if not (table := read_table(text, _is_header)):
        raise ValueError(_without_header(text))
    schema = request.fields
    header = [cell if cell in schema else _COLUMNS.get(cell, cell) for cell in table.header.cells]
    name_header = next((name for name in NAME_HEADERS if name in header), None)
    read = [name for name in header if name in HEADERS or name in schema]
    for name, uses in Counter([*read, *(name for name in header if name == name_header)]).items():
        if uses > 1:
            raise ValueError(f"line {table.header.line}: {uses} columns give the {name}; keep one")
    has_capacity = request.capacity is not None or "capacity" in read
    if "demand" in read and not has_capacity and "capacity" not in schema:
        read.remove("demand")  # a single tour of all stops has no use for it
    check_size(int("demand" in read), len(table.rows))

    stop_names = [cells[header.index(name_header)] if name_header else "" for _, cells in table.rows]
    for line, cells in table.rows:
        if total := next((cell for cell in cells if cell.lower().strip(":") in TOTALS), None):
            raise ValueError(f"line {line}: the row {total!r} is no stop; remove it")
    stop_names = [name or f"line {row.line}" for name, row in zip(stop_names, table.rows, strict=True)]
    if set(read) - {"x", "y"}:  # without them it is a TSP, in which no stop differs
        _require_depot_first(stop_names, table)
    columns = _numbers(table, header, read)
    # A blank is no constraint: no pickup, or a window that never closes. The depot's row needs only a place.
    for name, values in columns.items():
        if name == "capacity" or (name in schema and schema[name].per == "instance"):
            if len(distinct := np.unique(values[~np.isnan(values)])) != 1:
                raise ValueError(f"the column {name} must hold one value for the whole instance")
            columns[name] = distinct.reshape(())
            continue
        neutral = schema[name].neutral if name in schema else None
        if name not in ("x", "y"):
            values[np.isnan(values) & ((np.arange(len(values)) == 0) | (neutral is not None))] = neutral or 0
        for row in np.flatnonzero(np.isnan(values))[:1]:
            raise ValueError(f"line {table.rows[row].line}: {name} is blank; fill it in, or remove the row")
    if request.capacity is not None:
        columns["capacity"] = np.array(float(request.capacity))
    _require_loads(columns, "capacity" in schema, table)

    coordinates = np.column_stack([columns.pop("x"), columns.pop("y")])
    unread = [name for name in dict.fromkeys(header) if name and name not in (*read, name_header)]
    notices = [f"these columns are not used: {', '.join(unread[:10])}"] * bool(unread)
    labels = np.array([f"{name[:60]!r}" for name in stop_names])
    fields = {name: values[None] for name, values in columns.items()}
    return [
        NamedArrays(
            coordinates[None],
            fields,
            notices=notices,
            name="",
            labels=labels,
            stop_names=StopNames(stop_names, table.separator),
        )
    ]


def _require_depot_first(stop_names: list[str], table: Table) -> None:
    """Sorting a sheet moves its depot."""
    named = [row for row, name in zip(table.rows, stop_names, strict=True) if name.lower() == "depot"]
    if named and named[0] is not table.rows[0]:
        raise ValueError(
            f"line {named[0].line}: the depot must be the first row below the header; move it up"
        )


def _numbers(table: Table, header: list[str], read: list[str]) -> dict[str, NDArray[np.float64]]:
    """Each column that is read, with NaN for a blank."""
    places = [(name, header.index(name)) for name in read]
    cells = [(line, name, row[at]) for line, row in table.rows for name, at in places]
    values = np.full(len(cells), np.nan)
    values[[bool(text) for _, _, text in cells]] = read_numbers([c for c in cells if c[2]], table.separator)
    return dict(zip(read, values.reshape(-1, len(read)).T, strict=True))


def _require_loads(columns: dict[str, NDArray[np.float64]], needs_them: bool, table: Table) -> None:
    if (needs_them or "capacity" in columns) and "demand" not in columns:
        found = ", ".join(filter(None, table.header.cells[:20]))
        raise ValueError(f"line {table.header.line}: vehicles need a column named demand, and it has {found}")
    if needs_them and "capacity" not in columns:
        raise ValueError("it does not say what a vehicle holds; give --capacity Q, or `capacity:` in a test")


def _without_header(text: str) -> str:
    if find_header(text, lambda cells: bool({"lat", "latitude"} & set(cells))):
        return (
            "degrees of latitude and longitude differ in length; project them, for example to UTM, into"
            " columns named x and y"
        )
    if find_header(text, lambda cells: "cost" in cells):
        return "it seems to be a table of costs, not of stops; give it as --reference"
    return "a table of stops needs a header row with the columns x and y, and optionally name and demand"
