"""Problems by name."""

from routelab.problems.base import Problem
from routelab.problems.cvrp import Cvrp
from routelab.problems.tsp import Tsp

PROBLEMS: dict[str, Problem] = {"cvrp": Cvrp(), "tsp": Tsp()}
