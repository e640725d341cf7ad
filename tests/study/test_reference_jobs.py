from pathlib import Path

import pytest

from routelab.solvers.base import ReferenceTour
from routelab.solvers.models import VehicleRouting
from routelab.study.folder import StudyFolder
from routelab.study.plan import plan_study
from routelab.study.reference_jobs import ReferenceQueue
from routelab.study.run_files import read_references
from routelab.study.trial import Trial

GREEDY = "{data: 'uniform:cvrp5', limit: 2, decode: greedy}"
MULTISTART = "{data: 'uniform:cvrp5', limit: 2, decode: multistart}"


def solved(study, *tests):
    plan = plan_study(Path("tiny.yaml"), [f"test=[{', '.join(tests)}]"])
    queue = ReferenceQueue(plan, study, print, print)
    while job := queue.next_job():
        queue.job_ended(job, job.solve(lambda: False))
    return plan, [read_references(study, key) for key in plan.tests]


@pytest.fixture
def older(workplace, monkeypatch):
    """A folder with a run that was scored against a weaker solver's references."""
    study, one_route_each = StudyFolder(workplace / "older"), ReferenceTour([0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0])
    with monkeypatch.context() as earlier:
        earlier.setattr(VehicleRouting, "solver", "weak 1.0")
        earlier.setattr(VehicleRouting, "solve", lambda *_: one_route_each)
        plan, [weak] = solved(study, GREEDY)
    Trial(plan.jobs[0], study.run(plan.jobs[0].key), study).run()
    return study, weak


def test_a_new_decoding_shares_the_references_that_the_folder_has(older, workplace):
    study, weak = older
    assert solved(study, MULTISTART, GREEDY)[1] == [weak, weak]
    [fresh] = solved(StudyFolder(workplace / "newer"), MULTISTART)[1]
    assert fresh.sources[0].startswith("PyVRP") and fresh.costs[0] < weak.costs[0]


def test_lost_references_come_back_from_the_scores(older):
    study, weak = older
    for file in (study.path / "references").iterdir():
        file.unlink()
    assert solved(study, GREEDY)[1] == [weak]
