"""What a trajectory's cost is compared with. A baseline's state_dict is its whole state."""

import copy
import math
from typing import NamedTuple

import torch
from scipy.special import stdtr
from torch import Tensor, nn

from routelab.config.decoding import Decoding
from routelab.config.run import RunSettings
from routelab.engines.base import Engine
from routelab.engines.rollout import roll_out
from routelab.instances.generators import generate
from routelab.policy.encoder import Encoder, node_features
from routelab.policy.initialisation import initialise
from routelab.policy.policy import Policy
from routelab.problems.base import Batch
from routelab.training.process_group import ProcessGroup
from routelab.training.shared_solving import solved_costs

CRITIC_HIDDEN = 128


class Estimate(NamedTuple):
    values: Tensor  # broadcasts against (instance, trajectory); carries no gradient
    loss: Tensor | float = 0.0  # the baseline's own


class Baseline(nn.Module):
    """By itself the baseline `none`."""

    def __init__(
        self, settings: RunSettings, policy: Policy, engine: Engine, seed: int, workers: ProcessGroup
    ) -> None:
        super().__init__()
        self.settings, self.engine, self.seed, self.workers = settings, engine, seed, workers

    @property
    def needs_whole_batch(self) -> bool:
        """Whether an instance's value depends on the other instances."""
        return False

    def estimate(self, batch: Batch, costs: Tensor) -> Estimate:
        return Estimate(costs.new_zeros(()))

    def after_step(self, policy: Policy, progress: float) -> None:
        """`progress` is the share of the budget used."""

    def metrics(self) -> dict[str, float]:
        return {}


class Pomo(Baseline):
    def estimate(self, batch: Batch, costs: Tensor) -> Estimate:
        return Estimate(costs.mean(dim=1, keepdim=True))


class Exponential(Baseline):
    average: Tensor

    def __init__(
        self, settings: RunSettings, policy: Policy, engine: Engine, seed: int, workers: ProcessGroup
    ) -> None:
        super().__init__(settings, policy, engine, seed, workers)
        self.register_buffer("average", torch.tensor(math.nan))

    @property
    def needs_whole_batch(self) -> bool:
        return True

    def estimate(self, batch: Batch, costs: Tensor) -> Estimate:
        mean = self.workers.mean(costs.mean())
        past = torch.where(self.average.isnan(), mean, self.average)
        self.average.copy_(mean.lerp(past, self.settings.train.exponential_beta))
        return Estimate(self.average)


class Critic(Baseline):
    def __init__(
        self, settings: RunSettings, policy: Policy, engine: Engine, seed: int, workers: ProcessGroup
    ) -> None:
        super().__init__(settings, policy, engine, seed, workers)
        self.problem = policy.problem
        self.encoder = Encoder(policy.problem, settings.model, seed, "critic")
        self.head = nn.Sequential(
            nn.Linear(settings.model.width, CRITIC_HIDDEN), nn.ReLU(), nn.Linear(CRITIC_HIDDEN, 1)
        )
        initialise(self, seed, "critic/")

    def estimate(self, batch: Batch, costs: Tensor) -> Estimate:
        features = node_features(self.problem, self.settings.model, batch)
        values = self.head(self.engine.encode(self.encoder, features).mean(dim=1))
        return Estimate(values.detach(), (values - costs).square().mean())


class GreedyRollout(Exponential):
    """The greedy cost of the best policy so far (Kool et al.), after an exponential first epoch."""

    def __init__(
        self, settings: RunSettings, policy: Policy, engine: Engine, seed: int, workers: ProcessGroup
    ) -> None:
        super().__init__(settings, policy, engine, seed, workers)
        self.frozen = copy.deepcopy(policy).requires_grad_(False).eval()
        self.epoch = self.replacements = 0
        self._frozen_costs: Tensor | None = None  # on the current challenge set

    def get_extra_state(self) -> list[int]:
        return [self.epoch, self.replacements]

    def set_extra_state(self, state: list[int]) -> None:
        self.epoch, self.replacements = state

    @property
    def needs_whole_batch(self) -> bool:
        return self.epoch == 0

    @torch.no_grad()
    def estimate(self, batch: Batch, costs: Tensor) -> Estimate:
        if self.epoch == 0:
            return super().estimate(batch, costs)
        forced = self.settings.model.first_move == "forced"
        starts = range(costs.shape[1] if forced else 1)
        size = self.engine.microbatch_size(self.settings.model, batch.nodes, len(starts), costs.device)
        values = []
        for microbatch in batch.split(size):
            paths = roll_out(self.engine, self.frozen, microbatch, starts, forced=forced).paths
            values.append(self.frozen.problem.objective(microbatch, paths))
        return Estimate(torch.cat(values))

    def after_step(self, policy: Policy, progress: float) -> None:
        epoch = math.floor(progress * self.settings.train.rollout_epochs + 1e-9)
        if epoch == self.epoch or progress >= 1:
            return
        self.epoch = epoch
        if self._frozen_costs is None:
            self._frozen_costs = self._challenge_costs(self.frozen)
        differences = self._challenge_costs(policy) - self._frozen_costs
        t_statistic = differences.mean() / differences.std() * math.sqrt(len(differences))
        if stdtr(len(differences) - 1, float(t_statistic)) < self.settings.train.rollout_alpha:
            self.frozen.load_state_dict(policy.state_dict())
            self.replacements += 1
            self._frozen_costs = None

    def _challenge_costs(self, policy: Policy) -> Tensor:
        """Each replacement draws a new set, so that no copy is fitted to one."""
        count = self.settings.train.rollout_instances
        instances = generate(self.settings.problem, self.seed, "challenge", self.replacements * count, count)
        return torch.from_numpy(
            solved_costs(self.workers, policy, instances, Decoding(decode="greedy"), self.engine.name)
        )

    def metrics(self) -> dict[str, float]:
        return {"baseline/replacements": self.replacements}
