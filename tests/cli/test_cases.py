"""Small files modelled on what the field's tools write, scored as a user would."""

import csv
import shutil
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from routelab.cli.main import main
from routelab.instances.solutions import routes_of

CASES = Path(__file__).parents[1] / "cases"


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys, public_data):
    """Runs the command in a copy of a case's folder. TSP and CVRP stand for published policies."""
    monkeypatch.setenv("ROUTELAB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    policies = {
        name: str(public_data / f"checkpoints/pomo_amdkd/checkpoint-{name.lower()}-50.pt")
        for name in ("TSP", "CVRP")
    }

    def run(case, arguments):
        if not (tmp_path / case).exists():
            shutil.copytree(CASES / case, tmp_path / case)
        monkeypatch.chdir(tmp_path / case)
        words = [policies.get(word, word) for word in arguments.split()]
        options = ["--engine", "plain", "--device", "cpu", "--out", "scores.parquet"]
        monkeypatch.setattr(sys, "argv", ["routelab", "evaluate", *options, *words])
        with pytest.raises(SystemExit) as stop:
            main()
        scores = None if stop.value.code else pq.read_table("scores.parquet").to_pydict()
        return scores, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("case", "arguments", "references", "source"),
    [
        ("lkh-cvrp-tour", "CVRP bow.vrp --reference bow.tour", [240], "bow.tour"),
        ("solutions-folder", "CVRP set", [240], "bow.sol"),
        ("harmless-vehicles", "TSP box.vrp", [140], None),
        ("harmless-vehicles", "CVRP bow.vrp", [240], None),
        ("text-sets", "TSP tsp4.txt", [1.4], "tsp4.txt"),
        ("text-sets", "CVRP vrp4.txt", [2.4], "vrp4.txt"),
        ("gzip", "TSP box.tsp.gz", [140], None),
        ("addresses", "CVRP stops.csv --capacity 2", [240], None),
        (
            "reference-tables",
            "CVRP standard:cvrp10 --limit 3 --reference shuffled.csv",
            [4.1, 4.2, 4.3],
            None,
        ),
    ],
)
def test_a_case_gives_its_references(evaluate, case, arguments, references, source):
    scores, output = evaluate(case, arguments)
    assert scores["reference"] == pytest.approx(references), output
    assert source in (None, scores["reference_source"][0])


@pytest.mark.parametrize(
    ("case", "arguments", "cause"),
    [
        ("rl4co-checkpoint", "tensors.ckpt box.tsp", "tensors.ckpt: seems to come from rl4co"),
        (
            "reference-tables",
            "CVRP standard:cvrp10 --limit 3 --reference bad_cell.csv",
            "bad_cell.csv: line 3",
        ),
        ("addresses", "CVRP stops.csv", "give --capacity Q"),
        ("addresses", "CVRP stops.csv --capacity 2 --problem ovrp", "--problem ovrp: the policy is for cvrp"),
        ("harmless-vehicles", "CVRP bow.vrp --capacity 3", "only a table of stops takes a capacity"),
        ("gzip", "TSP box.tsp.gz --assume heads=7", "7 heads do not divide"),
        ("gzip", "TSP box.tsp.gz --assume norm=batch", "its norm is instance, not batch"),
        ("gzip", "TSP box.tsp.gz --assume layers=3", "'layers' is none of"),
    ],
)
def test_a_case_is_refused_with_its_cause(evaluate, case, arguments, cause):
    scores, output = evaluate(case, arguments)
    assert scores is None
    assert cause in " ".join(output.split())


def test_ams_training_checkpoint_scores_as_its_weights_alone(evaluate):
    options = "box.tsp uniform:tsp9 --limit 20 --reference none"
    whole, _ = evaluate("am-rollout-checkpoint", f"epoch-0.pt {options}")
    alone, _ = evaluate("am-rollout-checkpoint", f"weights-only.pt {options}")
    assert whole["tour"] == alone["tour"]


def test_what_is_assumed_is_printed_until_the_user_says_it(evaluate):
    assert "heads=8, logit_clip=10.0" in evaluate("gzip", "TSP box.tsp.gz --reference none")[1]
    assert "heads" not in evaluate("gzip", "TSP box.tsp.gz --reference none --assume heads=4")[1]


def test_tours_name_each_vehicles_stops_and_stay_text(evaluate):
    evaluate("addresses", "CVRP stops.csv --capacity 2 --reference none")
    Path("stops.csv").write_text(Path("stops.csv").read_text().replace("Mill", "=Mill"))
    scores, _ = evaluate("addresses", "CVRP stops.csv --capacity 2 --reference none --tours .")
    with Path("stops.routes.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file, delimiter=";"))
    names = ["Depot", "Bäckerei", "School", "'=Mill", "Farm"]
    for vehicle, route in enumerate(routes_of(scores["tour"][0]), 1):
        visits = [row["name"] for row in rows if row["vehicle"] == str(vehicle)]
        assert visits == [names[node] for node in [0, *route, 0]]
