"""What a plug-in file imports. docs/plugins.md describes each kind of part."""

from routelab.config.plugin_files import marker
from routelab.config.run import ModelSettings, TrainSettings
from routelab.instances.types import Instances
from routelab.policy.decoder import StepDecoder
from routelab.policy.glimpses import Glimpse, Situation
from routelab.policy.logit_biases import LogitBias
from routelab.policy.queries import QueryTerm
from routelab.problems.base import Batch, Context, Problem, State
from routelab.problems.cvrp import Cvrp
from routelab.problems.tsp import Tsp
from routelab.training.baselines import Baseline, Estimate
from routelab.training.loss import Loss, Samples

__all__ = [
    "Baseline", "Batch", "Context", "Cvrp", "Estimate", "Glimpse", "Instances", "LogitBias", "Loss",
    "ModelSettings", "Problem", "QueryTerm", "Samples", "Situation", "State", "StepDecoder", "TrainSettings",
    "Tsp", "baseline", "encoder", "features", "generator", "glimpse", "logit_bias", "loss", "optimiser",
    "policy", "problem", "query_term",
]  # fmt: skip

problem = marker("problem")
generator = marker("generator")
policy = marker("policy")
features = marker("features")
encoder = marker("encoder")
query_term = marker("query_term")
glimpse = marker("glimpse")
logit_bias = marker("logit_bias")
baseline = marker("baseline")
loss = marker("loss")
optimiser = marker("optimiser")
