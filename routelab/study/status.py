"""How far a study has come, read from its folder alone."""

import statistics
from dataclasses import dataclass, field

from routelab.study.folder import StudyFolder
from routelab.study.parsing import folder_manifest
from routelab.study.records import Manifest
from routelab.study.run_files import read_journal, read_record
from routelab.study.searches import Trials


@dataclass(frozen=True)
class RunStatus:
    seed: int
    state: str = "waiting"  # or a record's status, or for a trained policy "unscored" or "test failed"
    progress: float = 0.0  # share of the budget
    validation_cost: float | None = None  # the latest
    duration: float | None = None  # of the whole run in seconds, measured or extrapolated
    reason: str | None = None

    @property
    def failed(self) -> bool:
        return self.state in ("failed", "test failed")

    @property
    def ended(self) -> bool:
        return self.state == "finished" or self.failed


@dataclass(frozen=True)
class ArmStatus:
    name: str
    runs: list[RunStatus]
    trials: Trials = field(default_factory=lambda: Trials(0, []))

    def count(self, state: str) -> int:
        return sum(run.state == state for run in self.runs)

    @property
    def progress(self) -> float:
        """An ended trial counts as one run."""
        done = sum(1.0 if run.ended else run.progress for run in self.runs)
        return (done + self.trials.wanted - self.trials.left) / (len(self.runs) + self.trials.wanted)

    @property
    def validation_cost(self) -> float | None:
        """The mean over finished seeds, or until there is one, the cost of the furthest run or best trial."""
        measured = [run for run in self.runs if run.validation_cost is not None and run.state != "failed"]
        if not measured and (best := self.trials.best):
            return best.value
        furthest = max((run.progress for run in measured), default=0)
        return _mean([run.validation_cost for run in measured if run.progress == furthest])


@dataclass(frozen=True)
class StudyStatus:
    name: str
    arms: list[ArmStatus]
    control: str = ""
    most_seeds: int | None = None  # of a study in rounds
    maximises: str | None = None  # as in the manifest

    @property
    def open_arms(self) -> list[ArmStatus]:
        """Those whose latest round lacks a run of their own or of the control."""
        (control,) = (arm for arm in self.arms if arm.name == self.control)
        return [
            arm
            for arm in self.arms
            if arm is not control
            and any(run.state != "finished" for run in (*arm.runs, *control.runs[: len(arm.runs)]))
        ]

    @property
    def runs(self) -> list[RunStatus]:
        return [run for arm in self.arms for run in arm.runs]

    def count(self, state: str) -> int:
        return sum(arm.count(state) for arm in self.arms)

    @property
    def seconds_left(self) -> float | None:
        """At the pace so far, with as many runs at a time as now."""
        usual = _mean([run.duration for run in self.runs])
        if usual is None or not self.count("running") or any(arm.trials.left for arm in self.arms):
            return None
        remaining = [0.0]
        for arm in self.arms:
            pace = _mean([run.duration for run in arm.runs]) or usual
            remaining += [pace * (1 - run.progress) for run in arm.runs if not run.ended]
        return max(*remaining, sum(remaining) / self.count("running"))


class Monitor:
    """Reads a study's status again and again, without reopening the runs that have finished."""

    def __init__(self, folder: StudyFolder) -> None:
        self._folder = folder
        self._finished: dict[str, RunStatus] = {}

    def read(self, manifest: Manifest | None = None, *, driven: bool = True) -> StudyStatus:
        """`driven` is False when no launch is at work, so that nothing can be running."""
        manifest = manifest or folder_manifest(self._folder)
        begun = {path.name for path in self._folder.runs.glob("*")}
        tests = {test.key: test.name for test in manifest.tests}

        def status(key: str | None, seed: int) -> RunStatus:
            if key is None or key not in begun:
                return RunStatus(seed)
            run = self._finished.get(key) or self._read_run(key, seed, tests, driven)
            if run.state == "finished":
                self._finished[key] = run
            return run

        arms = []
        for arm in manifest.arms:
            runs = [status(key, seed) for seed, key in arm.run_keys.items()]
            if arm.untunable:
                runs = [RunStatus(run.seed, "failed", reason=arm.untunable) for run in runs]
            if arm.search and manifest.search:
                arms.append(
                    ArmStatus(arm.name, runs, Trials.read(self._folder, arm.search, manifest.search.trials))
                )
            else:
                arms.append(ArmStatus(arm.name, runs))
        most_seeds = max(manifest.looks, default=None)
        return StudyStatus(manifest.name, arms, manifest.control, most_seeds, manifest.maximises)

    def _read_run(self, key: str, seed: int, tests: dict[str, str], driven: bool) -> RunStatus:
        folder = self._folder.run(key)
        record, entries = read_record(folder), read_journal(folder)
        if record is None:
            return RunStatus(seed)
        state: str = record.status
        reason = record.reason
        if state == "running" and not driven:
            state = "interrupted"
        elif state == "finished" and (lacking := [key for key in tests if not folder.scores(key).exists()]):
            failed = [
                f"{tests[key]}: {record.failed_tests[key]}" for key in lacking if key in record.failed_tests
            ]
            state, reason = "test failed" if failed else "unscored", "; ".join(failed) or None
        progress = entries[-1].progress if entries else 0.0
        costs = [entry.metrics["validation/cost"] for entry in entries if "validation/cost" in entry.metrics]
        duration = None
        if progress and state != "failed":
            duration = max(record.busy_seconds, entries[-1].seconds / progress)
        return RunStatus(seed, state, progress, costs[-1] if costs else None, duration, reason)


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
