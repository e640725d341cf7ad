"""A problem's rules, an encoder and a decoder."""

import torch
from torch import nn

from routelab.config.parts import Options
from routelab.config.run import ModelSettings
from routelab.policy.building import build_part
from routelab.policy.decoder import Decoder, StepDecoder
from routelab.policy.encoder import Encoder
from routelab.policy.python_state import PythonState
from routelab.problems.base import Problem, Rules
from routelab.problems.regret import Regret


def attention(problem: Problem, model: ModelSettings, seed: int) -> tuple[nn.Module, StepDecoder]:
    """Its switches cover AM, POMO and LCH-Regret."""
    return Encoder(problem, model, seed), Decoder(problem, model, seed)


class Policy(nn.Module):
    encoder: nn.Module
    decoder: StepDecoder

    def __init__(
        self,
        problem_name: str,
        settings: ModelSettings,
        seed: int = 0,
        problem_options: Options | None = None,
    ) -> None:
        super().__init__()
        self.problem_name, self.problem_options = problem_name, problem_options or {}
        self.settings = settings
        self.problem: Problem = settings.registry.problem(problem_name, self.problem_options)
        self.rules: Rules = Regret(self.problem) if settings.regret else self.problem
        part, prefixes = (
            settings.registry.find("policy", settings.policy),
            ["policy/encoder.", "policy/decoder."],
        )
        self.encoder, self.decoder = build_part(
            part, settings.options, seed, "policy", prefixes, self.problem, settings, seed
        )
        self.python_state = PythonState(settings.registry, [self, self.problem])

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
