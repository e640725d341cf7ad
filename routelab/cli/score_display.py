"""What `routelab evaluate` prints: costs, the progress of the references, and gaps."""

import sys
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from textwrap import shorten

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from routelab.cli.progress import LOG_SECONDS, duration
from routelab.config.scoring import ScoringSettings
from routelab.instances.datasets import Dataset
from routelab.instances.solutions import TOUR_SUFFIXES

MAX_LISTED = 200


def print_costs(
    test: ScoringSettings, dataset: Dataset, scores: pa.Table, seconds: float, maximises: str | None
) -> None:
    refused = f", {len(dataset.refused)} files refused" if dataset.refused else ""
    print(f"{test.data}: {len(dataset):,} scored with {test.label} in {seconds:.1f} s{refused}")
    print(f"  mean {maximises or 'cost':<10} {_mean(_as_shown(scores, maximises)['cost'])}")
    if names := scores.filter(pc.field("excess_routes") > 0)["instance"].to_pylist():
        listed = shorten(", ".join(names), 80, placeholder=" ...")
        print(f"  more routes than vehicles on {len(names):,}: {listed}")
    sys.stdout.flush()


def print_gaps(dataset: Dataset, scores: pa.Table, maximises: str | None) -> None:
    frame, measure = _as_shown(scores, maximises), maximises or "cost"
    known = frame.dropna(subset="reference")
    if len(known):
        kinds = Counter(_source_kind(source) for source in known["reference_source"])
        sources = "; ".join(f"{count:,} from {kind}" for kind, count in kinds.items())
        print(f"  mean reference  {_mean(known['reference'])} ({sources})")
        if known["gap"].isna().any():
            print(f"  no mean gap: the reference of {known['instance'][known['gap'].isna()].iloc[0]} is 0")
        else:
            some = f" (on these {len(known):,}, whose mean {measure} is {_mean(known['cost'])})"
            print(f"  mean gap        {known['gap'].mean():.3f}%{some if len(known) < len(frame) else ''}")
        if better := int((known["gap"] < -1e-4).sum()):
            print(f"  the policy beats the reference on {better:,}")
    # Benchmark files have names worth reading; the rows of an array do not.
    if 1 < len(dataset) == len(dataset.parts) <= MAX_LISTED:
        shown = frame[["instance", "cost", "reference", "gap"]].dropna(axis="columns", how="all")
        formats = {measure: "{:.8g}".format, "reference": "{:.8g}".format, "gap": "{:.3f}%".format}
        print(shown.rename(columns={"cost": measure}).to_string(index=False, formatters=formats, na_rep=""))
    sys.stdout.flush()


def follow_solving(steps: Iterable[None], total: int, data: str) -> None:
    """A bar on a terminal, and a line now and then in a log."""
    console = Console(stderr=True)
    hint = "Ctrl-C keeps the scores and the references solved so far"
    print(f"solving {total:,} references for {data} ({hint})", file=sys.stderr)
    times = [time.monotonic()]
    next_line = times[0] + LOG_SECONDS / 6
    columns = BarColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console, transient=True, disable=not console.is_interactive) as bar:
        task = bar.add_task(f"0 of {total:,}", total=total)
        for done, _ in enumerate(steps, 1):
            times.append(now := time.monotonic())
            # The later half sets the pace, because the first results also wait for the workers to start.
            pace = (now - times[done // 2]) / (done - done // 2)
            status = f"{done:,} of {total:,}, about {duration(pace * (total - done))} left"
            bar.update(task, completed=done, description=status)
            if bar.disable and now >= next_line and done < total:
                print(f"  {status}", file=sys.stderr)
                next_line = now + LOG_SECONDS


def _as_shown(scores: pa.Table, maximises: str | None) -> pd.DataFrame:
    """A cost that is minus a prize is shown as the prize."""
    frame = scores.drop_columns("tour").to_pandas()
    if maximises:
        frame[["cost", "reference"]] = 0 - frame[["cost", "reference"]]
    return frame


def _mean(costs: pd.Series) -> str:
    """Four decimals would hide a cost in small units."""
    return format(costs.mean(), ".4f" if abs(costs.mean()) >= 1 else "#.5g")


def _source_kind(source: str) -> str:
    suffix = Path(source).suffix.lower()
    if suffix in TOUR_SUFFIXES:
        return f"{suffix} files"
    return source if source.endswith(", optimal") else source.partition(", ")[0]
