"""Whole searches on a real Ray."""

import contextlib
from collections import Counter

import optuna
import pandas as pd
import psutil
import pytest

from routelab.tracking.store import Store, sqlite_uri
from tests.study_fixtures import finish, start, wait_until


def test_a_search_trains_its_best_trial_on_fresh_seeds(with_store, routelab):
    search = "search={trials: 3, untuned: off, pruner: none, space: {train.lr: {log: [1e-5, 1e-2]}}}"
    command = ["launch", "run.yaml", "--out", str(with_store), "--set", search, "--set", "seeds=2"]
    command += ["--set", "run.budget.instances=64"]
    command += ["--set", "test=[{data: 'uniform:cvrp6', limit: 4, reference: none}]"]
    code, output = finish(start(*command))
    assert code == 0, output

    trials, runs = (pd.read_parquet(with_store / "report" / f"{name}.parquet") for name in ("trials", "runs"))
    assert trials["state"].tolist() == ["COMPLETE"] * 3
    assert trials["train.lr"].nunique() == 3
    [best] = trials[trials["best"]].to_dict("records")
    assert best["value"] == trials["value"].min()
    assert runs[["seed", "status"]].to_numpy().tolist() == [[0, "finished"], [1, "finished"]]
    store = Store(sqlite_uri(with_store / "mlflow.db"))
    finals = store.client.search_runs([store.experiment_id("run")], "tags.role = 'evidence'")
    assert [float(run.data.params["train.lr"]) for run in finals] == [best["train.lr"]] * 2
    assert "Nothing to train or score" in routelab(*command, "--dry-run")[1]


@pytest.mark.slow
def test_a_killed_search_ends_with_the_trials_asked_for_and_one_mlflow_run_each(
    workplace, with_store, routelab
):
    search = "search={trials: 6, space: {train.lr: {log: [1e-5, 1e-2]}}}"
    command = ["launch", "tiny.yaml", "--out", str(with_store), "--set", search]
    command += ["--set", "run.budget.instances=1280", "--set", "run.validation.points=4"]
    launch = start(*command)
    wait_until(lambda: len(list(with_store.glob("runs/*/journal.jsonl"))) >= 5, launch)
    daemons = psutil.Process(launch.pid).children(recursive=True)
    launch.kill()
    launch.wait()
    launch.stdout.close()
    try:
        assert "Trials to run" in routelab(*command, "--dry-run")[1]
        code, output = finish(start(*command))
    finally:
        for daemon in daemons:
            with contextlib.suppress(psutil.Error):
                daemon.kill()
    assert code == 0, output
    assert "Own and Best are the validation costs" in output

    url = sqlite_uri(with_store / "optuna.db")
    for name in optuna.get_all_study_names(url):
        states = Counter(trial.state.name for trial in optuna.load_study(study_name=name, storage=url).trials)
        assert states["COMPLETE"] + states["PRUNED"] == states.total() == 6
    trials = pd.read_parquet(with_store / "report" / "trials.parquet")
    assert trials.groupby("arm").size().to_dict() == {"regret=off": 6, "regret=on": 6}
    store = Store(sqlite_uri(with_store / "mlflow.db"))
    runs = store.client.search_runs([store.experiment_id("tiny")])
    tuning = [run for run in runs if run.data.tags["role"] == "tuning"]
    assert sorted(run.data.tags["routelab.key"] for run in tuning) == sorted(trials["run_key"])
    assert "RUNNING" not in {run.info.status for run in runs}
    best = trials[trials["best"]].set_index("arm")["train.lr"]
    finals = [run.data for run in runs if run.data.tags["role"] == "evidence"]
    assert [float(run.params["train.lr"]) == best[run.tags["arm"]] for run in finals] == [True] * 4
    assert "Nothing to train or score" in routelab(*command)[1]
