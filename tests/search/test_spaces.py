"""Search spaces and `search:` blocks as a user writes them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from routelab.config.search import Parameter
from routelab.config.study import MAX_SEED
from routelab.reporting.searches import edge
from routelab.study.keys import tuning_seed
from routelab.study.plan import plan_study

ROOT = Path(__file__).parents[2]
RATE = "train.lr: {log: [1e-4, 1e-2]}\n"


def planned(space, *overrides):
    Path("space.yaml").write_text(space)
    return plan_study(Path("tiny.yaml"), ["search.space=space.yaml", *overrides])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train.batchsize: {int: [1, 8]}", "train.batchsize: unknown key. Did you mean train.batch_size?"),
        ("model.regret: {choice: [off, on]}", "model.regret: the study's factors or arms set this too"),
        ("train.warmup: {float: [0.2, 0.2]}", "is empty"),
        ("train.weight_decay: {log: [0, 1]}", "a log range must lie above zero"),
        ("train.warmup: {float: [0, 2]}", "2.0 is not a valid value"),
        ("train.batch_size: {log: [8, 64]}", "use int or log_int"),
        ("train.batch_size: {int: [1, 8], step: 2}", "whole number of steps"),
        ("train.schedule: {choice: []}", "two or more choices"),
        ("train.schedule: {choice: [cosine, cyclic]}", "cyclic is not a valid value"),
        ("train.warmup: [0, 0.1]", "expected a range or choices"),
        ("train.warmup: {uniform: [0, 0.1]}", "train.warmup.uniform: unknown key"),
        ("train.warmup: {float: [0, 0.1], when: {train.schedule: cos}}", "train.schedule is never cos"),
        ("train.warmup: {float: [0, 0.1], when: {train.lr: 1e-3}}", "no value recurs"),
        ("model.layers: {int: [1, 3], when: {model.layers: 2}}", "circle"),
        ("problem.size: {int: [5, 9]}", "cannot be searched"),
        ("budget.instances: {int: [5, 9]}", "cannot be searched"),
    ],
)
def test_a_bad_space_names_its_line_and_starts_nothing(routelab, line, message):
    Path("space.yaml").write_text(RATE + line)
    code, output = routelab("launch", "tiny.yaml", "--set", "search.space=space.yaml")
    assert (code, Path("results").exists()) == (2, False), output
    assert "space.yaml, line 2: " in output
    assert message in output


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("search.space=gone.yaml", "there is no file"),
        ("search.space={train.decay: {float: [0.1, 1], when: {model.regret: on}}}", "arm 'regret=off'"),
        ("search.trials=0", "search.trials"),
        ("search.trials=6000", "past the limit"),
        ("search.sampler=tp", "Did you mean tpe?"),
        ("search.grace=2", "raise run.validation.points"),
        ("search.budget.instances=0", "above zero"),
        ("search={storage: 'postgresql://ann:hunter2@127.0.0.1/x', trials: many}", "search.trials"),
        ("search.storage=nodriver://ann:hunter2@127.0.0.1/x", "search.storage nodriver://127.0.0.1/x"),
        ("search.storage=ann:hunter2@127.0.0.1", "expected a URL"),
    ],
)
def test_a_bad_search_block_is_refused_without_showing_a_password(routelab, override, message):
    Path("space.yaml").write_text(RATE)
    code, output = routelab("launch", "tiny.yaml", "--set", "search.space=space.yaml", "--set", override)
    assert (code, message in output, "hunter2" in output) == (2, True, False), output


def test_only_what_changes_a_trial_starts_a_new_search(workplace):
    def keys(*overrides, space=RATE):
        return planned(space, "search.budget.instances=64", *overrides).search_keys

    assert len(set(keys().values())) == 2
    for same in ("search.trials=99", "seeds=7", "test=null", "name=other", "run.budget.instances=999"):
        assert keys(same) == keys()
    for other in ("run.train.lr=0.5", "search.seed=1", "search.pruner=none", "search.budget.instances=65"):
        assert set(keys(other).values()).isdisjoint(keys().values())
    assert set(keys(space=RATE.replace("1e-2", "1e-1")).values()).isdisjoint(keys().values())


def test_untuned_twins_are_one_more_factor(workplace):
    manifest = planned(RATE, "search.untuned=on").manifest()
    assert manifest.factors == {"model.regret": ["off", "on"], "tuning": ["on", "off"]}
    assert [bool(arm.search) for arm in manifest.arms] == [True, True, False, False]
    assert manifest.control == "regret=off"
    plain = planned(RATE, "factors=null").manifest()
    assert ([arm.name for arm in plain.arms], plain.control) == (["untuned", "tuned"], "untuned")


def test_the_shipped_spaces_combine_and_can_be_cut(workplace):
    files = [str(path) for path in sorted(ROOT.glob("search_spaces/*.yaml"))]
    space = planned(RATE, f"search.space={files}").study.search.space
    assert {"model.width", "train.warmup", "train.regret_weight"} < space.keys()
    assert list(space).index("train.schedule") < list(space).index("train.warmup")
    cut = planned(f"extends: {files[0]}\nmodel.width: null").study.search.space
    assert ("model.width" in cut, "model.layers" in cut) == (False, True)


@given(st.text("0123456789abcdef", min_size=16, max_size=16))
def test_no_study_can_name_a_trials_seed(key):
    assert MAX_SEED < tuning_seed(key) < 2**32


@pytest.mark.parametrize(
    ("fields", "value", "where"),
    [
        ({"log": [1e-5, 1e-1]}, 1e-3, None),
        ({"log": [1e-5, 1e-1]}, 1.2e-5, "at the low edge of"),
        ({"log": [1e-5, 1e-1]}, 0.0, "outside"),
        ({"float": [0, 1]}, 0.01, None),
        ({"int": [1, 6]}, 6, "at the high edge of"),
        ({"choice": [64, 16, 32]}, 64, "at the high edge of"),
        ({"choice": [False, True]}, True, None),
    ],
)
def test_edges_are_judged_on_the_ranges_own_scale(fields, value, where):
    assert edge(Parameter(**fields), value) == where
