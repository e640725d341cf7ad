"""A new loss: each instance's best trajectory counts for more, since only the best is kept at test time."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from routelab import plugins


@plugins.loss("leader")
def leader(samples: plugins.Samples, *, boost: Annotated[float, Field(ge=1)] = 4.0) -> Tensor:
    is_best = samples.costs == samples.costs.amin(dim=1, keepdim=True)
    return (torch.where(is_best, boost, 1.0) * samples.advantages * samples.log_likelihoods).mean()
