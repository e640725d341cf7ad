"""The LSTM pointer network (Bello et al., 2016), with one glimpse and clipped logits as in Kool et al."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from routelab.config.run import ModelSettings
from routelab.policy.decoder import StepDecoder, append_row
from routelab.policy.encoder import Embedding, count_added_features
from routelab.problems.base import Context, Problem
from routelab.problems.batch import take_rows


@dataclass
class PointerMemory:
    inputs: Tensor  # (instance, city + 1, width): the embedded cities, then the input of a first move
    glimpse_keys: Tensor  # (instance, action, width)
    pointer_keys: Tensor
    state: tuple[Tensor, Tensor]  # the LSTM's, each (instance, trajectory or 1, width)


class AdditiveAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.key, self.query = nn.Linear(width, width), nn.Linear(width, width)
        self.score = nn.Linear(width, 1, bias=False)

    def forward(self, query: Tensor, keys: Tensor) -> Tensor:
        """(instance, trajectory, action), from keys that `key` has projected."""
        scores: Tensor = self.score(torch.tanh(self.query(query)[:, :, None] + keys[:, None]))
        return scores[..., 0]


class PointerDecoder(StepDecoder):
    def __init__(self, model: ModelSettings) -> None:
        super().__init__()
        self.logit_clip = model.logit_clip
        self.reader = nn.LSTM(model.width, model.width, batch_first=True)
        self.writer = nn.LSTMCell(model.width, model.width)
        self.glimpse, self.pointer = AdditiveAttention(model.width), AdditiveAttention(model.width)
        self.first_input = nn.Parameter(torch.zeros(model.width))
        self.regret_token = nn.Parameter(torch.zeros(model.width)) if model.regret else None

    def remember(self, nodes: Tensor) -> PointerMemory:
        read, (hidden, cell) = self.reader(nodes)
        actions = read if self.regret_token is None else append_row(read, self.regret_token)
        state = hidden.transpose(0, 1), cell.transpose(0, 1)
        inputs = append_row(nodes, self.first_input)
        return PointerMemory(inputs, self.glimpse.key(actions), self.pointer.key(actions), state)

    def logits(self, memory: PointerMemory, index: Context, allowed: Tensor) -> Tensor:
        inputs = take_rows(memory.inputs, index.current)
        hidden, cell = self.writer(
            inputs.flatten(0, 1), [s.expand_as(inputs).flatten(0, 1) for s in memory.state]
        )
        memory.state = hidden.view_as(inputs), cell.view_as(inputs)
        attention = torch.where(allowed, self.glimpse(memory.state[0], memory.glimpse_keys), -math.inf)
        fit = self.pointer(attention.softmax(dim=2) @ memory.glimpse_keys, memory.pointer_keys)
        return torch.where(allowed, self.logit_clip * fit.tanh(), -math.inf)

    def follow(self, memory: PointerMemory, parents: Tensor) -> None:
        memory.state = take_rows(memory.state[0], parents), take_rows(memory.state[1], parents)


def pointer(problem: Problem, model: ModelSettings, seed: int) -> tuple[nn.Module, StepDecoder]:
    return Embedding(problem, model.width, count_added_features(problem, model)), PointerDecoder(model)
