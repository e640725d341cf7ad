import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.serialization import config

from routelab.config.run import ProblemSettings
from routelab.errors import InputError
from routelab.instances.datasets import load_dataset
from routelab.instances.generators import generate

SET = generate(ProblemSettings(size=20), 0, "test", 0, 4)
DEPOT, CUSTOMERS, DEMAND = SET.coordinates[:, 0], SET.coordinates[:, 1:], SET.demand[:, 1:]
RECORDS = list(zip(DEPOT.tolist(), CUSTOMERS.tolist(), DEMAND.tolist(), [30.0] * 4, strict=True))
RL4CO = {"depot": DEPOT, "locs": CUSTOMERS, "demand": DEMAND, "capacity": SET.capacity}


def pomo(shares):
    arrays = {"depot_xy": DEPOT[:, None], "node_xy": CUSTOMERS, "node_demand": shares}
    return {key: torch.tensor(value).float() for key, value in arrays.items()}


def save(folder, suffix, content, protocol=4):
    path = folder / f"set{suffix}"
    if suffix == ".npz":
        np.savez(path, **content)
    elif suffix == ".pt":
        torch.save(content, path)
    else:
        path.write_bytes(pickle.dumps(content, protocol))
    return str(path)


def read_arrays(path):
    return [part.instances for part in load_dataset(str(path)).parts]


def assert_same(path):
    [part] = load_dataset(path).parts
    assert np.allclose(part.instances.coordinates, SET.coordinates)
    assert np.array_equal(part.instances.demand, SET.demand)
    assert np.array_equal(part.instances.capacity, SET.capacity)


FORMATS = [
    (".pkl", RECORDS),
    (".pkl", [([depot], *rest) for depot, *rest in RECORDS]),
    (".npz", RL4CO),
    (".npz", RL4CO | {"demand": np.float32(DEMAND / 30), "capacity": SET.capacity[:, None]}),
    (".pt", pomo(DEMAND / 30)),
]


@pytest.mark.parametrize(("suffix", "content"), FORMATS)
def test_every_format_gives_the_same_instances(tmp_path, suffix, content):
    assert_same(save(tmp_path, suffix, content))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_numpy_values_in_a_pickle(tmp_path, protocol):
    records = list(zip(DEPOT, CUSTOMERS, DEMAND, SET.capacity, strict=True))
    assert_same(save(tmp_path, ".pkl", records, protocol))


@pytest.mark.parametrize(
    ("suffix", "content"),
    [
        (".pkl", CUSTOMERS.tolist()),
        (".pkl", CUSTOMERS),
        (".npz", {"locs": CUSTOMERS}),
        (".pt", torch.tensor(CUSTOMERS)),
    ],
)
def test_points_alone_are_a_tsp(tmp_path, suffix, content):
    dataset = load_dataset(save(tmp_path, suffix, content))
    assert dataset.problem == "tsp"
    assert np.array_equal(dataset.parts[0].instances.coordinates, CUSTOMERS)


def test_a_pickle_may_mix_sizes_and_leave_the_unit_square(tmp_path):
    dataset = load_dataset(
        save(tmp_path, ".pkl", [*CUSTOMERS[:2].tolist(), (100 * CUSTOMERS[2, :5]).tolist()])
    )
    assert [part.names for part in dataset.parts] == [["0", "1"], ["2"]]
    assert dataset.parts[1].instances.unit_coordinates().max() == 1


@given(st.integers(10, 2000))
def test_divided_demands_give_exact_loads(tmp_path_factory, capacity):
    path = save(tmp_path_factory.mktemp("pomo"), ".pt", pomo(DEMAND / capacity))
    instances = load_dataset(path).parts[0].instances
    assert np.array_equal(instances.demand, SET.demand)
    assert set(instances.capacity) == {capacity}


def doubled(depth):
    nested = [0.5, 0.5]
    for _ in range(depth):
        nested = [nested, nested]
    return nested


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        (
            ".pkl",
            [RECORDS[0], (*RECORDS[1][:3], 5)],
            r"instance 1, node \d+: demand \d is above the capacity 5",
        ),
        (".pkl", [(*RECORDS[0], 3.0, 1.0)], "constraints that routelab does not model"),
        (".pkl", [(*RECORDS[0][:2], [-1] * 20, 30)], "MVMoE's backhauls"),
        (".pkl", ([(10.5, [1, 2, 0, 3], 0.1)], 8), "give it as the reference"),
        (".pkl", [(*RECORDS[0][:2], [1, 2], 30)], "do not fit together"),
        (".pkl", [(10.5, [1, 2, 0, 3])], "give it as the reference"),
        (".pkl", [[[0.0, 1.0]] * 2001], "2,001 cities"),
        (".pkl", [[[0.0, 1.0], [0.0, "north"]]], "not a regular array of numbers"),
        (".pkl", [([0, 0], doubled(60), [1, 1], 9)], "nested too deep"),
        (".pkl", [[[0.0, 1.0]] * 2000] * 100_000, "past the limit"),
        (".pkl", [], "not a list of instances"),
        (".pkl", {"a": 1}, "no locs"),
        (".npz", RL4CO | {"locs": CUSTOMERS * np.nan}, "instance 0, node 1: a coordinate is nan"),
        (".npz", RL4CO | {"skills": DEMAND}, "the field skills, which the cvrp lacks"),
        (".npz", {"matrix": CUSTOMERS}, "no locs"),
        (".npz", {"locs": CUSTOMERS, "depot": DEPOT}, "no demand"),
        (".npz", {"locs": CUSTOMERS[:0]}, "no instances"),
        (".pt", pomo(DEMAND / 8), "1.125 times the capacity"),
        (".pt", pomo(CUSTOMERS[..., 0]), "not whole numbers divided by the capacity"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, suffix, content, cause):
    with pytest.raises(InputError, match=rf"set\{suffix}: .*{cause}"):
        load_dataset(save(tmp_path, suffix, content))


@pytest.mark.parametrize(("suffix", "content"), FORMATS)
def test_a_truncated_file_is_refused(tmp_path, suffix, content):
    path = save(tmp_path, suffix, content)
    os.truncate(path, (tmp_path / f"set{suffix}").stat().st_size // 2)
    with pytest.raises(InputError, match="not a whole"):
        load_dataset(path)


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("suffix", [".pkl", ".npz", ".pt"])
def test_opening_data_runs_no_code(tmp_path, suffix):
    content = {"locs": np.array([MakesFolder(tmp_path / "ran")])}
    with pytest.raises(InputError, match="plain data"):
        load_dataset(save(tmp_path, suffix, content))
    assert not (tmp_path / "ran").exists()


def test_a_second_pickle_in_the_file_is_not_dropped(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps([[[0, 0], [1, 1]]]) * 2)
    with pytest.raises(InputError, match="more follows its first pickle"):
        read_arrays(tmp_path / "a.pkl")


def test_a_changed_byte_in_a_tensor_is_found(tmp_path):
    path, points = tmp_path / "a.pt", torch.full((1, 4, 2), 0.25)
    torch.save(points, path)
    path.write_bytes(path.read_bytes().replace(points.numpy().tobytes(), (points * 2).numpy().tobytes()))
    with pytest.raises(InputError, match="Bad CRC"):
        read_arrays(path)


def test_a_file_saved_without_checksums_is_read(tmp_path):
    with config.patch({"save.compute_crc32": False}):
        torch.save(torch.full((1, 4, 2), 0.25), tmp_path / "a.pt")
    assert read_arrays(tmp_path / "a.pt")[0].coordinates.sum() == 2


def test_a_list_of_tensors_with_gradients_is_read(tmp_path):
    torch.save([torch.ones(4, 2, requires_grad=True)], tmp_path / "a.pt")
    assert read_arrays(tmp_path / "a.pt")[0].coordinates.sum() == 8
