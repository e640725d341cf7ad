"""What a study has left behind."""

import pandas as pd

from routelab.study.folder import RunFolder
from routelab.study.run_files import read_journal, read_record
from routelab.tracking.store import Store

ADDRESS = "192.0.2.1"  # of the namespace's loopback device: Ray joins no nodes over 127.0.0.1


def runs(folder):
    return [RunFolder(path) for path in sorted(folder.glob("runs/*/"))]


def statuses(folder):
    return [record.status for run in runs(folder) if (record := read_record(run))]


def points(folder):
    return sum(len(read_journal(run)) for run in runs(folder))


def costs(folder):
    table = pd.read_parquet(folder / "report" / "instances.parquet")
    return table.set_index(["arm", "seed", "instance"])["cost"].to_dict()


def assert_mirrored(folder, uri, name):
    """One finished MLflow run for each run, with each point of its journal once."""
    store = Store(uri)
    tracked = store.client.search_runs([store.experiment_id(name)])
    assert "RUNNING" not in {run.info.status for run in tracked}
    by_key = store.runs(store.experiment_id(name))
    assert len(tracked) == len(by_key)
    for files in runs(folder):
        info = by_key[files.path.name].info
        assert info.status == "FINISHED"
        for metric in ("train/cost", "validation/cost"):
            history = sorted((p.step, p.value) for p in store.client.get_metric_history(info.run_id, metric))
            assert len({step for step, _ in history}) == len(history) > 0
            journal = [entry.metrics[metric] for entry in read_journal(files)[1:] if metric in entry.metrics]
            assert [value for _, value in history] == journal
