import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from routelab.errors import InputError
from routelab.instances.datasets import data_fingerprint, load_dataset

BOX = Path(__file__).with_name("box.vrp")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "more").mkdir()
    for name in ("box.vrp", "more/box.vrp", "more/OTHER.VRP", "._box.vrp"):
        shutil.copy(BOX, tmp_path / name)
    (tmp_path / "cut.vrp").write_text(BOX.read_text()[:180])
    (tmp_path / "notes.txt").write_text("not data")
    points = np.random.default_rng(0).random((2, 7, 2))
    np.savez(tmp_path / "set.npz", depot=points[:, 0], locs=points, demand=np.ones((2, 7)), capacity=3)
    return tmp_path


def test_a_folder_lists_what_it_refuses_and_keeps_the_rest(folder):
    dataset = load_dataset(str(folder))
    assert dataset.names == ["box.vrp", "OTHER", "more/box.vrp", "set/0", "set/1"]
    assert [part.instances.nodes for part in dataset.parts] == [4, 4, 4, 8]
    [refusal] = dataset.refused
    assert "cut.vrp" in refusal and "truncated" in refusal
    assert load_dataset(str(folder), 4).names == dataset.names[:4]


def test_a_folder_of_both_problems_needs_a_policy_to_choose(folder):
    np.savez(folder / "cities.npz", locs=np.zeros((1, 3, 2)))
    with pytest.raises(InputError, match="both cvrp and tsp"):
        load_dataset(str(folder))
    assert load_dataset(str(folder), problem="tsp").names == ["cities/0"]
    with pytest.raises(InputError, match=r"(?s)every file was refused.*OTHER\.VRP.*policy is for tsp"):
        load_dataset(str(folder / "more"), problem="tsp")


def test_the_fingerprint_follows_data_and_solutions_but_not_the_folders_place(folder, tmp_path_factory):
    seen = [data_fingerprint(str(folder))]
    assert data_fingerprint(str(shutil.copytree(folder, tmp_path_factory.mktemp("moved") / "data"))) in seen
    for name in ("box.sol", "optimal_values.txt", "cut.vrp"):
        (folder / name).write_text("changed")
        seen.append(data_fingerprint(str(folder)))
    assert len(set(seen)) == 4


@pytest.mark.parametrize("use", [load_dataset, data_fingerprint])
@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("standard:vrp20", "as in standard:cvrp20"),
        ("standrad:cvrp20", "one of standard, uniform"),
        ("uniform:tsp1", "limits are 2 and 2,000"),
        ("standard:cvrp2001", "limits are 1 and 2,000"),
        ("absent.vrp", "no such file"),
        ("", "names no data"),
        (__file__, "these files only"),
    ],
)
def test_bad_names(use, spec, cause):
    with pytest.raises(InputError, match=cause):
        use(spec)


def test_references_need_no_torch():
    program = "import sys, routelab.evaluation.references; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
