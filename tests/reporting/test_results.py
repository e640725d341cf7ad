import numpy as np
import pyarrow.parquet as pq
import pytest
from scipy import stats

from routelab.errors import InputError
from routelab.reporting.display import verdict_text
from routelab.reporting.findings import caveats, findings, headline, partial_notice
from routelab.reporting.results import load_results
from routelab.study.run_files import read_record
from routelab.tracking.reader import open_study
from tests.synthetic_study import TEST, plan, save, write_run, write_study

GAPS = np.array([[5.0, 6.0, 7.0], [5.1, 5.8, 7.2], [4.0, 5.05, 5.98], [4.6, 5.3, 6.75]])
PAIR = {"model.regret": ["off", "on"]}


def test_a_grid_agrees_with_scipy_and_ignores_runs_outside_the_plan(with_store):
    manifest = plan()
    folder = write_study(with_store, manifest, lambda arm, seed: GAPS[arm, seed])
    write_run(folder, manifest.arms[0], 0, gap=99, key="superseded")
    write_run(folder, manifest.arms[1], 0, gap=-99, key="trial", role="tuning")
    results = load_results(with_store)

    assert (len(results.runs), len(results.instances), len(results.curves)) == (12, 120, 12 * 9 * 6)
    assert results.arms["gap"].tolist() == pytest.approx(GAPS.mean(1))
    assert results.arms["model.regret"].tolist() == ["off", "off", "on", "on"]
    for row, gaps in zip(results.comparisons.itertuples(), GAPS[1:], strict=True):
        test = stats.ttest_rel(gaps, GAPS[0])
        assert (row.ci_low, row.ci_high, row.p_value) == pytest.approx(
            (*test.confidence_interval(), test.pvalue)
        )
    assert results.comparisons["verdict"].tolist() == ["inconclusive", "better", "inconclusive"]
    assert results.comparisons["seeds_needed"].notna().tolist() == [True, False, True]
    costs = results.instances.pivot_table("cost", ["seed", "instance"], "arm")
    assert results.comparisons["won"][1] == (costs[manifest.arms[2].name] < costs[manifest.control]).mean()
    interaction = results.effects.set_index("effect").loc["model.regret x model.query"]
    assert interaction["estimate"] == pytest.approx((GAPS[3] - GAPS[2] - GAPS[1] + GAPS[0]).mean())
    assert interaction["verdict"] == "detected"
    assert headline(results, TEST.name).startswith("“regret=on, query=q_last” is better than the control")
    assert "2 settings (model.query, model.regret)" in " ".join(caveats(results))
    assert partial_notice(results) is None


def test_a_failed_or_missing_seed_shows_in_every_table(with_store):
    manifest = plan(PAIR, seeds=4)
    folder = write_study(with_store, manifest, lambda arm, seed: None if arm and seed > 1 else 5.0 - arm)
    write_run(folder, manifest.arms[1], 2, status="failed", reason="diverged")
    results = load_results(with_store)
    for name in results.tables.keys() - {"trials", "budgets"}:
        shown = " ".join(getattr(results, name)["missing"].dropna())
        assert "seed 2 failed: diverged" in shown, name
        assert "seed 3 missing: not started" in shown, name
    assert results.comparisons[["seeds", "verdict"]].values.tolist() == [[2, "incomplete"]]
    assert partial_notice(results) == "Partial report: 2 of 8 runs lack results (1 failed, 1 missing)."


def test_one_seed_gives_no_interval_and_no_verdict(with_store):
    write_study(with_store, plan(PAIR, seeds=1), lambda arm, _: 5.0 - arm)
    results = load_results(with_store)
    assert results.comparisons[["ci_low", "p_adjusted", "verdict"]].isna().all(axis=None)
    assert findings(results, TEST.name) == ["“regret=on” scored 1.00 gap points lower with the one seed."]


def test_an_arm_twice_as_slow_is_read_at_half_of_its_curve(with_store):
    manifest = plan(PAIR, seeds=2)
    folder = write_study(with_store, manifest, lambda arm, _: None if arm else 5.0)
    for seed in manifest.seeds:
        write_run(folder, manifest.arms[1], seed, pace=2.0)
    results = load_results(with_store)
    slow = results.training.iloc[1]
    assert (slow["train_seconds"], slow["equal_seconds"]) == (16, 8)
    assert slow["equal_time_difference"] == pytest.approx(2 * 0.5**3)
    assert slow["late_improvement"] == pytest.approx(100 * 2 * 0.25**3 / (6.3 + 2 * 0.25**3))
    notes = " ".join(caveats(results))
    assert "Still improving at the end: every arm" in notes
    assert "2 times as long" in notes


@pytest.mark.parametrize(("name", "value"), [("engine", "plain"), ("device", "NVIDIA H100")])
def test_time_lost_to_an_engine_or_device_is_not_put_down_to_the_arm(with_store, name, value):
    manifest = plan(PAIR, seeds=2)
    folder = write_study(with_store, manifest)
    for seed in manifest.seeds:
        files = write_run(folder, manifest.arms[1], seed, pace=2.6)
        record = read_record(files)
        save(files.record, record.model_copy(update={"provenance": record.provenance | {name: value}}))
    results = load_results(with_store)
    assert results.training[["equal_seconds", "equal_time_difference"]].isna().all(axis=None)
    notes = " ".join(caveats(results))
    assert f"“regret=on” trained with {name} {value} and the control with {name} cpu" in notes
    assert "times as long" not in notes


def test_percentages_of_a_negative_cost_keep_their_sign(with_store):
    folder = write_study(with_store, plan(PAIR, seeds=2, margin=5), lambda *_: -200.0)  # costs near -6
    for path in folder.runs.glob("*/scores/*.parquet"):
        table = pq.read_table(path)
        pq.write_table(table.set_column(3, "gap", [[None, *table["gap"].to_pylist()[1:]]]), path)
    results = load_results(with_store)
    fall = 2 * 0.25**3
    assert results.training["late_improvement"].tolist() == pytest.approx([100 * fall / (6 - fall)] * 2)
    assert "Still improving at the end: every arm" in " ".join(caveats(results))
    assert results.comparisons["margin"][0] == pytest.approx(0.3, abs=0.01)


def test_arms_validated_differently_are_not_compared_at_equal_time(with_store):
    write_study(with_store, plan({"problem.size": ["10", "20"]}, seeds=2))
    results = load_results(with_store)
    assert results.training["equal_seconds"].isna().all()
    assert "not comparable" in " ".join(caveats(results))


def test_a_factor_named_like_a_column_gets_its_own(with_store):
    write_study(with_store, plan({"engine": ["plain", "auto"]}, seeds=1))
    runs = load_results(with_store).runs
    assert runs[["factor.engine", "engine"]].values.tolist() == [["plain", "cpu"], ["auto", "cpu"]]


def test_costs_are_compared_when_an_instance_has_no_reference(with_store):
    folder = write_study(
        with_store, plan(PAIR, seeds=2, margin=5), lambda arm, seed: 5.0 + (10 + seed / 100) * arm
    )
    for path in folder.runs.glob("*/scores/*.parquet"):
        table = pq.read_table(path)
        pq.write_table(table.set_column(3, "gap", [[None, *table["gap"].to_pylist()[1:]]]), path)
    (row,) = load_results(with_store).rows("comparisons")
    assert (row["measure"], row["difference"]) == ("cost", pytest.approx(0.6, abs=0.02))
    assert (row["margin"], row["verdict"]) == (pytest.approx(0.05 * 6.3, abs=0.01), "worse")


def test_scores_of_different_instances_are_refused(with_store):
    manifest = plan(PAIR, seeds=1)
    write_run(write_study(with_store, manifest), manifest.arms[1], 0, instances=5)
    with pytest.raises(InputError, match="different instances"):
        load_results(with_store)


def test_seeds_that_do_not_vary_give_no_interval_and_no_verdict(with_store):
    write_study(with_store, plan(PAIR), lambda arm, _: 5.0 - arm / 1000)
    results = load_results(with_store)
    assert results.comparisons[["ci_low", "p_value", "p_adjusted", "verdict"]].isna().all(axis=None)
    assert "seeds do not vary" in headline(results, TEST.name)
    assert "seeds do not vary" in findings(results, TEST.name)[0]


def test_equal_time_is_not_read_from_the_untrained_policy(with_store):
    manifest = plan(PAIR, seeds=2)
    folder = write_study(with_store, manifest)
    write_run(folder, manifest.arms[1], 0, pace=9.0)
    results = load_results(with_store)
    assert results.training["equal_time_difference"].isna().all()
    assert "5 times as long as the control. There are too few" in " ".join(caveats(results))


def test_a_plug_ins_options_are_no_second_change_unless_the_control_has_them(with_store):
    manifest = plan({"train.loss": ["reinforce", "leader"], "model.options.q_mine.pool": ["mean", "max"]})
    for arm in manifest.arms[2:]:
        arm.settings["train.options.leader.boost"] = 4.0
    write_study(with_store, manifest)
    [note] = [note for note in caveats(load_results(with_store)) if "differs from the control" in note]
    assert note.startswith("“loss=leader, pool=max”")
    assert "2 settings (model.options.q_mine.pool, train.loss)" in note


def test_caveats_name_wrong_test_files_and_mixed_threads(with_store):
    manifest = plan(PAIR, seeds=1, tests=[TEST.model_copy(update={"notices": ["left out a.vrp: no depot"]})])
    manifest.arms[0].settings["budget.seconds"] = 8
    folder = write_study(with_store, manifest)
    for threads, arm in enumerate(manifest.arms, 1):
        files = folder.run(arm.run_keys[0])
        save(files.record, read_record(files).model_copy(update={"provenance": {"threads": str(threads)}}))
    notes = " ".join(caveats(load_results(with_store)))
    assert "left out a.vrp: no depot" in notes
    assert "different numbers of threads (1, 2)" in notes


def test_a_timed_run_that_lost_its_record_of_threads_is_named(with_store):
    manifest = plan(PAIR, seeds=1)
    manifest.arms[0].settings["budget.seconds"] = 8
    folder = write_study(with_store, manifest)
    for provenance, arm in zip(({"threads": "2"}, {}), manifest.arms, strict=True):
        files = folder.run(arm.run_keys[0])
        save(files.record, read_record(files).model_copy(update={"provenance": provenance}))
    assert "threads (2, not recorded)" in " ".join(caveats(load_results(with_store)))


def test_an_arm_that_shares_the_controls_runs_is_called_identical(with_store):
    manifest = plan(PAIR)
    manifest.arms[1].run_keys = manifest.arms[0].run_keys
    write_study(with_store, manifest)
    results = load_results(with_store)
    assert verdict_text(results.rows("comparisons")[0]) == "identical"
    assert headline(results, TEST.name).startswith("No difference")


def test_a_test_that_failed_is_named_and_the_runs_other_test_is_judged(with_store):
    other = TEST.model_copy(update={"name": "large", "key": "ffff0000"})
    manifest = plan(PAIR, tests=(TEST, other))
    folder = write_study(with_store, manifest, lambda arm, seed: GAPS[2 * arm, seed])
    files = write_run(folder, manifest.arms[1], 1, gap=GAPS[2, 1], failed_tests={other.key: "out of memory"})
    files.scores(other.key).unlink()
    results = load_results(with_store)
    assert results.comparisons["verdict"].tolist() == ["better", "incomplete"]
    assert results.comparisons["missing"][1] == "regret=on seed 1 failed on this test: out of memory"
    assert partial_notice(results) == "Partial report: 1 of 6 runs lack results (1 failed on a test)."
    tags = open_study(with_store, None, None).runs[files.path.name].data.tags
    assert (tags["status"], tags["reason.large"]) == ("finished", "out of memory")
