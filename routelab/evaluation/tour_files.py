"""Saving scored tours, as CVRPLIB .sol files and as pictures."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from matplotlib.figure import Figure

from routelab.files import replacing
from routelab.instances.datasets import Dataset
from routelab.instances.drawing import Scene, draw_tour
from routelab.instances.formats.contents import StopNames
from routelab.instances.solutions import routes_of, write_solution
from routelab.instances.spreadsheets import as_text
from routelab.instances.types import Instances


def save_solutions(dataset: Dataset, scores: pa.Table, folder: Path) -> None:
    """A .sol for each instance, and for a table of stops also its routes by name."""
    parts = (part for part in dataset.parts for _ in part.names)
    for row, part in zip(_rows(scores), parts, strict=True):
        write_solution(folder / f"{row['instance']}.sol", part.instances.depots, row["tour"], row["cost"])
        if part.stop_names:
            _write_routes(
                folder / f"{row['instance']}.routes.csv", part.instances, part.stop_names, row["tour"]
            )


def _write_routes(path: Path, instance: Instances, stops: StopNames, tour: list[int]) -> None:
    """A row for each visit. A route starts at the table's first row, and unless it is open ends there."""
    start, end = tour.index(0), [] if instance.fields.get("open", [False])[0] else [0]
    # The byte order mark tells Excel that this is UTF-8.
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=stops.separator)
        writer.writerow(["vehicle", "stop", "name"])
        for vehicle, route in enumerate(routes_of([*tour[start:], *tour[:start]]), 1):
            for place, node in enumerate([0, *route, *end]):
                writer.writerow([vehicle, place, as_text(stops.names[node])])


def save_pictures(dataset: Dataset, scores: pa.Table, folder: Path, maximises: str | None = None) -> None:
    """One PNG for each row of `scores`, which may stop short of the dataset's end."""
    scenes = (Scene.of(part.instances, row) for part in dataset.parts for row in range(len(part.names)))
    for row, scene in zip(_rows(scores), scenes, strict=False):
        figure = Figure(figsize=(6, 6), layout="constrained")
        axes = figure.subplots()
        draw_tour(axes, scene, row["tour"])
        worth = f"{maximises} {0 - row['cost']:.8g}" if maximises else f"cost {row['cost']:.8g}"
        gap = "" if row["gap"] is None else f", gap {row['gap']:.2f}%"
        axes.set_title(f"{row['instance']}: {worth}{gap}", parse_math=False)
        with replacing(folder / f"{row['instance']}.png") as draft:
            figure.savefig(draft, dpi=150)


def _rows(scores: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in scores.to_batches(max_chunksize=256):
        yield from batch.to_pylist()
