"""One attention policy, whose switches cover AM, POMO and LCH-Regret."""

from typing import Any

import torch
from torch import nn

from routelab.config.run import ModelSettings
from routelab.policy.decoder import Decoder
from routelab.policy.encoder import Encoder
from routelab.policy.initialisation import initialise
from routelab.problems.base import Rules
from routelab.problems.catalogue import PROBLEMS
from routelab.problems.regret import Regret


class Policy(nn.Module):
    def __init__(self, problem_name: str, settings: ModelSettings, seed: int = 0) -> None:
        super().__init__()
        self.problem_name = problem_name
        self.settings = settings
        self.problem = PROBLEMS[problem_name]
        self.rules: Rules[Any] = Regret(self.problem) if settings.regret else self.problem
        self.encoder = Encoder(self.problem, settings)
        self.decoder = Decoder(self.problem, settings)
        initialise(self, seed, "policy")

    @property
    def device(self) -> torch.device:
        return self.decoder.key.weight.device
