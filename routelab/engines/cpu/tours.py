"""Tours under way whose rules are replayed, which takes most of the fixed cost out of a move."""

from collections.abc import Hashable
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map

from routelab.engines.base import Tours
from routelab.engines.cpu.replay import NotReplayableError, Replay
from routelab.policy.policy import Policy
from routelab.problems.base import Batch

KEPT_SHAPES = 8  # recording costs about as much as thirty moves save


class ReplayedTours(Tours):
    """Every tensor that it returns is overwritten by the next move."""

    def __init__(self, policy: Policy, batch: Batch, state: Any) -> None:
        super().__init__(
            policy, *tree_map(partial(torch.clone, memory_format=torch.contiguous_format), (batch, state))
        )
        self._look, self._step = Replay(), Replay()
        with self._look:
            self._view, finished = super().view(), policy.rules.finished(self.state)
        self._action = self._view[1].byte().argmax(dim=2)
        with self._step:
            _overwrite(self.state, policy.rules.step(self.batch, self.state, self._action))
        self._finished = finished.numpy()

    def restart(self, batch: Batch, state: Any) -> None:
        _overwrite((self.batch, self.state), (batch, state))
        self._look()

    def view(self) -> tuple[Any, Tensor]:
        return self._view

    def step(self, action: Tensor) -> None:
        self._action.copy_(action)
        self._step()
        self._look()

    def are_finished(self) -> bool:
        return bool(self._finished.all())


def _layout(tensors: Any) -> Hashable:
    leaves, structure = tree_flatten(tensors)
    return repr(structure), *((leaf.shape, leaf.dtype) for leaf in leaves)


def _overwrite(kept: Any, new: Any) -> None:
    if _layout(kept) != _layout(new):
        raise NotReplayableError("a move changes the state's shapes or types")
    pairs = [pair for pair in zip(tree_leaves(kept), tree_leaves(new), strict=True) if pair[0] is not pair[1]]
    # A field may take another's place, as under regret.
    written = {target.untyped_storage().data_ptr() for target, _ in pairs}
    sources = [s.clone() if s.untyped_storage().data_ptr() in written else s for _, s in pairs]
    for (target, _), source in zip(pairs, sources, strict=True):
        target.copy_(source)


class Recordings:
    """The rules as recorded for the latest shapes."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, ReplayedTours | None] = {}

    @torch.no_grad()
    def tours(self, policy: Policy, batch: Batch, state: Any) -> ReplayedTours | None:
        """None for rules that cannot be replayed."""
        if not policy.problem.has_pure_rules():  # a plug-in's may keep state in Python
            return None
        key = (policy, _layout((batch, state)))
        if key not in self._kept:
            self._kept[key] = None
            with suppress(NotReplayableError):
                self._kept[key] = ReplayedTours(policy, batch, state)
        tours = self._kept[key] = self._kept.pop(key)
        if len(self._kept) > KEPT_SHAPES:
            del self._kept[next(iter(self._kept))]
        if tours:
            tours.restart(batch, state)
        return tours
