"""A worker's part of each training batch."""

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from routelab.config.run import ProblemSettings
from routelab.engines.draws import instance_keys
from routelab.instances.generators import generate
from routelab.problems.base import Batch


class Batches:
    """Gives the keys of the instances' draws, and the instances, by their numbers in the run's stream."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.seed, self.device = seed, device
        self._prefetched: dict[tuple[str, range], tuple[Tensor, Batch]] = {}

    def take(self, problem: ProblemSettings, numbers: range) -> tuple[Tensor, Batch]:
        if self.device.type == "cpu":
            return self._draw(problem, numbers)
        drawn = self._prefetched.get((problem.model_dump_json(), numbers)) or self._draw(problem, numbers)
        keys, batch = tree_map(lambda tensor: tensor.to(self.device, non_blocking=True), drawn)
        return keys, batch

    def prefetch(self, problem: ProblemSettings, numbers: range) -> None:
        """For the host to do while a GPU works. A wrong guess is harmless."""
        self._prefetched = {(problem.model_dump_json(), numbers): self._draw(problem, numbers)}

    def _draw(self, problem: ProblemSettings, numbers: range) -> tuple[Tensor, Batch]:
        instances = generate(problem, self.seed, "train", numbers.start, len(numbers))
        return instance_keys(self.seed, "train", numbers), Batch.of(instances)
