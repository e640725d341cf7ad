"""What a plug-in file imports. docs/plugins.md describes each kind of part."""

from routelab.config.plugin_files import marker
from routelab.config.run import ModelSettings, TrainSettings
from routelab.instances.types import Instances
from routelab.policy.decoder import StepDecoder
from routelab.policy.queries import QueryTerm
from routelab.problems.base import Batch, Context, Problem, State
from routelab.problems.cvrp import Cvrp
from routelab.problems.tsp import Tsp
from routelab.training.baselines import Baseline, Estimate
from routelab.training.loss import Samples

__all__ = [
    "Baseline", "Batch", "Context", "Cvrp", "Estimate", "Instances", "ModelSettings", "Problem", "QueryTerm",
    "Samples", "State", "StepDecoder", "TrainSettings", "Tsp",
    "baseline", "encoder", "generator", "loss", "optimiser", "policy", "problem", "query_term",
]  # fmt: skip

query_term = marker("query_term")
encoder = marker("encoder")
policy = marker("policy")
baseline = marker("baseline")
loss = marker("loss")
optimiser = marker("optimiser")
generator = marker("generator")
problem = marker("problem")
