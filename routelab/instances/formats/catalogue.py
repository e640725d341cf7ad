"""The table of readers."""

from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

from routelab.instances.formats import arrays, solomon, stops, text_sets, tsplib
from routelab.instances.formats.contents import NamedArrays, Request
from routelab.instances.opening import MAX_SET_BYTES, MAX_TEXT_BYTES, first_lines, suffix_of


class Format(NamedTuple):
    title: str
    suffixes: tuple[str, ...]
    read: Callable[[IO[bytes], Request], list[NamedArrays]]
    max_bytes: int = MAX_TEXT_BYTES
    looks_like: Callable[[list[str]], bool] | None = None  # from its first lines
    has_solution_files: bool = False  # a .sol or a .tour may come with it


_TSPLIB_SUFFIXES = (".tsp", ".vrp", ".cvrp", ".vrptw", ".vrpb", ".ovrp")
FORMATS = (
    Format("a TSPLIB file", _TSPLIB_SUFFIXES, tsplib.read_tsplib, MAX_TEXT_BYTES, tsplib.looks_like, True),
    Format("an instance of Solomon's", (), solomon.read_solomon, MAX_TEXT_BYTES, solomon.looks_like, True),
    Format("a set of Joshi's or LEHD's", (), text_sets.read_text_set, MAX_SET_BYTES, text_sets.looks_like),
    Format("a table of stops", (".csv", ".tsv"), stops.read_stops, MAX_TEXT_BYTES, stops.looks_like),
    Format("a set of AM's or MVMoE's", (".pkl",), arrays.read_pickle, MAX_SET_BYTES),
    Format("a set of rl4co's", (".npz",), arrays.read_npz, MAX_SET_BYTES),
    Format("a set of POMO's", (".pt",), arrays.read_torch, MAX_SET_BYTES),
)
# Files with these hold all sorts of things, so in a folder only their content makes them data.
GENERAL_SUFFIXES = (".txt", ".csv", ".tsv")
SUFFIXES = (*(suffix for kind in FORMATS for suffix in kind.suffixes), ".txt")
# What to do with a file that is not read.
_NEXT_STEPS = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".numbers"), "it is a workbook; save its sheet as CSV"),
    **dict.fromkeys(
        (".7z", ".rar"), "routelab opens .zip and .tar archives only; unpack it, and give the folder"
    ),
    **dict.fromkeys((".sol", ".tour"), "it is a solution; give its instance, and this file as --reference"),
    **dict.fromkeys((".ckpt", ".pth"), "it is a checkpoint; give the checkpoint first and the data after it"),
    **dict.fromkeys((".atsp", ".hcp", ".sop"), "it is a TSPLIB problem without points, which policies need"),
    ".par": "it holds LKH's parameters; give the PROBLEM_FILE that it names",
}


def format_of(path: Path, *, in_folder: bool = False) -> Format | None:
    suffix = suffix_of(path)
    named = next((kind for kind in FORMATS if suffix in kind.suffixes), None)
    if suffix not in GENERAL_SUFFIXES and (named or in_folder):
        return named
    lines = first_lines(path)
    found = next((kind for kind in FORMATS if kind.looks_like and kind.looks_like(lines)), None)
    return found or (None if in_folder else named)


def why_unread(path: Path) -> str:
    if path.is_file() and path.stat().st_size == 0:
        return "the file is empty"
    if suffix_of(path) in _NEXT_STEPS:
        return _NEXT_STEPS[suffix_of(path)]
    named = ", ".join(suffix for suffix in SUFFIXES if suffix != ".txt")
    return (
        f"instances are read from these files only: {named}, and text in the layout of TSPLIB, Solomon, Joshi"
        " or LEHD. For points of your own, save a .csv with the columns x and y"
    )
