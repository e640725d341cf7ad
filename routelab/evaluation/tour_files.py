"""Saving scored tours, as CVRPLIB .sol files and as pictures."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from matplotlib.figure import Figure

from routelab.files import replacing
from routelab.instances.datasets import Dataset
from routelab.instances.drawing import draw_tour
from routelab.instances.solutions import write_solution


def save_solutions(dataset: Dataset, scores: pa.Table, folder: Path) -> None:
    for row in _rows(scores):
        write_solution(folder / f"{row['instance']}.sol", dataset.problem, row["tour"], row["cost"])


def save_pictures(dataset: Dataset, scores: pa.Table, folder: Path) -> None:
    """One PNG for each row of `scores`, which may stop short of the dataset's end."""
    coordinates = (points for part in dataset.parts for points in part.instances.coordinates)
    for row, points in zip(_rows(scores), coordinates, strict=False):
        figure = Figure(figsize=(6, 6), layout="constrained")
        axes = figure.subplots()
        draw_tour(axes, points, row["tour"])
        gap = "" if row["gap"] is None else f", gap {row['gap']:.2f}%"
        axes.set_title(f"{row['instance']}: cost {row['cost']:.8g}{gap}", parse_math=False)
        with replacing(folder / f"{row['instance']}.png") as draft:
            figure.savefig(draft, dpi=150)


def _rows(scores: pa.Table) -> Iterator[dict[str, Any]]:
    for batch in scores.to_batches(max_chunksize=256):
        yield from batch.to_pylist()
