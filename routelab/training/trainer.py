"""A run's state, and one optimiser step."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from routelab.config.run import RunSettings
from routelab.engines.catalogue import check_available, engine_for
from routelab.engines.draws import KeyedDraws, instance_keys
from routelab.engines.memory import is_out_of_memory
from routelab.engines.rollout import roll_out, unit_distances
from routelab.errors import RunError
from routelab.evaluation.policy_files import starting_policy
from routelab.instances.generators import generate
from routelab.policy.encoder import BatchNorm
from routelab.policy.initialisation import build_part, derived_seed
from routelab.problems.base import Batch
from routelab.training.baselines import Baseline
from routelab.training.clock import working_seconds
from routelab.training.loss import Samples, log_likelihood, normalised
from routelab.training.schedule import learning_rate
from routelab.training.shared_solving import solved_costs
from routelab.training.team import Team

TOTALS = 4  # mean cost, loss, regrets and moves: they are summed along with the gradient

logger = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self, settings: RunSettings, seed: int, device: torch.device, team: Team | None = None
    ) -> None:
        settings = settings.reloaded()  # no run inherits a plug-in's state from another
        self.settings, self.seed, self.device = settings, seed, device
        self.team = team = team or Team()
        train = settings.train
        check_available(settings.engine, device)
        self.policy = starting_policy(settings, seed).to(device)
        self.engine = engine_for(self.policy, settings.engine, train.precision)
        given = (settings, self.policy, self.engine, seed, team)
        self.baseline: Baseline = build_part(
            settings.registry.find("baseline", train.baseline), train.options, seed, "baseline", *given
        )
        modules = [*self.policy.modules(), *self.baseline.to(device).modules()]
        self._has_batch_norm = any(isinstance(module, torch.nn.BatchNorm1d) for module in modules)
        for module in modules:
            if isinstance(module, BatchNorm) and team.size > 1:
                module.shared = team
        # Groups are clipped apart: a critic's large gradient must not shrink the policy's.
        groups = [[p for p in part.parameters() if p.requires_grad] for part in (self.policy, self.baseline)]
        make_optimiser = settings.registry.find("optimiser", train.optimiser).bound(train.options)
        self.optimiser: torch.optim.Optimizer = make_optimiser(
            [{"params": group} for group in groups if group], train
        )
        self.loss: Callable[[Samples], Tensor] = settings.registry.find("loss", train.loss).bound(
            train.options
        )
        # Every gradient is a view of one vector, which is added, sent and clipped in one operation.
        self._parameters = [parameter for group in groups for parameter in group]
        sizes = [parameter.numel() for parameter in self._parameters]
        self._sums = torch.zeros(sum(sizes) + TOTALS, device=device)
        self.gradient = self._sums[:-TOTALS]
        self._group_gradients = self.gradient.split([sum(p.numel() for p in group) for group in groups])
        for parameter, gradient in zip(self._parameters, self.gradient.split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)
        self._piece_limit = train.batch_size  # lowered when memory runs out
        self.steps = self.instances_seen = 0
        self.seconds = 0.0
        # A GPU works on while its host waits for a core.
        self._clock = working_seconds if device.type == "cpu" else time.perf_counter

    @property
    def instance_budget(self) -> int | None:
        budget = self.settings.budget
        return (
            budget.instances
            if budget.trajectories is None
            else budget.trajectories // self.settings.trajectories
        )

    @property
    def progress(self) -> float:
        """The share of the budget used."""
        return self._progress(self.instances_seen)

    def _progress(self, instances: float) -> float:
        seconds = self.settings.budget.seconds
        used, total = (instances, self.instance_budget) if seconds is None else (self.seconds, seconds)
        return min(1.0, used / total) if total else 1.0

    def step(self) -> dict[str, float]:
        """Train on the stream's next batch. Returns the step's metrics."""
        started, train = self._clock(), self.settings.train
        count = train.batch_size
        if self.instance_budget is not None:
            count = min(count, self.instance_budget - self.instances_seen)
        if not self.policy.training:
            self.policy.train()
        # Only for plug-ins that draw from torch's own generator, as dropout does.
        # torch.manual_seed would also queue a call, with its traceback, for every kind of absent device.
        reseed = torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed
        reseed(derived_seed(self.seed, f"step/{self.steps}"))
        self._sum_own_part(count)
        self.team.add_up(self._sums)
        group_norms = torch.stack([self._clip(gradient) for gradient in self._group_gradients])

        # At the step's middle, so that a warm-up wastes no step on a rate of zero.
        rate = learning_rate(train, self._progress(self.instances_seen + count / 2))
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.optimiser.step()
        # Read only now, so that the host prepares the update while a GPU works on the gradient.
        cost, loss, regrets, moves, *norms = torch.cat([self._sums[-TOTALS:], group_norms]).tolist()
        if not math.isfinite(loss + sum(norms)):
            raise RunError(f"diverged at step {self.steps + 1}: the loss or its gradient is not finite")
        self.steps += 1
        self.instances_seen += count
        self.baseline.after_step(self.policy, self.progress)
        self.seconds += self.team.largest(self._clock() - started)
        metrics = {"train/cost": cost, "train/loss": loss, "train/lr": rate, "train/gradient_norm": norms[0]}
        return metrics | ({"train/regret_share": regrets / moves} if self.settings.model.regret else {})

    def validation_cost(self) -> float:
        validation = self.settings.validation
        instances = generate(self.settings.problem, validation.seed, "validation", 0, validation.instances)
        return float(solved_costs(self.team, self.policy, instances, validation, self.engine.name).mean())

    @property
    def _needs_whole_batch(self) -> bool:
        """Whether an instance's gradient depends on the other instances."""
        settings = self.settings
        scaled_by_batch = settings.train.normalise_advantages and settings.trajectories == 1
        return self._has_batch_norm or self.baseline.needs_whole_batch or scaled_by_batch

    def _sum_own_part(self, batch_size: int) -> None:
        """Sums over this worker's instances, in pieces that are halved until they fit in memory."""
        # A worker without instances takes one at no weight, so that it still joins every exchange.
        part = self.team.take(batch_size) or range(1)
        numbers = range(self.instances_seen + part.start, self.instances_seen + part.stop)
        instances = generate(self.settings.problem, self.seed, "train", numbers.start, len(part))
        keys = instance_keys(self.seed, "train", numbers).to(self.device)
        inputs = (keys, *Batch.of(instances, self.device))
        while True:
            size = self._piece_size(len(part), instances.nodes)
            try:
                self._sums.zero_()
                for piece in zip(*(field.split(size) for field in inputs), strict=True):
                    self._add_piece(piece, self.team.share * len(piece[0]) / len(part))
                return
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or self._needs_whole_batch or size == 1:
                    raise
                self._piece_limit = math.ceil(size / 2)
                logger.warning("out of memory; going on with %d instances at a time", self._piece_limit)

    def _piece_size(self, count: int, nodes: int) -> int:
        if self._needs_whole_batch:
            return count
        largest = self.engine.piece_size(self.settings.model, nodes, self.settings.trajectories, self.device)
        return math.ceil(count / math.ceil(count / min(largest, self._piece_limit)))

    def _add_piece(self, piece: tuple[Tensor, ...], share: float) -> None:
        work = partial(self._piece_sums, share)
        if self.team.size > 1 and self._needs_whole_batch:  # exchanges between workers cannot be replayed
            self._sums += work(*piece)
        else:
            self._sums += self.engine.repeat(work, (share, self.baseline.needs_whole_batch), *piece)

    def _piece_sums(self, share: float, keys: Tensor, *fields: Tensor) -> Tensor:
        """The part of the gradient and of the totals that comes from this share of the batch."""
        batch, trajectories, train = Batch(*fields), range(self.settings.trajectories), self.settings.train
        nodes, draws = batch.demand.shape[1], KeyedDraws(keys, trajectories)
        forced = self.settings.model.first_move == "forced"
        rollout = roll_out(
            self.engine, self.policy, batch, trajectories, forced=forced, draws=draws, may_regret=True
        )
        costs = self.policy.problem.costs(unit_distances(batch), rollout.paths)
        estimate = self.baseline.estimate(batch, costs)
        likelihood = log_likelihood(rollout, nodes, train)
        advantages = costs - estimate.values.detach()
        if train.normalise_advantages:
            advantages = normalised(advantages, self.team.mean)
        loss = share * self.loss(Samples(costs, advantages, likelihood))
        gradients = torch.autograd.grad(
            loss + share * estimate.loss, self._parameters, materialize_grads=True
        )
        regrets = (rollout.actions == nodes).sum()
        # Only a finished trajectory repeats an action.
        moves = rollout.actions.diff(dim=2).count_nonzero() + costs.numel()
        counts = torch.stack([regrets, moves]).float() * float(share > 0)
        totals = (share * costs.mean(), loss.detach(), counts)
        return torch.cat([part.flatten() for part in (*gradients, *totals)])

    def _clip(self, gradient: Tensor) -> Tensor:
        """Returns the norm before clipping."""
        norm = gradient.square().sum().sqrt()
        if self.settings.train.clip_norm is not None:
            gradient *= (self.settings.train.clip_norm / (norm + 1e-6)).clamp(max=1)
        return norm

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy.state_dict(),
            "baseline": self.baseline.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "position": [self.steps, self.instances_seen, self.seconds],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.baseline.load_state_dict(state["baseline"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.steps, self.instances_seen, self.seconds = state["position"]
