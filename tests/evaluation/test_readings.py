"""A test keeps the key that commit 03164af gave it, unless that commit misread its files."""

import pickle
from pathlib import Path

import pytest

from routelab.config.scoring import ScoringSettings
from routelab.study.keys import scoring_key

WIDE = [[[0, 0.05], [0.95, 0.5], [0.5, 1]], [[0.1, 0.1], [0.9, 0.2], [0.5, 0.8]]]
TSP = "TYPE: TSP\nDIMENSION: 2\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 {} 0\n"


def towns(shift, scale):
    return pickle.dumps([[[shift + scale * x, shift + scale * y] for x, y in town] for town in WIDE], 2)


@pytest.mark.parametrize(
    ("name", "content", "released_key", "kept"),
    [
        ("costs.csv", b"cost\n4.1\n4.2\n4.3\n", "90fd5421d6ee37e0", True),
        ("costs.csv", b"instance,cost\n2,4.3\n0,4.1\n1,4.2\n", "2c2969ef441417a3", True),
        ("costs.csv", b"id,cost\n0,4.1\n1,4.2\n2,4.3\n4,4.5\n3,4.4\n", "f36ceb50e3a53068", True),
        ("costs.csv", b"id,cost\n2,4.3\n0,4.1\n1,4.2\n", "6ec0cdc3bd0b765e", False),
        ("costs.csv", b",cost\n2,4.3\n0,4.1\n1,4.2\n", "7418756ddf354047", False),
        ("set.pkl", towns(0, 1), "14d9a98c7e013767", True),
        ("set.pkl", towns(5.5, 1e-3), "e5bafbfe8288bc87", True),
        ("set.pkl", towns(0.5, 1e-3), "ba31f4a82614a1d7", False),
        ("town.tsp", TSP.format(30).encode(), "a39d0bdea68ff88d", True),
        ("town.tsp", TSP.format(0.3).encode(), "21bea439904e4e8b", False),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_only_scores_from_a_misread_file_go_stale(tmp_path, monkeypatch, name, content, released_key, kept):
    monkeypatch.chdir(tmp_path)
    Path(name).write_bytes(content)
    given = {"data": "standard:cvrp10", "reference": name} if name == "costs.csv" else {"data": name}
    assert (scoring_key(ScoringSettings(limit=3, **given)) == released_key) == kept
