import contextlib
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from routelab.config.loading import load_run, load_study
from routelab.errors import InputError


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *overrides):
        Path("s.yaml").write_bytes(text.encode())
        return load_study(Path("s.yaml"), overrides, lambda path, registry: {"width": 32, "layers": 2})

    return run


def test_factors_make_the_full_grid_with_the_first_levels_as_control(load):
    study = load("factors:\n  model.regret: [off, on]\n  model.query: [q_last, q2+q_last]\nseeds: 2")
    assert [(arm.settings.model.regret, arm.settings.model.query) for arm in study.arms] == [
        (False, "q_last"),
        (False, "q2+q_last"),
        (True, "q_last"),
        (True, "q2+q_last"),
    ]
    assert study.control.name == "regret=off, query=q_last"
    assert (study.settings.name, study.settings.seeds) == ("s", [0, 1])


def test_a_file_as_people_type_it(load):
    text = "\ufeffname: 2027\r\nrun:\r\n  train.lr: 1e-4\r\n  budget: {instances: 25_600}\r\n"
    study = load(text + "  problem: {size: 010}\r\n  model: {regret: On, query: q2 + q1 + q_last}\r\n")
    run = study.control.settings
    assert (run.train.lr, run.budget.instances, run.problem.size) == (1e-4, 25_600, 10)
    assert (run.model.regret, run.model.query, study.settings.name) == (True, "q1+q2+q_last", "2027")


def test_named_arms_take_dotted_keys_anchors_and_any_name(load):
    arms = "arms:\n  off:\n  0.5: &a {train.lr: 0.5, model: {layers: 1}}\n  b: {<<: *a, model.layers: 2}\n"
    study = load(arms + "control: 0.5")
    assert [(arm.name, arm.settings.train.lr, arm.settings.model.layers) for arm in study.arms] == [
        ("off", 1e-4, 6),
        ("0.5", 0.5, 1),
        ("b", 0.5, 2),
    ]
    assert study.control.name == "0.5"


@pytest.mark.parametrize("control", ["{model.regret: on}", "regret=on,lr=0.1"])
def test_control_by_levels_or_name(load, control):
    study = load(f"factors: {{model.regret: [off, on], train.lr: [0.1, 0.2]}}\ncontrol: {control}")
    assert study.control.name == "regret=on, lr=0.1"


def test_extends_merges_blocks_and_keeps_paths_relative_to_their_own_file(load, tmp_path):
    Path("base").mkdir()
    Path("base/set.pkl").touch()
    base = "run: {problem: {name: tsp, size: 9}, budget: {seconds: 5}}\ntest: [{data: set.pkl}]"
    Path("base/b.yaml").write_text(base)
    study = load("extends: base/b.yaml\nrun: {problem: {size: 7}, budget: {instances: 8}}")
    run = study.control.settings
    assert (run.problem.name, run.problem.size, run.budget.instances, run.budget.seconds) == (
        "tsp",
        7,
        8,
        None,
    )
    assert study.tests[0].data == str(tmp_path / "base" / "set.pkl")


def test_set_reaches_budgets_factors_and_list_entries(load):
    study = load(
        "run: {budget: {seconds: 5}}\nfactors: {train.lr: [1, 2]}\ntest: [{data: 'standard:cvrp20'}]",
        "run.budget.instances=1e3",
        "factors.train.lr=null",
        "factors.model.layers=[1, 2, 3]",
        "test.0.limit=7",
    )
    assert [arm.name for arm in study.arms] == ["layers=1", "layers=2", "layers=3"]
    assert (study.control.settings.budget.instances, study.tests[0].limit) == (1000, 7)


def test_an_arms_checkpoint_outranks_shared_model_keys_but_not_its_own(load):
    Path("p.pt").touch()
    study = load("run: {model.width: 8}\narms: {new: , old: {model: {checkpoint: p.pt, layers: 5}}}")
    assert [(arm.settings.model.width, arm.settings.model.layers) for arm in study.arms] == [(8, 6), (32, 5)]


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: a\nseed: 3", "s.yaml, line 2: seed: unknown key. Did you mean"),
        (
            "run:\n  train:\n    batchsize: 3",
            "line 3: run.train.batchsize: unknown key. Did you mean batch_size?",
        ),
        ("run:\n  lr: 3", "line 2: run.lr: unknown key. Did you mean train.lr?"),
        ("preset: am", "Did you mean run.preset?"),
        (
            "test:\n- data: standard:cvrp20\n  limt: 3",
            "line 3: test.0.limt: unknown key. Did you mean limit?",
        ),
        (
            "factors:\n  model.regert: [on]",
            "line 2: factors.model.regert: unknown key. Did you mean model.regret?",
        ),
        (
            "factors:\n  train.baseline:\n  - pomo\n  - rolout",
            "line 4: factors.train.baseline: 'rolout' is not",
        ),
        ("run: {preset: POMO}", "Did you mean pomo?"),
        ("seeds: 1\nseeds: 2", "line 2: seeds: repeated key, also at s.yaml, line 1"),
        ("run:\n  train: {lr: 1}\n  train.lr: 2", "line 3: run.train.lr: repeated key"),
        ("run: {train: {lr: fast}}", "train.lr: expected a number, but got 'fast'"),
        ("run: {model: {layers: on}}", "model.layers: expected a whole number"),
        ("run: {train: {lr: 1e999}}", "train.lr: should be a finite number"),
        ("run:\n  train.trajectories: 1", "train.trajectories must be at least 2"),
        ("factors: {model.query: [q1+q_last, q_last + q1]}", "resolve to the same settings"),
        ("arms: {a: {preset: regret}, b: {model: {regret: on, query: q2+q_last}}}", "'a' and 'b' resolve"),
        ("factors: {model.regret: on}", "expected a list"),
        ("factors: {model.regret: [on]}\narms: {a: }", "line 2: arms: give factors or arms"),
        ("factors: {budget.seconds: [1], budget.instances: [1]}", "overlaps"),
        (f"factors: {{model.width: {[*range(1, 99)]}, model.heads: [1, 2, 3]}}", "limit of 256 arms"),
        ("seeds: 1000000", "a count from 1 to 10,000"),
        ("seeds: [1, 1]", "a seed is repeated"),
        ("arms: {base: }\ncontrol: bse", "line 2: control: there is no arm 'bse'. Did you mean 'base'?"),
        ("name: ../up", "no slash"),
        ("resources: {gpus: many}", "resources.gpus: expected auto"),
        ("extends: s.yaml", "circle"),
        ("extends: gone.yaml", "line 1: extends: there is no file"),
        ("test: [{data: gone.vrp}]", "test.0.data: there is no file"),
        ("run: {model.checkpoint: gone.pt}", "model.checkpoint: there is no file"),
        ("run:\n\tpreset: am", "line 2: not valid YAML: a tab"),
        ("", "expected lines of the form"),
        ("name: !!python/object/apply:os.getcwd []", "expected text"),
        pytest.param("a: " + "[" * 5000, "limit of 20 levels", id="nesting"),
        ("a: &a [*a]", "past the limit"),
        pytest.param(BOMB, "limit of 50,000 values", id="aliases"),
        pytest.param("#" * 200_000, "limit of 100,000 characters", id="length"),
    ],
)
def test_bad_input_is_named(load, text, message):
    with pytest.raises(InputError) as refusal:
        load(text)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seeds", "expected KEY=VALUE"),
        ("run.train.lr=-1", "--set run.train.lr=-1: run.train.lr: should be greater than 0"),
        ("budget.instances=5", "or run.budget?"),
        ("run.model.regret=on", "has no effect"),
        ("seeds.5=1", "no position"),
    ],
)
def test_a_bad_override_is_named(load, override, message):
    with pytest.raises(InputError) as refusal:
        load("factors: {model.regret: [off, on]}\nseeds: [1]", override)
    assert message in str(refusal.value)


def test_a_run_file_holds_run_keys_bare_or_under_run(tmp_path):
    for text in ("train: {lr: 0.5}", "run: {train: {lr: 0.5}}"):
        (tmp_path / "r.yaml").write_text(text)
        settings = load_run(tmp_path / "r.yaml", ["model.layers=1"], dict).settings
        assert (settings.train.lr, settings.model.layers) == (0.5, 1)


KEYS = [
    "run",
    "factors",
    "arms",
    "control",
    "seeds",
    "test",
    "data",
    "model",
    "train.lr",
    "budget",
    "preset",
    "",
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.sampled_from([*KEYS, "am"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
)


@given(st.dictionaries(st.sampled_from(KEYS[:6]), VALUES, max_size=2))
def test_any_file_gives_a_study_or_a_message(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("any") / "s.yaml"
    path.write_text(yaml.safe_dump(values))
    with contextlib.suppress(InputError):
        study = load_study(path, [], dict)
        assert study.control in study.arms
