"""Shifting and scaling a user's points changes no tour. Sets made for the unit square stay as they are."""

import pickle

import numpy as np
import pytest
import torch

import routelab
from routelab.config.decoding import Decoding
from routelab.config.run import ModelSettings
from routelab.evaluation.solving import solve
from routelab.instances.datasets import load_dataset
from routelab.policy.policy import Policy

TOWNS = np.random.default_rng(0).random((4, 50, 2))
CORNERS = np.array([[0, 0], [0, 0.99], [0.99, 0], [0.99, 0.99]])[:, None]


@pytest.fixture
def policy():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return Policy("tsp", ModelSettings(width=16, layers=1, feed_forward=16))


def save(path, towns):
    if path.suffix == ".npz":
        np.savez(path, locs=towns)
    elif path.suffix == ".pt":
        torch.save(torch.tensor(towns), path)
    else:
        path.write_bytes(pickle.dumps(towns.tolist()))
    return load_dataset(str(path)).parts[0].instances


def tours(policy, instances):
    return solve(policy, instances, Decoding(decode="greedy"), engine="plain").tours.tolist()


@pytest.mark.parametrize("shift", [5.5, 0.5])
def test_a_published_policy_solves_a_small_town_alike_inside_and_outside_the_square(public_data, shift):
    policy = routelab.load_policy(public_data / "checkpoints" / "pomo_amdkd" / "checkpoint-tsp-50.pt")
    assert routelab.solve(policy, shift + 1e-3 * TOWNS[0]).cost / 1e-3 == pytest.approx(5.7907, abs=5e-5)


@pytest.mark.parametrize(("shift", "scale"), [(0.5, 1e-3), (0.2, 0.5), (0, 1), (-7, 300)])
def test_solve_finds_one_tour_in_every_unit(policy, shift, scale):
    outside, moved = (
        routelab.solve(policy, points, decode="greedy") for points in (5 + TOWNS[0], shift + scale * TOWNS[0])
    )
    assert moved == (outside.tour, pytest.approx(scale * outside.cost))


@pytest.mark.parametrize("suffix", [".npz", ".pkl", ".pt"])
@pytest.mark.parametrize(
    "moved",
    [0.5 + 1e-3 * TOWNS, 0.7 * TOWNS, CORNERS + 1e-2 * TOWNS, TOWNS[:1]],
    ids=["tiny", "in a corner", "scattered", "alone"],
)
def test_a_file_of_towns_inside_the_square_has_the_tours_of_one_outside(policy, tmp_path, suffix, moved):
    path = tmp_path / f"towns{suffix}"
    assert tours(policy, save(path, moved)) == tours(policy, save(path, 5 + TOWNS[: len(moved)]))


def test_a_tsplib_file_is_not_rounded_to_nothing(tmp_path):
    path = tmp_path / "town.tsp"
    points = "1 0.5 0.5\n2 0.503 0.5\n3 0.503 0.504\n"
    path.write_text(f"TYPE: TSP\nDIMENSION: 3\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n{points}")
    policy, [part] = Policy("tsp", ModelSettings(width=8, layers=0)), load_dataset(str(path)).parts
    assert solve(policy, part.instances, Decoding(), engine="plain").costs == pytest.approx([0.012])


@pytest.mark.parametrize("name", ["standard:tsp20", "clustered:tsp50", "mixed:tsp50"])
def test_a_set_made_for_the_square_is_seen_as_it_is(tmp_path, name):
    [named] = load_dataset(name, 100).parts
    for instances in (named.instances, save(tmp_path / "set.npz", named.instances.coordinates)):
        assert np.array_equal(instances.unit_coordinates(), named.instances.coordinates)


@pytest.mark.parametrize(
    "file",
    [
        "kool_pkl/alpharouter/tsp20_test_seed1234.pkl",
        "kool_pkl/amdkd/vrp_cluster50_1000_seed1234.pkl",
        "rl4co_npz/vrp20_test_seed1234.npz",
    ],
)
def test_a_published_set_is_seen_as_it_is_whatever_the_limit(public_data, file):
    [part] = load_dataset(str(public_data / file), 1).parts
    assert np.array_equal(part.instances.unit_coordinates(), part.instances.coordinates)
