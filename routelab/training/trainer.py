"""A run's state, and one optimiser step."""

import logging
import math
import random
import time
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from routelab.config.run import ProblemSettings, RunSettings
from routelab.engines.catalogue import check_available, engine_for
from routelab.engines.draws import KeyedDraws
from routelab.engines.memory import is_out_of_memory
from routelab.engines.rollout import roll_out
from routelab.errors import InputError, RunError
from routelab.evaluation.policy_files import starting_policy
from routelab.instances.generators import generate
from routelab.policy.building import seeded
from routelab.policy.encoder import BatchNorm
from routelab.policy.initialisation import derived_seed
from routelab.policy.python_state import PythonState
from routelab.problems.base import Batch
from routelab.training.baselines import Baseline
from routelab.training.batches import Batches
from routelab.training.clock import working_seconds
from routelab.training.loss import FunctionLoss, Loss, Samples, log_likelihood, normalised
from routelab.training.optimisers import relative_rates
from routelab.training.process_group import ProcessGroup
from routelab.training.schedule import learning_rate
from routelab.training.shared_solving import solved_costs
from routelab.training.sizes import batch_problem

NORM_MEMORY = 0.95  # of the running mean of gradient norms
TOTALS = 4  # mean cost, loss, regrets and moves: they are summed along with the gradient

logger = logging.getLogger(__name__)


class Trainer:
    def __init__(
        self, settings: RunSettings, seed: int, device: torch.device, workers: ProcessGroup | None = None
    ) -> None:
        settings = settings.reloaded()  # no run inherits a plug-in's state from another
        self.settings, self.seed, self.device = settings, seed, device
        self.workers = workers = workers or ProcessGroup()
        train = settings.train
        check_available(settings.engine, device)
        self.policy = starting_policy(settings, seed).to(device)
        self.engine = engine_for(self.policy, settings.engine, train.precision)
        with seeded(seed, f"baseline/{train.baseline}"):
            make_baseline = settings.registry.find("baseline", train.baseline).bound(train.options)
            self.baseline: Baseline = make_baseline(settings, self.policy, self.engine, seed, workers)
        with seeded(seed, "loss"):
            self.loss = _build_loss(settings).to(device)
        if self.loss.needs_whole_batch and workers.size > 1:
            raise InputError(f"the loss {train.loss} needs the whole batch, so resources.workers must be 1")
        modules = [*self.policy.modules(), *self.baseline.to(device).modules()]
        self._has_batch_norm = any(isinstance(module, torch.nn.BatchNorm1d) for module in modules)
        for module in modules:
            if isinstance(module, BatchNorm) and workers.size > 1:
                module.shared = workers
        # Groups are clipped apart: a critic's large gradient must not shrink the policy's.
        parts = (self.policy, self.baseline, self.loss)
        groups = [[p for p in part.parameters() if p.requires_grad] for part in parts]
        groups = [group for group in groups if group]
        make_optimiser = settings.registry.find("optimiser", train.optimiser).bound(train.options)
        self.optimiser: torch.optim.Optimizer = make_optimiser([{"params": group} for group in groups], train)
        self.relative_rates = relative_rates(self.optimiser, train)
        # Every gradient is a view of one vector, which is added, sent and clipped in one operation.
        self._parameters = [parameter for group in groups for parameter in group]
        sizes = [parameter.numel() for parameter in self._parameters]
        self._sums = torch.zeros(sum(sizes) + TOTALS, device=device)
        self.gradient = self._sums[:-TOTALS]
        self._group_gradients = self.gradient.split([sum(p.numel() for p in group) for group in groups])
        views = zip(self.gradient.split(sizes), self._parameters, strict=True)
        self._gradients = [gradient.view_as(parameter) for gradient, parameter in views]
        self._usual_norms = torch.zeros(len(groups), device=device)  # running means, for train.clip_ratio
        self.python_state = PythonState(settings.registry, [*parts, self.policy.problem, self.optimiser])
        self._microbatch_limit = train.batch_size  # lowered when memory runs out
        self._batches = Batches(seed, device)
        # A plug-in may keep state, which a checkpoint must not find one batch ahead.
        drawn_by_plugin = any(
            part.plugin and part.kind in ("problem", "generator") for part in settings.parts
        )
        self._prefetches = device.type != "cpu" and not drawn_by_plugin
        self.steps = self.instances_seen = 0
        self.seconds = 0.0
        self.instance_budget = settings.instance_budget
        # A GPU works on while its host waits for a core.
        self._clock = working_seconds if device.type == "cpu" else time.perf_counter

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
        self._seed_global_generators()
        self.loss.progress = self.progress
        self._sum_own_part(count)
        self.workers.add_up(self._sums)
        group_norms = self._clip()

        # At the step's middle, so that a warm-up wastes no step on a rate of zero.
        rate = learning_rate(train, self._progress(self.instances_seen + count / 2), self.steps + 0.5)
        for group, relative in zip(self.optimiser.param_groups, self.relative_rates, strict=True):
            group["lr"] = rate * relative
        for parameter, gradient in zip(self._parameters, self._gradients, strict=True):
            if parameter.grad is not gradient:  # at first, or after a plug-in's zero_grad
                parameter.grad = gradient
        self.optimiser.step()
        if self._prefetches:
            self._batches.prefetch(*self._own_part(self.instances_seen + count, count))
        # Read only now, so that the host prepares the update while a GPU works on the gradient.
        cost, loss, regrets, moves, *norms = torch.cat([self._sums[-TOTALS:], group_norms]).tolist()
        if not math.isfinite(loss + sum(norms)):
            raise RunError(f"diverged at step {self.steps + 1}: the loss or its gradient is not finite")
        self.steps += 1
        self.instances_seen += count
        self.baseline.after_step(self.policy, self.progress)
        self.seconds += self.workers.largest(self._clock() - started)
        metrics = {"train/cost": cost, "train/loss": loss, "train/lr": rate, "train/gradient_norm": norms[0]}
        return metrics | ({"train/regret_share": regrets / moves} if self.settings.model.regret else {})

    def _seed_global_generators(self) -> None:
        """For plug-ins that draw from them, as dropout does. Each worker has other instances to draw for."""
        seed = derived_seed(
            self.seed, f"step/{self.steps}" + (f"/{self.workers.rank}" if self.workers.rank else "")
        )
        # torch.manual_seed would also queue a call, with its traceback, for every kind of absent device.
        (torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed)(seed)
        if self.settings.registry.plugins:
            random.seed(seed)
            np.random.seed(seed % 2**32)

    def validation_cost(self) -> float:
        validation = self.settings.validation
        instances = generate(self.settings.problem, validation.seed, "validation", 0, validation.instances)
        return float(solved_costs(self.workers, self.policy, instances, validation, self.engine.name).mean())

    @property
    def _needs_whole_batch(self) -> bool:
        """Whether an instance's gradient depends on the other instances."""
        settings = self.settings
        scaled_by_batch = settings.train.normalise_advantages and settings.trajectories == 1
        asked = self.baseline.needs_whole_batch or self.loss.needs_whole_batch
        return self._has_batch_norm or asked or scaled_by_batch

    def _own_part(self, start: int, batch_size: int) -> tuple[ProblemSettings, range]:
        """The problem of the batch that begins here, and the numbers of this worker's instances."""
        # A worker without instances takes one at no weight, so that it still joins every exchange.
        part = self.workers.take(batch_size) or range(1)
        problem = batch_problem(self.settings, self.seed, start, self._progress(start))
        return problem, range(start + part.start, start + part.stop)

    def _sum_own_part(self, batch_size: int) -> None:
        """Sums over this worker's instances, in microbatches that are halved until they fit in memory."""
        keys, batch = self._batches.take(*self._own_part(self.instances_seen, batch_size))
        inputs, self._field_names = (keys, batch.coordinates, *batch.fields.values()), list(batch.fields)
        while True:
            size = self._microbatch_size(len(keys), batch.nodes)
            try:
                self._sums.zero_()
                for microbatch in zip(*(field.split(size) for field in inputs), strict=True):
                    self._add_microbatch(microbatch, self.workers.share * len(microbatch[0]) / len(keys))
                return
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error) or self._needs_whole_batch or size == 1:
                    raise
                self._microbatch_limit = math.ceil(size / 2)
                logger.warning("out of memory; going on with %d instances at a time", self._microbatch_limit)

    def _microbatch_size(self, count: int, nodes: int) -> int:
        if self._needs_whole_batch:
            return count
        largest = self.engine.microbatch_size(
            self.settings.model, nodes, self.settings.trajectories, self.device
        )
        return math.ceil(count / math.ceil(count / min(largest, self._microbatch_limit)))

    def _add_microbatch(self, microbatch: tuple[Tensor, ...], share: float) -> None:
        work = partial(self._microbatch_sums, share)
        # Exchanges between workers cannot be replayed, and a drawn size changes with every batch.
        if (self.workers.size > 1 and self._needs_whole_batch) or len(self.settings.problem.sizes) > 1:
            self._sums += work(*microbatch)
        else:
            is_grown = microbatch[1].shape[1] - self.policy.problem.depots == self.settings.problem.size
            variant = (share, self.baseline.needs_whole_batch)
            self._sums += self.engine.repeat(work, variant, *microbatch, lasting=is_grown)

    def _microbatch_sums(self, share: float, keys: Tensor, points: Tensor, *fields: Tensor) -> Tensor:
        """The part of the gradient and of the totals that comes from this share of the batch."""
        batch = Batch(points, dict(zip(self._field_names, fields, strict=True)))
        trajectories, train = range(self.settings.trajectories), self.settings.train
        nodes, draws = batch.nodes, KeyedDraws(keys, trajectories)
        forced = self.settings.model.first_move == "forced"
        rollout = roll_out(
            self.engine,
            self.policy,
            batch,
            trajectories,
            forced=forced,
            draws=draws,
            may_regret=True,
            thinning=train.thinning,
        )
        costs = self.policy.problem.objective(batch, rollout.paths)
        estimate = self.baseline.estimate(batch, costs)
        likelihood = log_likelihood(rollout, nodes, train)
        advantages = costs - estimate.values.detach()
        if train.normalise_advantages:
            advantages = normalised(advantages, self.workers.mean)
        loss = share * self.loss(Samples(costs, advantages, likelihood))
        gradients = torch.autograd.grad(
            loss + share * estimate.loss, self._parameters, materialize_grads=True
        )
        counts = costs.new_zeros(2)
        if self.settings.model.regret and share:
            # Only a finished trajectory repeats an action.
            moves = rollout.actions.diff(dim=2).count_nonzero() + costs.numel()
            counts = torch.stack([(rollout.actions == nodes).sum(), moves]).float()
        totals = (share * costs.mean(), loss.detach(), counts)
        return torch.cat([part.flatten() for part in (*gradients, *totals)])

    def _clip(self) -> Tensor:
        """Returns each group's norm before clipping."""
        train = self.settings.train
        norms = torch.stack([gradient.square().sum().sqrt() for gradient in self._group_gradients])
        if train.clip_norm is None and train.clip_ratio is None:
            return norms
        limits = torch.full_like(norms, train.clip_norm or math.inf)
        if train.clip_ratio is not None:
            usual = torch.where(self._usual_norms > 0, self._usual_norms, norms)
            limits = limits.minimum(train.clip_ratio * usual)
            self._usual_norms = usual.lerp(norms.minimum(limits), 1 - NORM_MEMORY)
        for gradient, scale in zip(
            self._group_gradients, (limits / (norms + 1e-6)).clamp(max=1), strict=True
        ):
            gradient *= scale
        return norms

    def state_dict(self) -> dict[str, Any]:
        return {
            "policy": self.policy.state_dict(),
            "baseline": self.baseline.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "loss": self.loss.state_dict(),
            "usual_norms": self._usual_norms,
            "python": self.python_state.changes(whole=True),
            "position": [self.steps, self.instances_seen, self.seconds],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.load_state_dict(state["policy"])
        self.baseline.load_state_dict(state["baseline"])
        self.optimiser.load_state_dict(state["optimiser"])
        if "loss" in state:  # format 1 lacks these
            self.loss.load_state_dict(state["loss"])
            self._usual_norms.copy_(state["usual_norms"])
            self.python_state.restore(state["python"])
        self.steps, self.instances_seen, self.seconds = state["position"]


def _build_loss(settings: RunSettings) -> Loss:
    part, train = settings.registry.find("loss", settings.train.loss), settings.train
    target = part.bound(train.options)
    if not isinstance(target.func, type):
        return FunctionLoss(train, target)
    loss: Loss = target(train)
    return loss
