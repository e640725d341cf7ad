"""What MLflow's UI is given to show."""

import json

from routelab.tracking.mirror import STEP_UNIT_TAG
from routelab.tracking.reader import open_study
from routelab.tracking.view import ARMS_VIEW, VIEW_TAG, view_tags
from tests.synthetic_study import TEST, plan, write_run, write_study

PAIR = plan({"model.regret": ["off", "on"]}, seeds=1)


def history(study, key, metric):
    return {
        p.step: p.value for p in study.store.client.get_metric_history(study.runs[key].info.run_id, metric)
    }


def view(study):
    tags = study.store.experiment("demo").tags
    return json.loads(json.loads(tags[VIEW_TAG + ARMS_VIEW])["state"])


def test_names_differ_in_their_first_characters_and_the_view_finds_the_groups(with_store):
    study = open_study(write_study(with_store, plan(seeds=2)).path, None, None)
    runs = [run for run in study.runs.values() if run.data.tags["role"] == "evidence"]
    groups = sorted({run.data.tags["group"] for run in runs})
    assert groups[:2] == ["#1 regret=off, q_last (control)", "#2 regret=off, q2+q_last"]
    assert len({run.info.run_name[:5] for run in runs}) == 8
    assert list(view(study)["groupsExpanded"]) == [f"tag.group.{group}" for group in groups]
    found = study.store.client.search_runs(
        [study.experiment.experiment_id], view(study)["searchFilter"], order_by=[view(study)["orderByKey"]]
    )
    assert [run.info.run_name for run in found] == sorted(run.info.run_name for run in runs)


def test_the_curve_counts_instances_and_leaves_out_the_untrained_start(with_store):
    study, key = open_study(write_study(with_store, PAIR).path, None, None), PAIR.arms[0].run_keys[0]
    assert sorted(history(study, key, "validation/cost")) == list(range(64, 513, 64))
    assert list(history(study, key, "start/validation_cost")) == [0]
    assert view(study)["compareRunCharts"][0]["scaleType"] == "log"


def test_a_negative_cost_is_not_hidden_and_a_prize_is_positive(with_store):
    folder, key = write_study(with_store, PAIR, lambda *_: -200.0), PAIR.arms[0].run_keys[0]
    assert view(open_study(folder.path, None, None))["compareRunCharts"][0]["scaleType"] == "linear"
    write_study(with_store, PAIR.model_copy(update={"maximises": "prize"}), lambda *_: -200.0, started_ms=1)
    study = open_study(folder.path, None, None)
    assert history(study, key, "validation/prize")[512] == 6
    assert 5.9 < study.runs[key].data.metrics["test/prize/cvrp20 multistart a1b2c3"] < 6.1


def test_an_experiment_that_began_in_optimiser_steps_keeps_them(with_store):
    folder, key = write_study(with_store, PAIR, lambda *_: None), PAIR.arms[0].run_keys[0]
    study = open_study(folder.path, None, None)
    study.store.client.delete_experiment_tag(study.experiment.experiment_id, STEP_UNIT_TAG)
    write_run(folder, PAIR.arms[0], 0)
    study = open_study(folder.path, None, None)
    assert sorted(history(study, key, "train/cost")) == list(range(9))


def test_the_largest_studys_view_fits_in_a_tag():
    tests = [TEST.model_copy(update={"name": f"{number}研" * 50}) for number in range(100)]
    manifest = plan(arms=[f'{number}"' + '"' * 96 for number in range(256)], seeds=1, tests=tests)
    (tag,) = view_tags(manifest, 0, logarithmic=True).values()
    assert len(tag) <= 20_000
