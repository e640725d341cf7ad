"""A run's state, and one optimiser step."""

import math
import time
from typing import Any

import torch
from torch import Tensor

from routelab.config.run import RunSettings
from routelab.engines.catalogue import make_engine
from routelab.engines.draws import Draws
from routelab.engines.rollout import path_lengths, roll_out, unit_distances
from routelab.errors import RunError
from routelab.evaluation.policy_files import starting_policy
from routelab.instances.generators import generate
from routelab.instances.types import Instances
from routelab.problems.base import Batch
from routelab.training.baselines import BASELINES
from routelab.training.loss import log_likelihood, reinforce_loss
from routelab.training.schedule import learning_rate


class Trainer:
    def __init__(self, settings: RunSettings, seed: int, device: torch.device) -> None:
        self.settings, self.seed, self.device = settings, seed, device
        train = settings.train
        self.engine = make_engine(settings.engine, device, train.precision)
        self.policy = starting_policy(settings, seed).to(device)
        self.baseline = BASELINES[train.baseline](settings, self.policy, self.engine, seed).to(device)
        # Groups are clipped apart: a critic's large gradient must not shrink the policy's.
        groups = [[p for p in part.parameters() if p.requires_grad] for part in (self.policy, self.baseline)]
        self.optimiser = torch.optim.Adam(
            [{"params": group} for group in groups if group],
            lr=train.lr,
            weight_decay=train.weight_decay,
            decoupled_weight_decay=train.optimiser == "adamw",
            fused=True,
        )
        self.steps = self.instances_seen = 0
        self.seconds = 0.0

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
        started, train = time.perf_counter(), self.settings.train
        count = train.batch_size
        if self.instance_budget is not None:
            count = min(count, self.instance_budget - self.instances_seen)
        instances = generate(self.settings.problem, self.seed, "train", self.instances_seen, count)

        self.policy.train()
        self.optimiser.zero_grad()
        pieces = self._pieces(instances)
        totals = torch.stack([self._add_gradient(instances[rows], rows.start, count) for rows in pieces]).sum(
            0
        )
        cost, loss, regrets, moves = totals.tolist()
        norms = [self._clip(group["params"]) for group in self.optimiser.param_groups]
        if not math.isfinite(loss + sum(norms)):
            raise RunError(f"diverged at step {self.steps + 1}: the loss or its gradient is not finite")

        # At the step's middle, so that a warm-up wastes no step on a rate of zero.
        rate = learning_rate(train, self._progress(self.instances_seen + count / 2))
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        self.optimiser.step()
        self.steps += 1
        self.instances_seen += count
        self.baseline.after_step(self.policy, self.progress)
        self.seconds += time.perf_counter() - started
        metrics = {"train/cost": cost, "train/loss": loss, "train/lr": rate, "train/gradient_norm": norms[0]}
        return metrics | ({"train/regret_share": regrets / moves} if self.settings.model.regret else {})

    def _pieces(self, instances: Instances) -> list[slice]:
        """Parts of the batch whose gradients add up to the whole one."""
        settings, count = self.settings, len(instances)
        scaled_by_batch = settings.train.normalise_advantages and settings.trajectories == 1
        if settings.model.norm == "batch" or self.baseline.needs_whole_batch or scaled_by_batch:
            return [slice(0, count)]
        largest = self.engine.piece_size(settings.model, instances.nodes, settings.trajectories, self.device)
        size = math.ceil(count / math.ceil(count / largest))
        return [slice(start, start + size) for start in range(0, count, size)]

    def _add_gradient(self, instances: Instances, offset: int, batch_size: int) -> Tensor:
        """Returns the piece's part of the mean cost and the loss, and its counts of regrets and moves."""
        batch, trajectories = Batch.of(instances, self.device), range(self.settings.trajectories)
        first = self.instances_seen + offset
        draws = Draws(self.seed, "train", range(first, first + len(instances)), trajectories, self.device)
        forced = self.settings.model.first_move == "forced"
        rollout = roll_out(
            self.engine, self.policy, batch, trajectories, forced=forced, draws=draws, may_regret=True
        )
        costs = path_lengths(unit_distances(batch), rollout.paths)
        estimate = self.baseline.estimate(batch, costs)
        likelihood = log_likelihood(rollout, instances.nodes, self.settings.train)
        share = len(instances) / batch_size
        loss = share * reinforce_loss(costs - estimate.values, likelihood, self.settings.train)
        torch.autograd.backward(loss + share * estimate.loss)
        regrets = (rollout.actions == instances.nodes).sum()
        # Only a finished trajectory repeats an action.
        moves = rollout.actions.diff(dim=2).count_nonzero() + costs.numel()
        return torch.stack([share * costs.mean(), loss.detach(), regrets, moves])

    def _clip(self, parameters: list[Tensor]) -> float:
        norm = torch.nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        if self.settings.train.clip_norm is not None:
            torch.nn.utils.clip_grads_with_norm_(parameters, self.settings.train.clip_norm, norm)
        return float(norm)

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
