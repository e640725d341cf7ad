import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from routelab.config.run import ProblemSettings
from routelab.instances.datasets import load_dataset
from routelab.instances.generators import generate

problems = st.builds(
    ProblemSettings,
    name=st.sampled_from(["cvrp", "tsp"]),
    size=st.integers(2, 12),
    distribution=st.sampled_from(["uniform", "clustered", "mixed"]),
)


@given(problems, st.integers(0, 2**70), st.integers(0, 200), st.integers(0, 150))
def test_a_stream_does_not_depend_on_how_it_is_cut(problem, seed, start, count):
    whole, piece = generate(problem, seed, "train", 0, 350), generate(problem, seed, "train", start, count)
    assert np.array_equal(piece.coordinates, whole.coordinates[start : start + count])
    assert all(np.array_equal(piece.fields[n], v[start : start + count]) for n, v in whole.fields.items())
    assert whole.coordinates.min() >= 0 and whole.coordinates.max() <= 1


def test_seeds_purposes_and_places_share_no_instance():
    streams = [generate(ProblemSettings(), *key, 0, 200) for key in [(0, "train"), (1, "train"), (0, "test")]]
    assert len({row.tobytes() for stream in streams for row in stream.coordinates}) == 600


@pytest.mark.parametrize(("size", "given", "capacity"), [(20, None, 30), (200, None, 50), (20, 77, 77)])
def test_demands_and_capacity(size, given, capacity):
    instances = generate(ProblemSettings(size=size, capacity=given), 0, "train", 0, 50)
    assert set(instances.demand[:, 1:].ravel()) == set(range(1, 10))
    assert set(instances.demand[:, 0]) == {0}
    assert set(instances.capacity) == {capacity}


def test_mixed_points_lie_between_clustered_and_uniform_ones():
    def spacing(source):
        sets = load_dataset(f"{source}:tsp100", 30).parts[0].instances.coordinates
        return np.mean([KDTree(points).query(points, k=2)[0][:, 1] for points in sets])

    assert spacing("clustered") < 0.8 * spacing("mixed") < 0.75 * spacing("uniform")


@pytest.mark.parametrize(("problem", "file"), [("cvrp", "vrp20"), ("tsp", "tsp20")])
def test_standard_sets_equal_the_published_files(public_data, problem, file):
    [ours] = load_dataset(f"standard:{problem}20").parts
    [theirs] = load_dataset(str(public_data / "rl4co_npz" / f"{file}_test_seed1234.npz")).parts
    assert np.array_equal(ours.instances.coordinates.astype(np.float32), theirs.instances.coordinates)
    assert all(np.array_equal(v, theirs.instances.fields[n]) for n, v in ours.instances.fields.items())


@pytest.mark.parametrize("spec", ["standard:cvrp20", "mixed:tsp7"])
def test_a_limit_takes_a_prefix(spec):
    few, many = (load_dataset(spec, limit).parts[0].instances for limit in (3, 100))
    assert np.array_equal(few.coordinates, many.coordinates[:3])
