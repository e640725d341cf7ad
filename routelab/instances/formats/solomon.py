"""Solomon's own layout, which Gehring and Homberger's instances share."""

import re
from typing import IO

import numpy as np

from routelab.instances.formats.contents import NamedArrays, Request, cut_notice
from routelab.instances.formats.tsplib import numbered_rows
from routelab.instances.opening import read_text
from routelab.instances.validation import check_size

_HEADER = re.compile(r"\s*CUST\s*NO\b.*XCOORD", re.IGNORECASE)
_COLUMNS = ("x", "y", "demand", "opening", "closing", "service")


def looks_like(lines: list[str]) -> bool:
    return any(map(_HEADER.match, lines))


def read_solomon(file: IO[bytes], request: Request) -> list[NamedArrays]:
    """vrplib's reader is not used: it takes a number with decimals for -1, and ignores the nodes' numbers."""
    text = read_text(file)
    lines = [line.strip() for line in text.splitlines() if line.strip(" \t\xa0\x1a")]
    start = next((at for at, line in enumerate(lines) if _HEADER.match(line)), 0)
    fleet = re.search(r"(?i)NUMBER\s+CAPACITY\s+(\d+)\s+(\d+\.?\d*)\s", "\n".join([*lines[:start], ""]))
    if not fleet:
        raise ValueError("above the customers, Solomon's layout needs NUMBER CAPACITY and a line of both")
    rows = lines[start + 1 :]
    check_size(1, len(rows))
    first = int(not any(row.split()[0] == "0" for row in rows))  # some copies count the depot as 1
    table = numbered_rows(rows, "CUSTOMER", first, _COLUMNS)[None]
    fields = {name: table[..., at] for at, name in enumerate(_COLUMNS) if at > 1}
    fields |= {"vehicles": np.array([float(fleet[1])]), "capacity": np.array([float(fleet[2])])}
    labels = np.arange(len(rows)) + first
    return [NamedArrays(table[..., :2], fields, "truncated", (), cut_notice(text), name="", labels=labels)]
