"""How a policy is turned into tours."""

import re
from typing import Literal

from pydantic import Field, field_validator

from routelab.config.base import Settings

MAX_SAMPLES = 100_000
MAX_BEAM = 10_000


class Decoding(Settings):
    decode: str = "multistart"
    """greedy, multistart, sample:N or beam:N."""
    augment: Literal[1, 8] = 1
    """8 also solves the square's other seven symmetries and keeps the best tour."""
    temperature: float = Field(default=1.0, ge=1e-3, le=1e3)
    """Divides the logits in sample:N."""

    @field_validator("decode")
    @classmethod
    def _known_mode(cls, text: str) -> str:
        text = "".join(text.split())
        match = re.fullmatch(r"greedy|multistart|(sample|beam):([1-9][0-9]{0,8})", text)
        if not match:
            raise ValueError(f"{text!r} is not greedy, multistart, sample:N or beam:N (N at least 1)")
        limit = MAX_BEAM if match[1] == "beam" else MAX_SAMPLES
        if match[2] and int(match[2]) > limit:
            raise ValueError(f"{text!r} is past the limit of {match[1]}:{limit}")
        return text

    @property
    def mode(self) -> str:
        return self.decode.partition(":")[0]

    @property
    def count(self) -> int:
        """The N of sample:N and beam:N, and 1 otherwise."""
        return int(self.decode.partition(":")[2] or 1)

    @property
    def label(self) -> str:
        temperature = f" T={self.temperature:g}" if self.mode == "sample" and self.temperature != 1 else ""
        return self.decode + temperature + (" x8" if self.augment == 8 else "")
