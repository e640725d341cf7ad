"""The Python interface, for notebooks and scripts. Each function imports only what it needs."""

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from routelab.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from routelab.policy.policy import Policy
    from routelab.reporting.results import Results
    from routelab.study.plan import Plan


class Solution(NamedTuple):
    tour: list[int]  # zero-based nodes; a CVRP tour has the depot, 0, at both ends and between routes
    cost: float  # in the units of the coordinates


def load_study(study: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None) -> "Plan":
    """Check a study file, or the same keys in a dictionary. Overrides are as in --set: {"seeds": 5}."""
    from routelab.config.yaml_files import as_text
    from routelab.study.plan import plan_study

    assignments = [f"{key}={as_text(value)}" for key, value in (overrides or {}).items()]
    plan = plan_study(study if isinstance(study, Mapping) else Path(study), assignments)
    for notice in plan.notices:
        warnings.warn(notice, stacklevel=2)
    return plan


def run_study(
    study: "Plan | str | Path | Mapping[str, Any]",
    out: str | Path | None = None,
    *,
    tracking_uri: str | None = None,
    address: str | None = None,
    retry_failed: bool = False,
) -> "Results":
    """Run what is missing, write the report and return its tables. A failed run shows in them.

    With `retry_failed` it also repeats runs that diverged or ran out of memory.
    """
    from routelab.launch import loop
    from routelab.study.folder import StudyFolder
    from routelab.study.plan import Plan

    plan = study if isinstance(study, Plan) else load_study(study)
    folder = StudyFolder(Path(out or Path("results", plan.name)).resolve())
    options = loop.Options(address, tracking_uri, retry_failed)
    loop.run_study(plan, folder, options, loop.Display(notice=warnings.warn))
    return load_results(folder.path, tracking_uri=tracking_uri)


def load_results(
    folder: str | Path | None = None, *, tracking_uri: str | None = None, study: str | None = None
) -> "Results":
    """A study's tables as DataFrames: by its folder, or by tracking URI and name."""
    from routelab.reporting import results

    return results.load_results(folder, tracking_uri=tracking_uri, study=study)


def load_policy(
    path: str | Path, plugins: Iterable[str | Path] | None = None, *, assume: Mapping[str, Any] | None = None
) -> "Policy":
    """A policy of routelab, AM, POMO or rl4co, on the CPU. `plugins` are the files that it needs.

    `assume` says what another tool's file does not tell, as in {"heads": 4}. A warning names the rest.
    """
    from routelab.config.plugin_files import read_plugin
    from routelab.config.registry import Registry
    from routelab.evaluation import policy_files

    registry = Registry(tuple(read_plugin(Path(plugin)) for plugin in plugins or ()))
    return policy_files.load_policy(
        Path(path), registry, assume, lambda text: warnings.warn(text, stacklevel=3)
    )


def solve(
    policy: "Policy",
    coordinates: "ArrayLike",
    demand: "ArrayLike | None" = None,
    capacity: int | None = None,
    *,
    decode: str | None = None,
    augment: int = 1,
    temperature: float = 1.0,
    **fields: "ArrayLike",
) -> Solution:
    """Solve one instance of (node, 2) coordinates in any unit. A depot is node 0, with demand 0.

    The problem's other fields are given by name, as in `prize=[0, 3, 1], limit=20`. `decode` is multistart
    by default, and greedy where the problem hides a field.
    """
    import numpy as np
    from pydantic import ValidationError

    from routelab.config.decoding import Decoding
    from routelab.config.plugin_files import blaming
    from routelab.evaluation import solving
    from routelab.instances.validation import valid_instances

    decode = policy.problem.default_decode if decode is None else decode
    try:
        decoding = Decoding.model_validate({"decode": decode, "augment": augment, "temperature": temperature})
        named = {"demand": demand, "capacity": capacity} | fields
        given = {name: np.array([part], np.float64) for name, part in named.items() if part is not None}
        points = np.array([coordinates], np.float64)
        instances = valid_instances(policy.problem, points, given, labels=np.arange(points.size))
    except ValidationError as error:
        raise InputError(f"{error.errors()[0]['loc'][0]}: {error.errors()[0]['msg']}") from None
    except ValueError as error:
        raise InputError(str(error)) from None
    with blaming(policy.settings.registry.files):
        tours, costs = solving.solve(policy, instances, decoding)
    return Solution(tours[0].tolist(), float(costs[0]))
