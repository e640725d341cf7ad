"""Muon and SOAP for the hidden matrices, with AdamW for the other parameters.

A small network's step takes milliseconds, so matrices of one shape are updated as one stack, and all other
parameters as one vector.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

MIN_SIDE = 16  # narrower matrices, such as the embedding's, are not hidden ones
EPSILON = 1e-8

State = dict[str, Any]


class Stack(NamedTuple):
    """Room for the gradients of parameters that are updated together, and then for their updates."""

    parameters: list[Tensor]
    values: Tensor  # (matrix, short side, long side), or one vector
    views: list[Tensor]  # of the values, shaped like the parameters


class StackedOptimiser(torch.optim.Optimizer):
    betas = (0.9, 0.99)

    def __init__(self, groups: list[dict[str, Any]], lr: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})
        self._stacks: dict[int, list[Stack]] = {}  # by group

    def matrix_update(self, gradients: Tensor, state: State) -> Tensor:
        """Of (matrix, short side, long side) gradients, with entries about as large as Adam's."""
        raise NotImplementedError

    def adam_update(self, gradients: Tensor, state: State) -> Tensor:
        if "mean" not in state:
            state |= {"mean": torch.zeros_like(gradients), "square": torch.zeros_like(gradients)}
        first, second = self.betas
        state["mean"].lerp_(gradients, 1 - first)
        state["square"].mul_(second).addcmul_(gradients, gradients, value=1 - second)
        root = (1 - second ** state["steps"]) ** 0.5
        scale = state["square"].sqrt().add_(EPSILON * root).mul_((1 - first ** state["steps"]) / root)
        return torch.div(state["mean"], scale, out=scale)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for number, group in enumerate(self.param_groups):
            if number not in self._stacks:
                self._stacks[number] = _stacks(group["params"])
            for parameters, stack, views in self._stacks[number]:
                state = self.state[parameters[0]]
                state["steps"] = state.get("steps", 0) + 1
                gradients: list[Any] = [parameter.grad for parameter in parameters]
                torch._foreach_copy_(views, gradients)
                stack.copy_((self.matrix_update if stack.dim() == 3 else self.adam_update)(stack, state))
                if group["weight_decay"]:
                    decay = torch.tensor(
                        1 - group["lr"] * group["weight_decay"]
                    )  # a number is converted for each
                    torch._foreach_mul_(parameters, decay)
                torch._foreach_add_(parameters, views, alpha=-group["lr"])


def _stacks(parameters: list[Tensor]) -> list[Stack]:
    by_shape: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
    for parameter in parameters:
        is_hidden = parameter.dim() == 2 and min(parameter.shape) >= MIN_SIDE
        by_shape[tuple(sorted(parameter.shape)) if is_hidden else ()].append(parameter)
    stacks = []
    for shape, members in by_shape.items():
        if shape:
            values = members[0].new_empty(len(members), *shape)
            views = [row if row.shape == p.shape else row.T for row, p in zip(values, members, strict=True)]
        else:
            sizes = [member.numel() for member in members]
            values = members[0].new_empty(sum(sizes))
            views = [part.view_as(p) for part, p in zip(values.split(sizes), members, strict=True)]
        stacks.append(Stack(members, values, views))
    return stacks


class Muon(StackedOptimiser):
    """Orthogonalised momentum (Jordan et al.), as torch.optim.Muon with adjust_lr_fn="match_rms_adamw".

    torch's takes one matrix at a time and works in bfloat16, which many CPUs only imitate.
    """

    momentum = 0.95
    newton_schulz = (3.4445, -4.775, 2.0315)

    def matrix_update(self, gradients: Tensor, state: State) -> Tensor:
        momentum = state.setdefault("momentum", torch.zeros_like(gradients)).lerp_(
            gradients, 1 - self.momentum
        )
        update = gradients.lerp(momentum, self.momentum)
        update /= update.norm(dim=(1, 2), keepdim=True).clamp(min=EPSILON)
        linear, cubic, quintic = self.newton_schulz
        for _ in range(5):
            gram = update @ update.mT
            update = torch.baddbmm(
                update, gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), update, beta=linear
            )
        return update.mul_(0.2 * update.shape[2] ** 0.5)


class Soap(StackedOptimiser):
    """Adam in the eigenbasis of Shampoo's statistics (Vyas et al., 2024). A long side is not rotated."""

    memory = 0.99  # of the statistics
    refresh_steps = 10

    def matrix_update(self, gradients: Tensor, state: State) -> Tensor:
        sides = [gradients, gradients.mT] if gradients.shape[1] == gradients.shape[2] else [gradients]
        if "grams" not in state:
            state["grams"] = [side @ side.mT for side in sides]
            # A diverged gradient must reach the trainer's check, and eigh would raise first.
            state["bases"] = [
                torch.linalg.eigh(gram.nan_to_num(0, 0, 0))[1].flip(2) for gram in state["grams"]
            ]
            # In its own eigenbasis a gradient is diagonal, and Adam would blow up the rounding around that.
            state["steps"] = 0
            return torch.zeros_like(gradients)
        update = self._rotated_back(self.adam_update(self._rotated(gradients, state), state), state)
        for gram, side in zip(state["grams"], sides, strict=True):
            gram.baddbmm_(side, side.mT, beta=self.memory, alpha=1 - self.memory)
        if state["steps"] % self.refresh_steps == 0:
            self._refresh(state)
        return update

    def _rotated(self, matrices: Tensor, state: State) -> Tensor:
        left, *right = state["bases"]
        rotated: Tensor = left.mT @ matrices @ right[0] if right else left.mT @ matrices
        return rotated

    def _rotated_back(self, matrices: Tensor, state: State) -> Tensor:
        left, *right = state["bases"]
        rotated: Tensor = left @ matrices @ right[0].mT if right else left @ matrices
        return rotated

    def _refresh(self, state: State) -> None:
        """One power iteration. The directions are sorted first, and Adam's second moments with them."""
        mean = self._rotated_back(state["mean"], state)
        for side, (gram, basis) in enumerate(zip(state["grams"], state["bases"], strict=True)):
            powered = gram @ basis
            order = (basis * powered).sum(dim=1).argsort(dim=1, descending=True, stable=True)
            state["square"] = state["square"].take_along_dim(order.unsqueeze(2 - side), dim=1 + side)
            state["bases"][side] = torch.linalg.qr(powered.take_along_dim(order[:, None], dim=2)).Q
        state["mean"] = self._rotated(mean, state)
