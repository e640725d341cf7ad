"""The settings of one training run."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, TypeAdapter, ValidationInfo, field_validator, model_validator

from routelab.config.base import Count, Settings, merge
from routelab.config.decoding import Decoding
from routelab.config.parts import KINDS, Options, Part
from routelab.config.registry import NO_PLUGINS, PartSettings

MAX_SIZE = 2_000
MAX_DEMAND = 9

# A run may change these in the policy that it starts from. A part that this adds starts untrained.
ADJUSTABLE = {"features", "query", "glimpse", "logit_bias", "local_attention", "regret", "logit_clip"}
ADJUSTABLE |= {"first_move", "output_scale", "checkpoint", "options"}

Fraction = Annotated[float, Field(ge=0, le=1)]


def default_capacity(size: int) -> int:
    """The papers' 20, 30, 40 and 50 up to 10, 20, 50 and 100 customers, and 50 beyond."""
    return 20 if size <= 10 else 30 if size <= 20 else 40 if size <= 50 else 50


Size = Annotated[Count, Field(ge=1, le=MAX_SIZE)]
_SIZE: TypeAdapter[int] = TypeAdapter(Size)


class SizeRange(Settings):
    min: Size
    """The smallest size of a training batch."""
    max: Size
    """The largest, which is also the size of validation instances."""

    @model_validator(mode="after")
    def _rising(self) -> Self:
        if self.min >= self.max:
            raise ValueError("min must be below max; for one size give a number")
        return self

    def __str__(self) -> str:
        return f"{self.min}-{self.max}"


class ProblemSettings(PartSettings):
    name: str = "cvrp"
    """The routing problem, or a plug-in's. docs/problems.md describes them."""
    size: Size | SizeRange = 20
    """Customers, or cities. With {min: 20, max: 50} each training batch draws a size of its own."""
    capacity: Count | None = Field(default=None, ge=MAX_DEMAND, le=10**9)
    """Vehicle capacity. By default 20, 30 and 40 up to 10, 20 and 50 customers, and 50 beyond."""
    prizes: Literal["dist", "const", "unif"] = "dist"
    """op: prizes grow with the distance from the depot, are all 1, or are uniform."""
    distribution: str = "uniform"
    """How training and validation points are placed. A plug-in can add a way."""
    options: Options = Field(default={})
    """Settings of a plug-in problem or generator, under its name."""

    @field_validator("size", mode="wrap")
    @classmethod
    def _number_or_range(cls, size: Any, union: object) -> int | SizeRange:
        """Not as a union, whose errors would speak of both forms."""
        is_range = isinstance(size, Mapping | SizeRange)
        return SizeRange.model_validate(size) if is_range else _SIZE.validate_python(size, strict=True)

    @property
    def sizes(self) -> range:
        size = self.size
        return range(size, size + 1) if isinstance(size, int) else range(size.min, size.max + 1)

    @property
    def largest_size(self) -> int:
        return self.sizes[-1]

    @property
    def definition(self) -> Any:
        """The problem's `Definition`: its fields, its random instances and its checker."""
        return self.registry.definition(self.name, self.options if isinstance(self.options, dict) else {})

    @property
    def suffix(self) -> str:
        """What follows the size in the name of a set, as in standard:cvrp20-q50 and standard:op20-unif."""
        return (f"-q{self.capacity}" if self.capacity else "") + f"-{self.prizes}" * (self.prizes != "dist")


class ModelSettings(PartSettings):
    policy: str = "attention"
    """The network, or a plug-in's. pointer is an LSTM for the TSP, with no heads, layers or query terms."""
    features: str = "plain"
    """geometric adds each node's offset, distance and direction from the depot. A plug-in can add others."""
    encoder: str = "attention"
    """The kind of encoder layer, or a plug-in's. prenorm has RMS norms and a SwiGLU."""
    query: str = "q_last"
    """The decoder's query: q_last, plus q1 (graph mean) and q2 (depot or first city) if named."""
    glimpse: str = "attention"
    """residual adds the current node and the load, and mlp then a hidden layer. A plug-in can add one."""
    logit_bias: str = "none"
    """A term for each pair of current and next node, inside the logit's tanh. A plug-in can add one."""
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
    """Hidden width of an encoder layer, and of the mlp glimpse."""
    norm: Literal["instance", "batch", "batch_no_track", "none"] = "instance"
    """The encoder's normalisation. batch_no_track scores each test set by that set's own statistics."""
    attention_bias: bool = True
    """Whether attention outputs have a bias."""
    query_bias: bool = False
    """Whether the encoder's attention queries have a bias, as rl4co's do."""
    local_attention: bool = False
    """Whether the encoder's attention falls with distance, at a learned rate for each head."""
    output_scale: float = Field(default=1.0, ge=0, le=10)
    """The last matrix of each residual block starts at this multiple of the usual size."""
    logit_keys: Literal["embedding", "projection"] = "embedding"
    """Logits compare the glimpse with the node embeddings, or with a projection of them."""
    logit_clip: float = Field(default=10.0, gt=0, le=1000)
    """Logits are this times a tanh."""
    first_move: Literal["forced", "chosen"] = "forced"
    """forced starts trajectory i at customer i. chosen lets the policy pick."""
    checkpoint: str | None = None
    """A policy file to start from: routelab's, AM's, POMO's or rl4co's. Or {arm: NAME} in a study."""
    options: Options = Field(default={})
    """Settings of a plug-in part of the network, under its name."""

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
    """Trajectories per instance. By default the problem's size where they are compared, else 1."""
    baseline: str = "pomo"
    """What a trajectory's cost is compared with. A plug-in can add a baseline."""
    loss: str = "reinforce"
    """What is minimised. A plug-in can add a loss."""
    preference_alpha: float = Field(default=0.05, gt=0)
    """preference: multiplies the difference of two log-likelihoods."""
    leader_weight: float = Field(default=4.0, ge=1)
    """leader: the weight of each instance's best trajectory, where the others have 1."""
    optimiser: str = "adam"
    """adam adds weight decay to the gradient; the others decouple it. A plug-in can add an optimiser."""
    lr: float = Field(default=1e-4, gt=0)
    """Peak learning rate."""
    weight_decay: float = Field(default=1e-6, ge=0)
    """Weight decay."""
    clip_norm: float | None = Field(default=None, gt=0)
    """Largest gradient norm, or null for no clipping."""
    clip_ratio: float | None = Field(default=None, ge=1)
    """Largest gradient norm as a multiple of its running mean, or null for no such clipping."""
    schedule: Literal["constant", "steps", "cosine", "linear", "wsd"] = "constant"
    """Learning-rate schedule over the budget. wsd warms up, stays level and decays."""
    warmup: float = Field(default=0.05, ge=0, lt=1)
    """cosine and linear: the share of the budget spent rising to `lr`."""
    warmup_steps: Count = Field(default=20, ge=0)
    """wsd: the steps spent rising to `lr`, whatever the budget."""
    cooldown: float = Field(default=0.2, gt=0, le=1)
    """wsd: the last share of the budget, in which the rate falls linearly to zero."""
    milestones: list[Fraction] = Field(default=[0.9, 0.95], max_length=100)
    """steps: the shares of the budget at which the rate is multiplied by `decay`."""
    decay: float = Field(default=0.1, gt=0, le=1)
    """steps: the factor applied at each milestone."""
    start_size: Count | None = Field(default=None, ge=2, le=MAX_SIZE)
    """Training starts on instances of this size, which grow to `problem.size`. null trains at that size."""
    growth: float = Field(default=0.8, gt=0, le=1)
    """start_size: the share of the budget over which the instances grow."""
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
    thinning: float = Field(default=0.0, ge=0, le=1)
    """The cpu engine skips moves without bias, aiming to add this share to the gradient's variance."""
    precision: Literal["float32", "tf32", "bfloat16"] = "float32"
    """Precision of the encoder's matrix products. The cpu engine always works in float32."""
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

    preset: Literal["pomo", "am", "regret", "reld", "fast", "compact"] = "pomo"
    """Supplies defaults only: each key can be overridden."""
    problem: ProblemSettings = ProblemSettings()
    model: ModelSettings = ModelSettings()
    budget: Budget = Budget(instances=25_600)
    train: TrainSettings = TrainSettings()
    validation: ValidationSettings = ValidationSettings()
    engine: Literal["auto", "plain", "cpu", "cuda"] = "auto"
    """auto is cpu on a CPU. On a GPU it is cuda if that proves right and faster there, and else plain."""

    @property
    def trajectories(self) -> int:
        """Trajectories sampled per training instance."""
        if self.train.trajectories is not None:
            return self.train.trajectories
        sizes = self.problem.sizes
        return max(2, sizes[len(sizes) // 2]) if self._trajectories_compared_by else 1

    @property
    def instance_budget(self) -> int | None:
        """None for a budget in seconds."""
        budget = self.budget
        return budget.instances if budget.trajectories is None else budget.trajectories // self.trajectories

    @property
    def grows(self) -> bool:
        """Whether training starts on smaller instances."""
        return (self.train.start_size or MAX_SIZE) < self.problem.largest_size

    @property
    def _trajectories_compared_by(self) -> str | None:
        """The kind of part that needs several trajectories of an instance."""
        if self.family("loss") in ("preference", "leader"):
            return "loss"
        return "baseline" if "pomo" in (self.train.baseline, self.family("baseline")) else None

    def family(self, kind: str) -> str | None:
        block, key = KINDS[kind]
        return self.registry.find(kind, getattr(getattr(self, block), key)).family

    def uses_built_in(self, kind: str, *names: str) -> bool:
        """Of a plug-in we cannot know which settings it reads."""
        return any(part.kind == kind and part.name in names and not part.plugin for part in self.parts)

    @property
    def parts(self) -> list[Part]:
        """The parts that this run names."""
        names = {kind: getattr(getattr(self, block), key) for kind, (block, key) in KINDS.items()}
        return [self.registry.find(kind, name) for kind, text in names.items() for name in text.split("+")]

    def changed(self, changes: Mapping[str, Any]) -> "RunSettings":
        """With these nested keys replaced. Defaults that depend on them stay as they were resolved."""
        return RunSettings.model_validate(merge(self.model_dump(), changes), context=self.registry)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if (kind := self._trajectories_compared_by) and self.trajectories < 2:
            raise ValueError(
                f"train.{kind}: {getattr(self.train, kind)} compares an instance's trajectories, so"
                " train.trajectories must be at least 2; with one, use the loss reinforce and the"
                " rollout baseline"
            )
        problem, definition = self.problem, self.problem.definition
        for key in ("capacity", "prizes"):
            is_set = getattr(problem, key) != ProblemSettings.model_fields[key].default
            if is_set and key not in definition.settings:
                raise ValueError(f"problem.{key}: the {problem.name} has no {key} to choose")
        if not definition.depots and problem.sizes[0] < 2:
            raise ValueError(f"problem.size: the {problem.name} needs at least 2 cities")
        if self.uses_built_in("policy", "pointer") and definition.depots:
            raise ValueError("model.policy: the pointer network solves only problems without a depot")
        if self.model.regret and definition.hidden:
            raise ValueError(
                f"model.regret: undoing a visit would show the {definition.hidden} that the {problem.name}"
                " hides until arrival; turn regret off"
            )
        if fault := definition.decoding_fault(self.validation):
            raise ValueError(f"validation.decode: {fault}")
        return self
