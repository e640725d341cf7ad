import itertools
import json
import shutil
import time

import pytest

from routelab.errors import InputError
from routelab.tracking import recorder as recording
from routelab.tracking import store as storing
from routelab.tracking.leftovers import send_leftovers
from routelab.tracking.location import store_uri
from routelab.tracking.reader import open_study
from routelab.tracking.recorder import Recorder
from routelab.tracking.store import Store
from tests.synthetic_study import TEST, plan, run_key, save, write_run, write_study

PAIR = plan({"model.regret": ["off", "on"]}, seeds=1)
OFF, ON = PAIR.arms


def record(folder, uri=None):
    with Recorder(folder, uri) as recorder:
        pass
    assert recorder.problem is None


def stored(folder, uri=None):
    """The client, and every training run in the store, repeated ones too."""
    store = Store(store_uri(folder, uri))
    runs = store.client.search_runs([store.experiment_id("demo")])
    return store.client, [run for run in runs if run.data.tags["routelab.key"] != "study"]


def steps(client, run):
    """MLflow's steps count instances, of which a batch has 64."""
    return [point.step // 64 for point in client.get_metric_history(run.info.run_id, "train/cost")]


def eventually(condition):
    for _ in range(600):
        if condition():
            return
        time.sleep(0.1)
    pytest.fail("it never happened")


def test_a_new_store_gets_parameters_tags_curves_and_artifacts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = write_study(tmp_path / "new study", PAIR)
    record(folder)
    client, runs = stored(folder)
    (run,) = [run for run in runs if run.data.tags["arm"] == "regret=on"]
    assert run.info.status == "FINISHED"
    assert run.data.params.items() >= {"model.regret": "on", "problem.size": "20", "seed": "0"}.items()
    assert run.data.tags.items() >= {"factor.model.regret": "on", "role": "evidence", "engine": "cpu"}.items()
    assert run.data.metrics["test/gap/cvrp20 multistart a1b2c3"] == pytest.approx(5.0)
    assert steps(client, run) == list(range(9))
    assert {file.path for file in client.list_artifacts(run.info.run_id)} >= {"policy.pt", "scores"}
    assert [path.name for path in tmp_path.iterdir()] == ["new study"]


def test_a_writer_killed_after_any_call_leaves_no_repeat(with_store, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(method):
        def call(*arguments, **options):
            result = method(*arguments, **options)
            if next(calls) == fatal_call:
                raise Killed
            return result

        return call

    for name in ("create_experiment", "create_run", "log_batch", "set_terminated"):
        monkeypatch.setattr(storing.MlflowClient, name, dying(getattr(storing.MlflowClient, name)))
    folder = write_study(with_store, PAIR)

    kills = 0
    for fatal_call in itertools.cycle([0, 1, 2]):  # noqa: B007
        calls = itertools.count()
        try:
            send_leftovers(folder, None)
            break
        except Killed:
            kills += 1
    client, runs = stored(folder)
    assert kills >= 6
    assert [(run.info.status, steps(client, run)) for run in runs] == [("FINISHED", list(range(9)))] * 2


def test_a_resumed_run_continues_in_the_same_mlflow_run(with_store, monkeypatch):
    monkeypatch.setattr(recording, "PAUSE_SECONDS", 0.05)
    folder = write_study(with_store, PAIR, gap=lambda *_: None)
    files = write_run(folder, OFF, 0, steps=3, of_steps=8, status="running")
    files.journal.write_text(files.journal.read_text() + '{"step": 4, "instances_s')
    record(folder)
    client, (run,) = stored(folder)
    assert (run.info.status, steps(client, run)) == ("KILLED", [0, 1, 2, 3])

    with Recorder(folder, None) as recorder:
        write_run(folder, OFF, 0, steps=6, of_steps=8, status="running")
        recorder.changed(run_key(OFF.name, 0))
        eventually(lambda: client.get_run(run.info.run_id).info.status == "RUNNING")
        eventually(lambda: open_study(folder.path, None, None).record(OFF.run_keys[0]).status == "running")
        write_run(folder, OFF, 0)
    _, (resumed,) = stored(folder)
    assert (resumed.info.run_id, resumed.info.status) == (run.info.run_id, "FINISHED")
    assert steps(client, resumed) == list(range(9))


def test_metrics_arrive_whatever_they_are_called(with_store):
    folder = write_study(with_store, PAIR)
    names = {
        "a//b": "a__b",
        "/c": "_c",
        "d/": "d_",
        "../e": "___e",
        "f/./g": "f___g",
        "": "_",
        "h@1/i": "h_1/i",
    }
    journal = folder.run(ON.run_keys[0]).journal
    entry = json.loads(journal.read_text().splitlines()[-1])
    journal.write_text(json.dumps(entry | {"metrics": dict.fromkeys(names, 1.0)}) + "\n")
    record(folder)
    (run,) = [run for run in stored(folder)[1] if run.data.tags["arm"] == ON.name]
    assert run.data.metrics.keys() >= set(names.values())


def test_statuses_and_roles(with_store):
    folder = write_study(with_store, PAIR, gap=lambda *_: None)
    write_run(folder, OFF, 0, status="failed", reason="diverged at step 3")
    write_run(folder, ON, 0, status="interrupted")
    write_run(folder, ON, 7, status="pruned", role="tuning")
    write_run(folder, ON, 8)
    record(folder)
    assert {
        (run.data.tags["role"], run.info.status, run.data.tags.get("reason")) for run in stored(folder)[1]
    } == {
        ("evidence", "FAILED", "diverged at step 3"),
        ("evidence", "KILLED", None),
        ("tuning", "KILLED", None),
        ("superseded", "FINISHED", None),
    }
    assert [run.data.tags["arm"] for run in stored(folder)[1]].count(ON.name) == 1


def test_a_renamed_arm_keeps_its_run_under_the_new_labels(with_store):
    folder = write_study(with_store, PAIR)
    record(folder)
    renamed = OFF.model_copy(update={"name": "plain", "levels": {"train.lr": "1e-4"}})
    update = {"arms": [renamed], "control": "plain", "factors": {"train.lr": ["1e-4"]}}
    save(folder.manifest, PAIR.model_copy(update=update))
    record(folder)
    (run,) = [run for run in stored(folder)[1] if run.data.tags["role"] == "evidence"]
    assert run.info.run_name == "#1 s0 plain (control)"
    assert [tag for tag in run.data.tags if tag.startswith("factor.")] == ["factor.train.lr"]


def test_a_key_trained_again_gets_a_new_run(with_store):
    folder, key = write_study(with_store, PAIR), ON.run_keys[0]
    record(folder)
    for later, outcome in enumerate([{"gap": 8.0}, {"status": "failed", "steps": 2}]):
        shutil.rmtree(folder.run(key).path)
        write_run(folder, ON, 0, started_ms=1_800_000_000_000 + later, **outcome)
        study = open_study(folder.path, None, None)
    assert (study.record(key).status, study.scores(key, TEST.key, ["gap"])) == ("failed", None)
    client, runs = stored(folder)
    assert [
        (
            run.data.tags["role"],
            run.data.metrics.get("test/gap/cvrp20 multistart a1b2c3"),
            len(steps(client, run)),
        )
        for run in runs
        if run.data.tags["routelab.key"] == key
    ] == [("evidence", None, 3), ("superseded", pytest.approx(8), 9), ("superseded", pytest.approx(5), 9)]


def test_a_relative_store_is_found_again_from_elsewhere(with_store, tmp_path, monkeypatch):
    monkeypatch.chdir(with_store)
    folder = write_study(tmp_path / "other", PAIR, gap=lambda *_: None)
    record(folder, "sqlite:///mlflow.db")
    monkeypatch.chdir(tmp_path)
    record(write_study(folder.path, PAIR))
    assert len(stored(folder, f"sqlite:///{with_store}/mlflow.db")[1]) == 2
    assert list(tmp_path.rglob("mlflow.db")) == [with_store / "mlflow.db"]


def test_damaged_files_neither_block_reading_nor_replace_good_copies(with_store, caplog):
    folder, key = write_study(with_store, PAIR), ON.run_keys[0]
    record(folder)
    write_run(folder, ON, 7, role="tuning").record.write_bytes(b"")
    scores = folder.run(key).scores(TEST.key)
    scores.write_bytes(scores.read_bytes()[:100])
    assert len(open_study(folder.path, None, None).scores(key, TEST.key, ["gap"])) == 10
    assert f"{scores}: damaged" in caplog.text
    assert "run.json: not valid JSON" in caplog.text
    shutil.rmtree(with_store / "mlflow.artifacts")
    with pytest.raises(InputError, match=r"move its mlflow\.db away"):
        open_study(folder.path, None, None)


def test_a_damaged_record_is_named_and_holds_back_nothing(with_store):
    folder = write_study(with_store, PAIR)
    damaged = folder.run(min(OFF.run_keys[0], ON.run_keys[0])).record
    damaged.write_text('{"format_version": 99}')
    with Recorder(folder, None) as recorder:
        pass
    assert f"{damaged}: format 99 comes from a newer routelab" in recorder.problem
    assert len(stored(folder)[1]) == 1


@pytest.mark.parametrize("name", ["a b", "100%25 ?x=1 #y", "研究 'q' $(x) @:;&"])
def test_a_moved_folder_reads_and_writes_its_own_artifacts(with_store, tmp_path, name):
    record(write_study(with_store, PAIR, gap=lambda arm, _: None if arm else 5.0))
    moved = write_study(shutil.move(with_store, tmp_path / name), PAIR)
    study = open_study(moved.path, None, None)
    assert [len(study.scores(arm.run_keys[0], TEST.key, ["gap"])) for arm in PAIR.arms] == [10, 10]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_reading_follows_page_tokens(with_store, monkeypatch):
    monkeypatch.setattr(storing, "RUNS_PER_PAGE", 2)
    folder = write_study(with_store, plan(seeds=1))
    record(folder)
    assert len(open_study(None, store_uri(folder, None), "demo").runs) == 5


def test_unknown_empty_and_deleted_studies_are_explained(with_store, tmp_path):
    folder = write_study(with_store, PAIR)
    record(folder)
    uri, (client, runs) = store_uri(folder, None), stored(folder)
    client.create_experiment("foreign")
    with pytest.raises(InputError, match=r"no study 'dmeo'.*demo"):
        open_study(None, uri, "dmeo")
    with pytest.raises(InputError, match="holds no routelab study"):
        open_study(None, uri, "foreign")
    with pytest.raises(InputError, match="no study here"):
        open_study(tmp_path, None, None)
    with pytest.raises(InputError, match="no such MLflow store"):
        open_study(None, storing.sqlite_uri(tmp_path / "typo.db"), "demo")
    assert not (tmp_path / "typo.db").exists()
    client.delete_experiment(runs[0].info.experiment_id)
    with pytest.raises(InputError, match="was deleted"):
        open_study(None, uri, "demo")
