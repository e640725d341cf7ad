"""One arm's search, over Optuna's ask and tell.

Optuna's database says which trials exist, and a run's folder how its trial ended. A launch brings the
two level first, so the driver can be killed between any two statements.
"""

import math
from collections import deque
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from pydantic import ValidationError

from routelab.config.arms import Arm
from routelab.config.base import flatten
from routelab.config.spaces import choose, with_values
from routelab.config.tuning import Search
from routelab.search import strategies
from routelab.search.storage import Storage
from routelab.study.folder import StudyFolder
from routelab.study.jobs import Job
from routelab.study.keys import run_key, search_key, tuning_seed
from routelab.study.records import RunRecord, SearchRecord, TrialRecord
from routelab.study.run_files import end_record, read_journal, read_record, update_record, write_record

_STATES = {"finished": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
MOST_LAUNCHES = 3  # in which one trial may fail, until the failure counts as its own


class ArmTuner:
    def __init__(self, search: Search, arm: Arm, folder: StudyFolder, storage: Storage, study: str) -> None:
        self.arm, self._search, self._folder = arm, search, folder
        self._key, self._points = search_key(search, arm), arm.settings.validation.points
        pruner = strategies.pruner(search.settings, self._points)
        self._study = storage.study(f"{study}: {arm.name}", self._key, pruner)
        self.live: dict[str, list[optuna.Trial]] = {}  # by run key: trials with equal settings share a run
        self._resumed: deque[Job] = deque()
        begun = [trial for trial in self._study.trials if trial.state != TrialState.WAITING]
        self.asked = len(begun)
        for frozen in begun[: search.settings.trials]:
            if frozen.state == TrialState.RUNNING:
                self._study.sampler = strategies.sampler(search.settings, search.space, frozen.number)
                if job := self._begin(optuna.Trial(self._study, frozen._trial_id)):
                    self._resumed.append(job)
        self._save()

    @property
    def ended(self) -> bool:
        """Nothing is left for this launch."""
        return self.asked >= self._search.settings.trials and not self.live

    def next_job(self) -> Job | None:
        settings = self._search.settings
        if len(self.live) - len(self._resumed) >= (settings.parallel or math.inf):
            return None
        if self._resumed:
            return self._resumed.popleft()
        while self.asked < settings.trials:
            if not self._study.get_trials(deepcopy=False):
                own = choose(self._search.space, self.arm, lambda name, value: value)
                inside = {name: value for name, value in own.items() if self._search.space[name].holds(value)}
                self._study.enqueue_trial({name: strategies.stored(value) for name, value in inside.items()})
            self._study.sampler = strategies.sampler(settings, self._search.space, self.asked)
            self.asked += 1
            job = self._begin(self._study.ask())
            self._save()
            if job:
                return job
        return None

    def should_prune(self, job: Job, validation_index: int, cost: float) -> bool:
        if validation_index == 0:  # before training
            return False
        trial = self.live[job.key][0]
        self._report(trial, {validation_index: cost})
        # The arm's own settings always finish: the best trial must have beaten them.
        return validation_index < self._points and trial.should_prune() and trial.number > 0

    def job_ended(self, job: Job, record: RunRecord) -> None:
        trials = self.live.pop(job.key)
        launches = trials[0].user_attrs.get("setbacks", 0) + 1
        for trial in trials:
            if _is_transient(record) and launches < MOST_LAUNCHES:
                trial.set_user_attr("setbacks", launches)
                trial.set_user_attr("outcome", {"reason": record.reason})
            else:
                self._tell(trial, record)
        self._save()

    def _begin(self, trial: optuna.Trial) -> Job | None:
        """The trial's job, or None if it needs none: it is invalid, or its run has begun or ended already."""
        space = self._search.space
        seed = trial.user_attrs.get("run", {}).get(
            "seed", tuning_seed(self._key)
        )  # a begun one keeps its own

        def value_of(name: str, own: Any) -> Any:
            # The first trial keeps even an own value that the space lacks, which Optuna cannot store.
            if trial.number == 0 and not space[name].holds(own):
                return own
            return strategies.suggest(trial, name, space[name])

        values = choose(space, self.arm, value_of)
        settings, invalid = self.arm.settings, None
        try:
            settings = with_values(self.arm, values).settings
        except ValidationError as error:
            invalid = f"invalid settings: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
        # An invalid trial has no settings to make a key of, and must not take that of the first trial.
        key = run_key(settings, seed + trial.number if invalid else seed, self._search.resources)
        job = Job(
            key,
            self.arm.name,
            seed,
            settings,
            self.arm.levels,
            role="tuning",
            resources=self._search.resources,
        )
        earlier = self._study.get_trials(deepcopy=False)[: trial.number]
        repeats = next((t.number for t in earlier if t.user_attrs.get("run", {}).get("run_key") == key), None)
        trial.set_user_attr("run", {"run_key": key, "seed": seed, "values": values, "repeats": repeats})
        files = self._folder.run(job.key)
        identity = {"search": self._key, "trial": trial.number}
        if invalid:
            tried = flatten(settings.model_dump()) | values
            record = end_record(
                files, job, "failed", reason=invalid, would_repeat=True, settings=tried, **identity
            )
        else:
            record = read_record(files) or update_record(files, job, **identity)
        if record.status in _STATES and not _is_transient(record):
            self._tell(trial, record)
            return None
        self.live.setdefault(key, []).append(trial)
        return job if len(self.live[key]) == 1 else None

    def _report(self, trial: optuna.Trial, costs: dict[int, float]) -> None:
        """A resumed run repeats points."""
        known = self._study.get_trials(deepcopy=False)[trial.number].intermediate_values
        for index, cost in costs.items():
            if index not in known:
                trial.report(cost, index)

    def _tell(self, trial: optuna.Trial, record: RunRecord) -> None:
        files, state, reason = self._folder.run(record.key), _STATES[record.status], record.reason
        entries = read_journal(files)
        costs = {
            min(self._points, math.floor(entry.progress * self._points + 1e-9)): entry.metrics[
                "validation/cost"
            ]
            for entry in entries
            if "validation/cost" in entry.metrics and entry.progress
        }
        if state == TrialState.COMPLETE and self._points not in costs:  # a journal holds finite values only
            state, reason = TrialState.FAIL, "its last validation cost is not a number"
        self._report(trial, costs)
        outcome: dict[str, Any] = {"reason": reason}
        if trial.user_attrs["run"]["repeats"] is None:  # a repeat has spent nothing
            outcome |= record.model_dump(include={"instances_seen", "train_seconds"})
            outcome["progress"] = min(1.0, entries[-1].progress) if entries else 0.0
        trial.set_user_attr("outcome", outcome)
        self._study.tell(trial, costs[self._points] if state == TrialState.COMPLETE else None, state)
        for checkpoint in files.path.glob("checkpoint*.pt"):
            checkpoint.unlink(missing_ok=True)

    def _save(self) -> None:
        """Copy the trials to the folder, where plans, status and MLflow read them without Optuna."""
        trials = [
            _trial_record(trial) for trial in self._study.get_trials(False) if "run" in trial.user_attrs
        ]
        write_record(self._folder.search(self._key), SearchRecord(trials=trials))


def _is_transient(record: RunRecord) -> bool:
    """A lost worker says nothing about the settings: the trial stays open for a new launch."""
    return record.status == "failed" and not record.would_repeat


def _trial_record(trial: FrozenTrial) -> TrialRecord:
    return TrialRecord(
        number=trial.number,
        state=trial.state.name,
        value=trial.value,
        points=trial.last_step or 0,
        **trial.user_attrs["run"],
        **trial.user_attrs.get("outcome", {}),
    )
