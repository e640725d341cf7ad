"""Rounds, added seeds and reuse, through the launch's own choice of jobs. A formula replaces training."""

import random
from pathlib import Path

import numpy as np
import pytest

from routelab.errors import InputError
from routelab.launch.timed_runs import runs_ahead, trains_timed_runs
from routelab.launch.work import Work
from routelab.reporting.display import result_table
from routelab.reporting.findings import caveats, headline, partial_notice
from routelab.reporting.report import write_report
from routelab.reporting.results import load_results
from routelab.study.folder import StudyFolder
from routelab.study.plan import plan_study
from routelab.study.records import ArmRecord, ScoringRecord
from routelab.study.run_files import end_record, read_record, read_references, write_record
from tests.synthetic_study import write_run

EFFECTS = {"base": 0, "clear": -9, "slow": 0.45, "same": 0}
STUDY = [
    "factors=null",
    "arms={base: , clear: {train.lr: 2e-3}, slow: {train.lr: 3e-3}, same: {train.lr: 4e-3}}",
    "test.0={data: uniform:cvrp20, reference: none}",
]
ROUNDS = "seeds={min: 3, max: 12}"
TESTS = "test=[{data: uniform:cvrp6, reference: none}, {data: mixed:cvrp7, reference: none}]"


def noisy_gap(job, test):
    noise = np.random.default_rng([job.seed, *job.arm.encode()]).normal(0, 0.1)
    return 10 + job.seed + noise + EFFECTS[job.arm]


def launch(*overrides, out="study", gap=noisy_gap, slots=1, jobs=1000, order=None):
    """Stops dead after `jobs` jobs. Returns the seeds of each arm, and the runs that it trained."""
    plan, folder = plan_study(Path("tiny.yaml"), [*STUDY, *overrides]), StudyFolder(Path(out).resolve())
    work, live, trained = Work(plan, folder), [], []
    work.store_plan()
    while len(trained) < jobs:
        while len(live) < slots and (job := work.next_job()):
            live.append(job)
        if not live:
            work.store_plan()
            break
        job = live.pop(order.randrange(len(live)) if order else 0)
        files, arm = folder.run(job.key), ArmRecord(name=job.arm, levels=job.levels, settings={}, run_keys={})
        for key, test in job.tests.items():
            if (value := gap(job, test)) is None:
                end_record(files, job, "failed", reason="diverged", would_repeat=True)
            else:
                scored = [ScoringRecord(name="", key=key, data="", decoding="")]
                write_run(folder, arm, job.seed, key=job.key, gap=value, steps=1, tests=scored)
        work.job_ended(job, read_record(files))
        trained.append((job.arm, job.seed))
    return {arm.name: len(arm.run_keys) for arm in plan.manifest(folder).arms}, trained


def dry_run(routelab, *overrides, out="study"):
    return routelab(
        "launch", "tiny.yaml", f"--out={out}", "--dry-run", *(f"--set={s}" for s in [*STUDY, *overrides])
    )


def test_decided_arms_stop_and_the_report_gives_the_verdicts_that_stopped_them(workplace, with_store):
    seeds, trained = launch(ROUNDS)
    assert seeds["clear"] == 3 < seeds["slow"] < seeds["same"] == seeds["base"] == 12
    assert len(trained) == len(set(trained)) == sum(seeds.values())
    assert launch(ROUNDS) == (seeds, [])
    summary = write_report(with_store, None, None, with_store).summary
    rows = load_results(with_store).comparisons
    assert rows["verdict"].tolist() == ["better", "worse", "inconclusive"]
    assert rows["seeds"].tolist() == [3, seeds["slow"], 12]
    assert (rows["ci_low"] * rows["ci_high"] > 0).tolist() == [True, True, False]
    assert (summary.partial, summary.answers[0].table.rows[1][1]) == (None, "3/3")
    assert "95%" not in summary.answers[0].model_dump_json()


def test_a_margin_lets_an_arm_without_an_effect_stop_too(workplace):
    assert launch(ROUNDS, "margin=0.35")[0]["same"] < 12


@pytest.mark.parametrize("slots", [2, 7])
def test_neither_kills_nor_the_order_of_finishing_change_the_seeds(workplace, slots):
    expected, order = launch(ROUNDS, out="undisturbed")[0], random.Random(slots)
    for _ in range(5):
        launch(ROUNDS, slots=slots, jobs=order.randint(1, 6), order=order)
    assert launch(ROUNDS, slots=slots, order=order)[0] == expected


def test_a_failed_seed_is_not_replaced_and_holds_up_only_its_arm(workplace):
    def gap(job, test):
        return None if (job.arm, job.seed) == ("same", 4) else noisy_gap(job, test)

    seeds, _ = launch(ROUNDS, gap=gap)
    assert (seeds["same"], seeds["slow"]) == (5, launch(ROUNDS, out="undisturbed")[0]["slow"])


@pytest.mark.parametrize(("primary", "seeds"), [("null", 12), ("mixed:cvrp7", 3), ("all", 3)])
def test_the_primary_test_decides(workplace, with_store, primary, seeds):
    def gap(job, test):
        return noisy_gap(job, test) + 9 * (job.arm == "same" and "mixed" in test.data)

    assert launch(ROUNDS, TESTS, f"primary={primary}", gap=gap)[0]["same"] == seeds
    if primary == "all":
        assert "2 arms are worse" in headline(load_results(with_store), "the mean of all tests")


def test_the_dry_run_and_status_say_what_is_still_open(workplace, routelab):
    output = dry_run(routelab, ROUNDS)[1]
    assert "Runs to train: 12 to 48." in output and "looks at 3, 5, 8, 12 seeds" in output
    launch(ROUNDS, jobs=13)
    assert "Runs to train: 5 to 26." in dry_run(routelab, ROUNDS)[1]
    status = " ".join(routelab("status", "study")[1].split())
    assert "2 of 3 comparisons open, in the round up to 5 of at most 12 seeds" in status


def test_seeds_added_to_a_reported_comparison_face_a_stricter_bound(workplace, with_store):
    launch("seeds=3")
    first = load_results(with_store).comparisons
    launch(
        "seeds=5", "arms.new={train.lr: 5e-3}", gap=lambda job, test: 3 + job.seed * (1 + len(job.arm)) % 7
    )
    results = load_results(with_store)
    assert results.comparisons["earlier_reports"].tolist() == [1, 1, 1, 0]
    assert results.comparisons["confidence"].tolist() == pytest.approx([1 - 0.005 / 4] * 3 + [0.95])
    assert "Reported before with other seeds: “clear”, “slow”, “same”." in " ".join(caveats(results))
    launch("seeds=3")
    assert load_results(with_store).comparisons.equals(first)


def test_seeds_added_before_there_was_a_report_are_no_further_look(workplace):
    launch("seeds=3", jobs=7)
    launch("seeds=5")
    manifest = plan_study(Path("tiny.yaml"), [*STUDY, "seeds=5"]).manifest(StudyFolder(workplace / "study"))
    assert [arm.earlier_reports for arm in manifest.arms] == [0] * 4


@pytest.mark.parametrize(
    ("edit", "key"), [("seeds.max=20", "seeds"), ("margin=1", "margin"), ("primary=mixed:cvrp7", "primary")]
)
def test_a_rule_may_be_edited_only_until_its_first_look(workplace, routelab, edit, key):
    launch(ROUNDS, TESTS, jobs=5)
    assert dry_run(routelab, ROUNDS, TESTS, edit)[0] == 0
    launch(ROUNDS, TESTS, jobs=8)
    code, output = dry_run(routelab, ROUNDS, TESTS, edit)
    assert (code, f": {key}: this study has had its first look" in output) == (2, True), output
    assert dry_run(routelab, TESTS, edit, "seeds=20")[0] == 0


def test_reused_runs_are_not_trained_again_and_their_looks_count(workplace, routelab):
    launch("seeds=3", out="other")
    assert "Runs to train: 4. Runs to reuse: 12." in dry_run(routelab, "seeds=4", "reuse=[other]")[1]
    assert {seed for _, seed in launch("seeds=4", "reuse=[other]")[1]} == {3}
    manifest = plan_study(Path("tiny.yaml"), [*STUDY, "seeds=4"]).manifest(StudyFolder(workplace / "study"))
    assert [arm.earlier_reports for arm in manifest.arms] == [0, 1, 1, 1]


def test_a_study_in_rounds_is_reused_through_all_its_rounds(workplace):
    assert launch(ROUNDS, out="other")[0] == launch(ROUNDS, "reuse=[other]", jobs=0)[0]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["seeds={min: 5, max: 4}"], "seeds.max: 4 lies below the minimum of 5; raise it"),
        (["seeds={min: 3}"], "seeds.max: give the most"),
        (["seeds={min: 1, max: 4}"], "seeds.min: should be greater than or equal to 2"),
        (["seeds={looks: [3, 8, 5]}"], "seeds.looks: each must be above the one before"),
        (["seeds={max: 9, looks: [3, 8]}"], "seeds.looks: they must run from min to max"),
        (["seeds={mx: 9}"], "seeds.mx: unknown key. Did you mean max?"),
        ([ROUNDS, "test=[]"], "seeds: rounds need a test"),
        (["primary=uniform"], "primary: there is no test 'uniform'"),
        (["reuse=[gone]"], "reuse.0: there is no study in"),
    ],
)
def test_bad_input_names_the_key_and_the_way_out(workplace, overrides, message):
    with pytest.raises(InputError) as refusal:
        plan_study(Path("tiny.yaml"), [*STUDY, *overrides])
    assert message in str(refusal.value)


def test_with_the_budget_as_a_factor_the_report_says_when_a_ranking_flips(workplace, with_store):
    def gap(job, test):
        regret, late = job.settings.model.regret, job.settings.budget.instances > 100
        return 5 + job.seed * (1 + 0.01 * regret) - late + regret * (-1 if late else 1)

    launch("arms=null", "factors={budget.instances: [640, 64], model.regret: [off, on]}", "seeds=3", gap=gap)
    summary = write_report(with_store, None, None, with_store).summary
    assert summary.answers[0].findings[-1] == (
        "The ranking flips as training goes on. At equal budgets, “regret=on” is worse at 64 instances,"
        " then better at 640 instances."
    )
    assert (with_store / "report" / "figures" / "budgets.png").exists()


def test_rounds_go_on_until_the_comparisons_at_equal_budgets_are_decided(workplace, with_store):
    """A longer budget beats the control at the first look, which says nothing about the variant."""

    def gap(job, test):
        regret, late = job.settings.model.regret, job.settings.budget.instances > 100
        noise = np.random.default_rng([job.seed, regret, late]).normal(0, 0.1)
        return 30 + noise - 20 * late + regret * (0.4 if late else -9)

    grid = ["arms=null", "factors={budget.instances: [64, 640], model.regret: [off, on]}", ROUNDS]
    control, short, *long = launch(*grid, gap=gap)[0].values()
    assert short == 3 < control == long[0] == long[1] < 12
    results = load_results(with_store)
    assert results.budgets["verdict"].tolist() == ["better", "worse"]
    assert results.comparisons["verdict"].tolist() == ["better"] * 3


def test_a_reused_run_is_scored_again_where_its_references_were_others(workplace):
    launch("seeds=1", TESTS, out="other")
    launch("seeds=1", TESTS, jobs=0)
    plan, folder = plan_study(Path("tiny.yaml"), [*STUDY, TESTS]), StudyFolder(workplace / "study")
    same, changed = plan.tests
    stored = read_references(folder, changed)
    write_record(folder.references(changed), stored.model_copy(update={"costs": [1.0] * len(stored.costs)}))
    launch("seeds=1", TESTS, "reuse=[other]", jobs=0)
    run = folder.run(plan.jobs[0].key)
    assert [path.exists() for path in (run.policy, run.scores(same), run.scores(changed))] == [
        True,
        True,
        False,
    ]


def test_a_resumed_launch_prepares_for_the_runs_of_later_rounds(workplace):
    timed = [ROUNDS, "arms.same.budget={seconds: 1000}"]  # the costliest, so its first round ends first
    launch(*timed, jobs=3)
    plan, folder = plan_study(Path("tiny.yaml"), [*STUDY, *timed]), StudyFolder(workplace / "study")
    assert "same" not in {job.arm for job in plan.missing_jobs(folder)}
    assert trains_timed_runs(plan, folder, retry_failed=False)
    assert len(runs_ahead(plan, folder, retry_failed=False)) == 4 * 12 - 3


def test_a_report_between_two_rounds_is_partial(workplace, with_store):
    launch(ROUNDS, jobs=12)
    assert "the next round of seeds has not begun" in partial_notice(load_results(with_store))


def test_the_bold_arm_is_the_best_by_paired_difference(workplace, with_store):
    def gap(job, test):  # later seeds are harder, so the arm that stops first has the lowest mean
        return 20 + 5 * job.seed + {"clear": -1 + job.seed / 1000, "slow": -2 + job.seed % 2}.get(job.arm, 0)

    seeds, _ = launch(ROUNDS, gap=gap)
    results = load_results(with_store)
    table = result_table(results, results.manifest.tests[0].name)
    assert (seeds["clear"] < seeds["slow"], table.rows[table.best][0]) == (True, "slow")


def test_the_dry_run_tells_of_a_further_look_before_it_is_trained(workplace, routelab):
    launch("seeds=2")
    assert "Reported before" not in dry_run(routelab, "seeds=2")[1]
    assert "Reported before with other seeds: 3 of 3 comparisons" in dry_run(routelab, ROUNDS)[1]


def test_a_rule_holds_for_the_studies_that_reuse_its_runs(workplace, routelab):
    launch(ROUNDS, out="other", jobs=12)
    code, output = dry_run(routelab, ROUNDS, "margin=1", "reuse=[other]")
    assert (code, "in a folder that it reuses, with no margin" in " ".join(output.split())) == (2, True)


def test_the_primary_tests_figures_lead_the_page(workplace, with_store):
    launch("seeds=2", TESTS.replace("6", "20").replace("7", "20"), "primary=mixed:cvrp20")
    page = (write_report(with_store, None, None, with_store).path / "index.html").read_text()
    assert page.index("Test: mixed") < page.index("<summary><strong>uniform")
