from pathlib import Path

import pytest

from routelab.cluster.resources import Allocation, Node, allocate
from routelab.errors import InputError
from routelab.study.plan import plan_study

pytestmark = pytest.mark.usefixtures("workplace")


def study(*overrides):
    return plan_study(Path("tiny.yaml"), overrides).study


@pytest.mark.parametrize(
    ("resources", "nodes", "expected"),
    [
        ("{cpus: 2}", [Node(5, 0), Node(3, 0)], Allocation(2, 0, 3)),
        ("{gpus: 0.33}", [Node(16, 2), Node(8, 0)], Allocation(1, 0.33, 6)),
        ("{gpus: 0.1, cpus: 4}", [Node(16, 1)], Allocation(4, 0.1, 4)),
        ("{gpus: 0}", [Node(4, 1)], Allocation(1, 0, 4)),
    ],
)
def test_runs_at_a_time(resources, nodes, expected):
    assert allocate(study(f"resources={resources}"), nodes) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("resources.cpus=3", "has 2"),
        ("resources.gpus=0.5", "no GPU"),
        ("run.engine=cuda", "cuda needs a GPU"),
    ],
)
def test_asking_for_more_than_exists_is_an_error(override, message):
    with pytest.raises(InputError, match=message):
        allocate(study(override), [Node(2, 0)])


def test_nodes_elsewhere_get_their_gpus_whatever_torch_is_here():
    assert allocate(study(), [Node(32, 8)] * 2, elsewhere=True) == Allocation(1, 1, 16)
    with pytest.raises(InputError, match="add --gpus"):
        allocate(study("run.engine=cuda"), [Node(4, 0)], elsewhere=True)
