"""What a plug-in file imports. docs/plugins.md describes each kind of part."""

from routelab.config.plugin_files import marker
from routelab.config.run import ModelSettings, ProblemSettings, TrainSettings
from routelab.instances.definition import Require
from routelab.instances.distances import distance_matrices
from routelab.instances.fields import Field
from routelab.instances.types import Instances
from routelab.policy.decoder import StepDecoder
from routelab.policy.glimpses import Glimpse, Situation
from routelab.policy.logit_biases import LogitBias
from routelab.policy.queries import QueryTerm
from routelab.problems.base import Batch, Context, Problem
from routelab.problems.batch import take_legs, take_rows
from routelab.problems.checker import InfeasibleTour, Tours
from routelab.problems.contract import check_problem
from routelab.problems.cvrp.rules import Cvrp, State
from routelab.problems.margins import longer, shorter
from routelab.problems.op.rules import Op
from routelab.problems.pctsp.rules import Pctsp
from routelab.problems.sdvrp.rules import Sdvrp
from routelab.problems.tsp.rules import Tsp
from routelab.problems.vrp.rules import Vrp
from routelab.solvers.base import ReferenceModel, ReferenceTour
from routelab.solvers.models import SingleTour, VehicleRouting
from routelab.training.baselines import Baseline, Estimate
from routelab.training.loss import Loss, Samples

__all__ = [
    "Baseline", "Batch", "Context", "Cvrp", "Estimate", "Field", "Glimpse", "InfeasibleTour", "Instances",
    "LogitBias", "Loss", "ModelSettings", "Op", "Pctsp", "Problem", "ProblemSettings", "QueryTerm",
    "ReferenceModel", "ReferenceTour", "Require", "Samples", "Sdvrp", "SingleTour", "Situation", "State",
    "StepDecoder", "Tours", "TrainSettings", "Tsp", "VehicleRouting", "Vrp", "baseline", "check_problem",
    "distance_matrices", "encoder", "features", "generator", "glimpse", "logit_bias", "longer", "loss",
    "optimiser", "policy", "problem", "query_term", "shorter", "take_legs", "take_rows",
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
