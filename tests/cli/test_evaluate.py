import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from matplotlib.image import imread

from routelab.cli.main import main
from routelab.config.run import ModelSettings
from routelab.evaluation.policy_files import save_policy
from routelab.instances.datasets import load_dataset
from routelab.policy.policy import Policy
from routelab.problems.checker import checked_costs
from routelab.solvers.models import VehicleRouting

BOX = Path(__file__).parents[1] / "instances" / "box.vrp"


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    """Runs the command in a folder that holds cvrp.pt, tsp.pt and data/box.vrp."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ROUTELAB_CACHE", "cache")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    settings = ModelSettings(width=16, heads=2, head_width=8, layers=1, feed_forward=16)
    for problem in ("cvrp", "tsp"):
        save_policy(Policy(problem, settings), tmp_path / f"{problem}.pt")
    Path("data").mkdir()
    shutil.copy(BOX, "data")

    def run(arguments):
        options = ["--engine", "plain", "--device", "cpu"]
        monkeypatch.setattr(sys, "argv", ["routelab", "evaluate", *options, *arguments.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, "".join(capsys.readouterr())

    return run


def test_every_gap_records_its_reference_data_and_decoding(evaluate):
    Path("data/cut.vrp").write_text(BOX.read_text()[:150])
    Path("data/box.sol").write_text("Route #1: 1\nRoute #2: 2 3\nCost 170")
    code, output = evaluate("cvrp.pt data uniform:cvrp6 --limit 3 --augment 8 --out new/scores.parquet")
    assert code == 0
    assert "refused: data/cut.vrp" in output and "states 170 and costs 180" in output
    rows = pq.read_table("new/scores.parquet").to_pylist()
    assert [row["instance"] for row in rows] == ["box", "0", "1", "2"]
    assert rows[0]["reference"] == 180
    for row in rows:
        dataset = load_dataset(row["data"], 3)
        instance = dataset.parts[0].instances[np.array([dataset.names.index(row["instance"])])]
        assert row["cost"] == checked_costs(instance, np.array([row["tour"]]))[0]
        assert row["gap"] == pytest.approx(100 * (row["cost"] / row["reference"] - 1))
        assert (row["dataset_hash"], row["decoding"]) == (dataset.digest, "multistart x8")
        assert row["reference_source"].startswith("PyVRP")
    assert f"mean gap        {np.mean([row['gap'] for row in rows[1:]]):.3f}%" in output


@pytest.mark.parametrize("problem", ["cvrp", "tsp"])
def test_a_saved_tour_reads_back_with_its_cost_and_is_drawn(evaluate, problem):
    command = f"{problem}.pt uniform:{problem}7 --limit 1"
    assert evaluate(f"{command} --reference none --tours tours --draw pictures")[0] == 0
    assert imread("pictures/0.png").std() > 0
    assert "mean gap        0.000%" in evaluate(f"{command} --reference tours/0.sol")[1]


def test_costs_come_first_and_ctrl_c_keeps_the_scores_and_the_solved_references(evaluate, monkeypatch):
    solve, solved = VehicleRouting.solve, []

    def interrupt_the_third(model, iterations):
        solved.append(pq.read_table("scores.parquet"))
        if len(solved) == 3:
            raise KeyboardInterrupt
        return solve(model, iterations)

    monkeypatch.setattr(VehicleRouting, "solve", interrupt_the_third)
    command = "cvrp.pt uniform:cvrp6 uniform:cvrp7 --limit 3 --out scores.parquet"
    code, output = evaluate(command)
    assert code == 130 and output.count("mean cost  ") == 2 and "(on these 2, whose mean cost is" in output
    assert (len(solved[0]), solved[0]["cost"].null_count, solved[0]["gap"].null_count) == (6, 0, 6)
    kept = pq.read_table("scores.parquet")
    assert kept["gap"].is_valid().to_pylist() == [True, True, False, False, False, False]
    code, output = evaluate(command)
    assert code == 0 and "solving 1 references for uniform:cvrp6" in output
    assert pq.read_table("scores.parquet")[:2].equals(kept[:2]) and len(solved) == 7


def test_without_references_gaps_are_null(evaluate):
    assert evaluate("tsp.pt standard:tsp5 --limit 2 --reference none --out scores.parquet")[0] == 0
    table = pq.read_table("scores.parquet")
    assert table["reference"].null_count == table["gap"].null_count == len(table) == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("tsp.pt data/box.vrp", "box.vrp: it holds cvrp data, and the policy is for tsp"),
        ("cvrp.pt data standard:tsp20", "standard:tsp20: it holds tsp data"),
        ("absent.pt data", "absent.pt"),
        ("cvrp.pt data --decode beam", "--decode: 'beam' is not"),
        ("cvrp.pt data --augment 4", "--augment: should be 1 or 8"),
        ("cvrp.pt data --limit 0", "--limit"),
        ("cvrp.pt data --temperature 2", "only to --decode sample:N"),
        ("cvrp.pt data --reference absent.csv", "absent.csv: there is no such file"),
        ("cvrp.pt data --engine fast", "--engine fast"),
        ("cvrp.pt data --device cuda:99", "--device cuda:99"),
        ("cvrp.pt data --out cvrp.pt", "ends in .parquet"),
        ("cvrp.pt data --draw cvrp.pt/pictures", "not a folder"),
        ("cvrp.pt data --tours data", "choose a folder without instances"),
    ],
)
def test_bad_input_exits_2_with_nothing_started(evaluate, arguments, cause):
    code, output = evaluate(arguments)
    assert code == 2 and cause in output
    assert not Path("cache").exists()
