"""A study's progress: a live table on a terminal, plain lines in a log."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from routelab.study.folder import StudyFolder
from routelab.study.records import TrialRecord
from routelab.study.status import ArmStatus, Monitor, RunStatus, StudyStatus

REFRESH_SECONDS = 1.0
LOG_SECONDS = 30.0
_STATES = ("finished", "running", "unscored", "interrupted", "failed", "test failed", "waiting")


def plain_table(*columns: Column) -> Table:
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    if seconds < 6_000:
        return f"{seconds / 60:.1f} min"
    return f"{seconds / 3_600:.1f} h" if seconds < 172_800 else f"{seconds / 86_400:.1f} days"


def counts(status: ArmStatus | StudyStatus) -> str:
    searches = [arm.trials for arm in (status.arms if isinstance(status, StudyStatus) else [status])]
    wanted, left = sum(trials.wanted for trials in searches), sum(trials.left for trials in searches)
    runs = ", ".join(f"{status.count(state):,} {state}" for state in _STATES if status.count(state))
    begun = sum(trials.count("RUNNING") for trials in searches)
    under_way = f", {begun:,} more begun" if begun else ""
    return f"{wanted - left:,} of {wanted:,} trials{under_way}; {runs}" if wanted else runs


def headline(status: StudyStatus) -> str:
    line, left = f"{status.name}: {counts(status)}", status.seconds_left
    if status.most_seeds and (still_open := status.open_arms):
        seeds = max(len(arm.runs) for arm in still_open)
        line += (
            f"; {len(still_open)} of {len(status.arms) - 1} comparisons open,"
            f" in the round up to {seeds} of at most {status.most_seeds} seeds"
        )
    if status.count("running") and all(run.validation_cost is None for run in status.runs):
        return f"{line}; starting (a first launch may compile for a minute)"
    return line + (f"; about {duration(left)} left{' of it' * bool(status.most_seeds)}" if left else "")


def status_table(status: StudyStatus, *, bars: bool, rows: int | None = None) -> RenderableType:
    """With more arms than `rows`, those at work are shown."""
    table = plain_table(
        Column("Arm", overflow="fold"),
        Column("Progress", no_wrap=True),
        Column("Validation", justify="right", no_wrap=True),
        Column("Runs"),
    )
    arms = status.arms
    still_open = {arm.name for arm in status.open_arms} if status.most_seeds else set()
    if rows is not None and len(arms) > rows:
        arms = sorted(arms, key=lambda arm: (not arm.count("running"), arm.progress == 1))[:rows]
    for arm in arms:
        progress = Table.grid(padding=(0, 1))
        progress.add_row(*([ProgressBar(1, arm.progress, width=10)] if bars else []), f"{arm.progress:4.0%}")
        cost = "" if arm.validation_cost is None else cost_text(arm.validation_cost, status.maximises)
        runs = counts(arm) + ("; open" if arm.name in still_open else "")
        table.add_row(
            Text(arm.name),
            progress,
            cost,
            Text(runs, "red" if any(run.failed for run in arm.runs) else ""),
        )
    return Group(table, Text(headline(status), "bold"))


def cost_text(cost: float, maximises: str | None) -> str:
    return f"{maximises} {-cost:.4f}" if maximises else f"{cost:.4f}"


def run_line(arm: str, run: RunStatus, maximises: str | None = None) -> str:
    state = f"{run.progress:.0%}" if run.state == "running" else run.state
    cost = "" if run.validation_cost is None else f", validation {cost_text(run.validation_cost, maximises)}"
    return f"{arm} seed {run.seed}: " + (f"{run.state}: {run.reason}" if run.failed else state + cost)


def trial_line(arm: str, trial: TrialRecord, maximises: str | None = None) -> str:
    if trial.repeats is not None:
        return f"{arm} trial {trial.number}: has the settings of trial {trial.repeats}, and so its result"
    outcome = {
        "COMPLETE": "finished",
        "PRUNED": f"pruned at {trial.progress:.0%}",
        "FAIL": f"failed: {trial.reason}",
    }
    cost = "" if trial.value is None else f", validation {cost_text(trial.value, maximises)}"
    return f"{arm} trial {trial.number}: {outcome[trial.state]}{cost}"


class ReferenceProgress:
    """Says now and then how many reference solutions are done."""

    def __init__(self, console: Console) -> None:
        self._console, self._said_at = console, dict[str, float]()

    def __call__(self, test: str, solved: int, total: int) -> None:
        pause = LOG_SECONDS / 6 if self._console.is_interactive else LOG_SECONDS
        if solved == total or time.monotonic() - self._said_at.get(test, -math.inf) >= pause:
            self._said_at[test] = time.monotonic()
            line = f"Solving references for {test}, once per machine: {solved:,} of {total:,}"
            self._console.print(line, soft_wrap=True)


@contextmanager
def watching(folder: StudyFolder, console: Console) -> Iterator[None]:
    """Show the folder's progress from a thread of its own, so that a slow terminal holds up nothing."""
    monitor = Monitor(folder)
    if console.is_interactive:

        def table() -> RenderableType:
            return status_table(monitor.read(), bars=True, rows=max(1, console.height - 5))

        with Live(console=console, get_renderable=table, refresh_per_second=1 / REFRESH_SECONDS):
            yield
        return
    leaving = threading.Event()
    thread = threading.Thread(target=_log, args=(monitor, monitor.read(), leaving), daemon=True)
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join()


def _log(monitor: Monitor, status: StudyStatus, leaving: threading.Event) -> None:
    """A line for each run that ends, and at intervals one for each that is running."""
    logged_at, last = time.monotonic(), False
    while not last:
        last = leaving.wait(REFRESH_SECONDS)
        ended = {(arm.name, run) for arm in status.arms for run in arm.runs if run.ended}
        told = {(arm.name, trial.number, trial.state) for arm in status.arms for trial in arm.trials.begun}
        status, due = monitor.read(), time.monotonic() - logged_at >= LOG_SECONDS
        for arm in status.arms:
            for trial in arm.trials.begun:
                if trial.state != "RUNNING" and (arm.name, trial.number, trial.state) not in told:
                    print(trial_line(arm.name, trial, status.maximises), flush=True)
            for run in arm.runs:
                if (run.ended and (arm.name, run) not in ended) or (due and run.state == "running"):
                    print(run_line(arm.name, run, status.maximises), flush=True)
        if due or last:
            logged_at = time.monotonic()
            print(headline(status), flush=True)
