"""The settings of one training run."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from routelab.config.base import Count, Settings, merge
from routelab.config.decoding import Decoding
from routelab.config.parts import KINDS, Options, Part
from routelab.config.registry import NO_PLUGINS, PartSettings

MAX_SIZE = 2_000
MAX_DEMAND = 9

# A run may change these in the policy that it starts from. A part that this adds starts untrained.
ADJUSTABLE = {"query", "regret", "logit_clip", "first_move", "checkpoint", "options"}
_ATTENTION_KEYS = (
    "encoder",
    "query",
    "heads",
    "head_width",
    "layers",
    "feed_forward",
    "norm",
    "attention_bias",
    "logit_keys",
)

Fraction = Annotated[float, Field(ge=0, le=1)]


def default_capacity(size: int) -> int:
    """The papers' 20, 30, 40 and 50 up to 10, 20, 50 and 100 customers, and 50 beyond."""
    return 20 if size <= 10 else 30 if size <= 20 else 40 if size <= 50 else 50


class ProblemSettings(PartSettings):
    name: str = "cvrp"
    """The routing problem, or a plug-in's."""
    size: Count = Field(default=20, ge=1, le=MAX_SIZE)
    """Customers, or cities."""
    capacity: Count | None = Field(default=None, ge=MAX_DEMAND, le=10**9)
    """Vehicle capacity. By default 20, 30 and 40 up to 10, 20 and 50 customers, and 50 beyond."""
    distribution: str = "uniform"
    """How training and validation points are placed. A plug-in can add a way."""
    options: Options = Field(default={})
    """Settings of a plug-in problem or generator, under its name."""

    @property
    def data(self) -> str:
        return self.registry.data_of(self.name)


class ModelSettings(PartSettings):
    policy: str = "attention"
    """The network, or a plug-in's. pointer is an LSTM for the TSP, with no heads, layers or query terms."""
    encoder: str = "attention"
    """The kind of encoder layer, or a plug-in's."""
    query: str = "q_last"
    """The decoder's query: q_last, plus q1 (graph mean) and q2 (depot or first city) if named."""
    regret: bool = False
    """Adds an action that undoes the last move."""
    width: Count = Field(default=128, ge=1, le=4096)
    """Width of the node embeddings."""
    heads: Count = Field(default=8, ge=1, le=64)
    """Attention heads."""
    head_width: Count = Field(default=16, ge=1, le=512)
    """Width of one head, independent of `width`."""
    layers: Count = Field(default=6, ge=0, le=64)
    """Encoder layers."""
    feed_forward: Count = Field(default=512, ge=1, le=16384)
    """Hidden width of an encoder layer."""
    norm: Literal["instance", "batch"] = "instance"
    """The encoder's normalisation."""
    attention_bias: bool = True
    """Whether attention outputs have a bias."""
    logit_keys: Literal["embedding", "projection"] = "embedding"
    """Logits compare the glimpse with the node embeddings, or with a projection of them."""
    logit_clip: float = Field(default=10.0, gt=0, le=1000)
    """Logits are this times a tanh."""
    first_move: Literal["forced", "chosen"] = "forced"
    """forced starts trajectory i at customer i. chosen lets the policy pick."""
    checkpoint: str | None = None
    """A policy file to start from: routelab's, AM's, POMO's or LCH-Regret's."""
    options: Options = Field(default={})
    """Settings of a plug-in policy, encoder or query term, under its name."""

    @field_validator("query")
    @classmethod
    def _canonical_query(cls, text: str, info: ValidationInfo) -> str:
        terms = [term.strip() for term in text.split("+")]
        for term in terms:
            if term not in (known := (info.context or NO_PLUGINS).parts_of("query_term")):
                raise ValueError(f"unknown query term {term!r}; the terms are {', '.join(known)}")
            if terms.count(term) > 1:
                raise ValueError(f"the query names {term} twice")
        if "q_last" not in terms:
            raise ValueError(f"the query must hold q_last, as in {'+'.join([*terms, 'q_last'])}")
        return "+".join(sorted(terms))

    @property
    def query_terms(self) -> list[str]:
        return self.query.split("+")


class Budget(Settings):
    instances: Count | None = Field(default=None, ge=0)
    """Training instances. 0 scores the starting policy untrained."""
    trajectories: Count | None = Field(default=None, ge=0)
    """Sampled training trajectories."""
    seconds: float | None = Field(default=None, ge=0)
    """Training time, without validation."""

    @model_validator(mode="after")
    def _one_unit(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give exactly one of instances, trajectories and seconds")
        return self


class TrainSettings(Settings):
    batch_size: Count = Field(default=64, ge=1, le=1_000_000)
    """Instances per step."""
    trajectories: Count | None = Field(default=None, ge=1, le=100_000)
    """Trajectories per instance. By default the problem's size for the pomo baseline, else 1."""
    baseline: str = "pomo"
    """What a trajectory's cost is compared with. A plug-in can add a baseline."""
    loss: str = "reinforce"
    """What is minimised. A plug-in can add a loss."""
    optimiser: str = "adam"
    """adam adds weight decay to the gradient; adamw decouples it. A plug-in can add an optimiser."""
    lr: float = Field(default=1e-4, gt=0)
    """Peak learning rate."""
    weight_decay: float = Field(default=1e-6, ge=0)
    """Weight decay."""
    clip_norm: float | None = Field(default=None, gt=0)
    """Largest gradient norm, or null for no clipping."""
    schedule: Literal["constant", "steps", "cosine"] = "constant"
    """Learning-rate schedule over the budget."""
    warmup: float = Field(default=0.05, ge=0, lt=1)
    """cosine: the share of the budget spent rising to `lr`."""
    milestones: list[Fraction] = Field(default=[0.9, 0.95], max_length=100)
    """steps: the shares of the budget at which the rate is multiplied by `decay`."""
    decay: float = Field(default=0.1, gt=0, le=1)
    """steps: the factor applied at each milestone."""
    normalise_advantages: bool = False
    """Scales advantages to unit root mean square, per instance (per batch with one trajectory)."""
    regret_weight: float = Field(default=1.0, ge=0)
    """Weight of each regret action in the log-likelihood."""
    count_undone: bool = False
    """Whether undone moves count in the log-likelihood. Leaving them out biases the gradient."""
    exponential_beta: float = Field(default=0.8, ge=0, lt=1)
    """exponential, and rollout's first epoch: the weight of the past."""
    rollout_epochs: Count = Field(default=10, ge=2, le=100_000)
    """rollout: the epochs that the budget is cut into. The frozen copy is challenged after each."""
    rollout_instances: Count = Field(default=1000, ge=2, le=1_000_000)
    """rollout: instances in the challenge."""
    rollout_alpha: float = Field(default=0.05, gt=0, lt=1)
    """rollout: the level of the challenge's one-sided paired t-test."""
    precision: Literal["float32", "tf32", "bfloat16"] = "float32"
    """Precision of the encoder's matrix products. tf32 equals float32 on a CPU."""
    options: Options = Field(default={})
    """Settings of a plug-in baseline, loss or optimiser, under its name."""


class ValidationSettings(Decoding):
    instances: Count = Field(default=256, ge=1, le=1_000_000)
    """Size of the validation set."""
    points: Count = Field(default=8, ge=1, le=10_000)
    """Validations, evenly spread over the budget, besides one before training."""
    seed: Count = Field(default=0, ge=0)
    """Seed of the validation set, which all runs share."""


class RunSettings(PartSettings):
    """Build these with `presets.resolve_run`, which fills in every default."""

    preset: Literal["pomo", "am", "regret", "fast"] = "pomo"
    """Supplies defaults only: each key can be overridden."""
    problem: ProblemSettings = ProblemSettings()
    model: ModelSettings = ModelSettings()
    budget: Budget = Budget(instances=25_600)
    train: TrainSettings = TrainSettings()
    validation: ValidationSettings = ValidationSettings()
    engine: Literal["auto", "plain", "cpu", "cuda"] = "auto"
    """auto picks the fastest tested engine for the device."""

    @property
    def trajectories(self) -> int:
        """Trajectories sampled per training instance."""
        if self.train.trajectories is not None:
            return self.train.trajectories
        return max(2, self.problem.size) if self._has_pomo_baseline else 1

    @property
    def _has_pomo_baseline(self) -> bool:
        return "pomo" in (self.train.baseline, self.registry.find("baseline", self.train.baseline).family)

    @property
    def parts(self) -> list[Part]:
        """The parts that this run names."""
        names = {kind: getattr(getattr(self, block), key) for kind, (block, key) in KINDS.items()}
        return [self.registry.find(kind, name) for kind, text in names.items() for name in text.split("+")]

    def changed(self, changes: Mapping[str, Any]) -> "RunSettings":
        """With these nested keys replaced. Defaults that depend on them stay as they were resolved."""
        return RunSettings.model_validate(merge(self.model_dump(), changes), context=self.registry)

    def unused_keys(self) -> dict[str, str]:
        """The keys that nothing in this run reads, each with the reason."""
        train, baseline = self.train, f"with train.baseline {self.train.baseline}"
        rules = [
            (not self.model.regret, "without model.regret", "train", ("regret_weight", "count_undone")),
            (train.schedule != "cosine", "unless train.schedule is cosine", "train", ("warmup",)),
            (train.schedule != "steps", "unless train.schedule is steps", "train", ("milestones", "decay")),
            (train.baseline in ("pomo", "critic", "none"), baseline, "train", ("exponential_beta",)),
            (
                train.baseline in ("pomo", "critic", "none", "exponential"),
                baseline,
                "train",
                ("rollout_epochs", "rollout_instances", "rollout_alpha"),
            ),
            (
                self.model.policy == "pointer" and train.baseline != "critic",
                "in the pointer network",
                "model",
                _ATTENTION_KEYS,
            ),
        ]
        return {f"{block}.{key}": why for holds, why, block, keys in rules if holds for key in keys}

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self._has_pomo_baseline and self.trajectories < 2:
            raise ValueError(
                "train.baseline: pomo compares an instance's trajectories, so train.trajectories must be"
                " at least 2; with one trajectory use the rollout baseline"
            )
        if self.problem.data == "tsp" and self.problem.capacity is not None:
            raise ValueError("problem.capacity: a tsp has no capacity")
        if self.problem.data == "tsp" and self.problem.size < 2:
            raise ValueError("problem.size: a tsp needs at least 2 cities")
        if self.model.policy == "pointer" and self.problem.data != "tsp":
            raise ValueError("model.policy: the pointer network solves only the tsp")
        if self.model.policy != "attention" and self.engine not in ("auto", "plain"):
            raise ValueError(f"engine: the policy {self.model.policy} runs on plain only; use auto")
        return self
