"""What a study stores about itself and its runs, in its folder and in MLflow."""

from typing import Any, Literal

from pydantic import BaseModel

from routelab.config.labels import Labels
from routelab.config.search import Parameter

FORMAT_VERSION = 2  # only adds fields to version 1, whose files therefore open as they are


class ArmRecord(BaseModel):
    name: str
    levels: dict[str, str]  # factor -> level as shown; empty for named arms
    settings: dict[str, Any]  # resolved and flat: {"train.lr": 0.0001}
    # Seed -> run key. None until the arm's search has ended, or when no trial of it succeeded.
    run_keys: dict[int, str | None]
    search: str | None = None  # the key of the search that tunes it
    given: dict[str, Any] = {}  # of a tuned arm: the run keys that the user wrote, nested
    untunable: str | None = None  # why its search ended without settings
    earlier_reports: int = 0  # of its comparison with the control, with other seeds


class ScoringRecord(BaseModel):
    name: str
    key: str  # hash of the data, the decoding and the reference
    data: str
    decoding: str
    notices: list[str] = []  # files left out, and supplied solutions that are wrong


class StoredReferences(BaseModel):
    format_version: int = FORMAT_VERSION
    dataset_hash: str
    costs: list[float | None]
    sources: list[str | None]
    notices: list[str] = []


class SearchPlan(BaseModel):
    trials: int  # per arm
    sampler: str
    pruner: str
    space: dict[str, Parameter]


class TrialRecord(BaseModel):
    number: int
    state: str  # Optuna's: RUNNING, COMPLETE, PRUNED or FAIL
    value: float | None  # the validation cost at its end, or where it was pruned
    values: dict[str, Any]  # of the parameters that apply to it
    run_key: str
    seed: int
    reason: str | None = None  # why it failed, or waits for the next launch
    repeats: int | None = None  # the earlier trial with equal settings, whose run it shares
    points: int = 0  # the last validation point that it reached
    progress: float = 0.0  # share of its budget; this and the rest are known once it has ended
    instances_seen: int = 0
    train_seconds: float = 0.0


class SearchRecord(BaseModel):
    """A copy of one arm's Optuna study."""

    format_version: int = FORMAT_VERSION
    trials: list[TrialRecord]


class Manifest(BaseModel):
    """The current plan. Runs and scores that it does not name are superseded, and never reported."""

    format_version: int = FORMAT_VERSION
    name: str
    factors: dict[str, list[str]]  # factor -> levels in order; empty for named arms
    control: str
    seeds: list[int]  # the control's; in rounds, an arm that is decided has only the first of them
    looks: list[int] = []  # of a study in rounds: the numbers of seeds at which it is judged
    primary: list[str] = []  # the keys of the tests whose mean decides
    margin: float | None = None  # of equivalence: points of gap, or percent of the control's cost
    arms: list[ArmRecord]
    tests: list[ScoringRecord]
    search: SearchPlan | None = None
    plugins: list[str] = []  # absolute paths
    labels: Labels = Labels()
    maximises: str | None = None  # what minus the cost is called, as in "prize", if reports show that


class Rule(BaseModel, frozen=True):
    """What decides a study in rounds."""

    looks: tuple[int, ...]
    margin: float | None
    tests: tuple[str, ...]  # the primary ones, by name
    keys: tuple[str, ...]  # and by key


class Look(BaseModel, frozen=True):
    """A comparison that could be seen in a report."""

    pairs: tuple[tuple[str, str], ...]  # the two run keys of each seed; in rounds, of the first round
    rule: Rule | None = None


class LookHistory(BaseModel):
    format_version: int = FORMAT_VERSION
    looks: list[Look]


class RunRecord(BaseModel):
    format_version: int = FORMAT_VERSION
    key: str
    arm: str
    seed: int
    role: Literal["evidence", "tuning"] = "evidence"
    search: str | None = None  # of a tuning run: its search's key, and its number there
    trial: int | None = None
    levels: dict[str, str]
    settings: dict[str, Any]  # resolved and flat
    status: Literal["running", "interrupted", "finished", "failed", "pruned"]  # of its training
    reason: str | None = None  # why it failed
    failed_tests: dict[str, str] = {}  # scoring key -> why the last attempt gave no scores
    started_ms: int
    ended_ms: int | None = None
    instances_seen: int = 0
    trajectories_seen: int = 0
    train_seconds: float = 0.0
    parameters: int = 0
    provenance: dict[str, str] = {}  # engine, device, commit and versions
    busy_seconds: float = 0.0  # training, validation and scoring, over all attempts that ended in order
    would_repeat: bool = False  # it failed for a reason of its own, so launches do not retry it unasked


class JournalEntry(BaseModel):
    """The metrics of one training step: a line of a run's journal."""

    step: int
    instances_seen: int
    trajectories_seen: int
    seconds: float  # training time so far, without validation
    progress: float  # share of the budget used
    timestamp_ms: int  # fixed when first written, so that a replay adds no duplicate
    metrics: dict[str, float]  # finite values: validation/cost, train/cost, ...
