"""The local modules that a plug-in imports are found, hashed and shipped."""

import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest

from routelab.errors import InputError
from routelab.study.plan import plan_study
from tests.plugins.test_state import IN_A_GLOBAL
from tests.plugins.workshop import TINY, job_with, trained, written
from tests.study_fixtures import finish, start

USING = """
{}

@plugins.loss("mine")
def mine(samples):
    {}
    return samples.log_likelihoods.mean() * 0 + weight()
"""
RUN = [f"run.{key}" for key in TINY]


@pytest.mark.parametrize(
    ("files", "at_the_top", "inside"),
    [
        ({"helper.py": "WEIGHT"}, "from helper import weight", ""),
        ({"helper.py": "WEIGHT"}, "", "from helper import weight"),
        ({"helper.py": "from deeper import *", "deeper.py": "WEIGHT"}, "from helper import weight", ""),
        (
            {"kit/__init__.py": "from . import inner", "kit/inner.py": "WEIGHT"},
            "import kit",
            "weight = kit.inner.weight",
        ),
        ({"kit/inner.py": "WEIGHT"}, "import kit.inner as inner", "weight = inner.weight"),
        (
            {"lib/far.py": "WEIGHT"},
            "import sys; sys.path.insert(0, __file__[:-7] + 'lib'); from far import weight",
            "",
        ),
    ],
)
def test_an_edited_module_changes_the_key_and_a_job_carries_the_text_that_was_hashed(
    files, at_the_top, inside, monkeypatch
):
    monkeypatch.syspath_prepend("unused")  # restores the path afterwards
    jobs = []
    for weight in (1, 2, 1):
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text.replace("WEIGHT", f"def weight():\n    return {weight}"))
        jobs.append(job_with(written(USING.format(at_the_top, inside)), "train.loss=mine"))
    assert jobs[0].key == jobs[2].key != jobs[1].key
    for name in files:
        Path(name).unlink()
    sent = pickle.loads(pickle.dumps(jobs[:2]))
    assert [trained(job.settings, 0).step()["train/loss"] for job in sent] == [1, 2]


def test_a_mistake_in_a_local_module_is_named():
    Path("helper.py").write_text("def weight():\n    return 1 / 0")
    with pytest.raises(InputError, match=r"helper\.py, line 2: ZeroDivisionError"):
        job_with(written(USING.format("from helper import weight", "")), "train.loss=mine")


def test_submit_ships_a_plug_ins_modules_and_the_provenance_names_its_libraries():
    Path("idea").mkdir()
    Path("idea/helper.py").write_text("import scipy\ndef weight():\n    return 1")
    shutil.move(written(USING.format("from helper import weight", "")), "idea")
    Path("study.yaml").write_text("plugins: [idea/mine.py]\nrun: {train.loss: mine, engine: plain}")
    code, output = finish(
        start("submit", "study.yaml", "--to=ray", "--dry-run", *(f"--set={key}" for key in RUN))
    )
    assert (code, "idea/helper.py" in output) == (0, True), output
    from routelab.study.provenance import imported_packages

    assert list(imported_packages(plan_study(Path("study.yaml"), RUN).jobs[0].settings)) == ["scipy"]


def test_a_search_covers_and_tries_every_part_that_its_space_names():
    def plan(body):
        written(f'@plugins.loss("mine")\ndef mine(samples):\n    return {body}')
        search = {"space": {"train.loss": {"choice": ["reinforce", "mine"]}}, "pruner": "none"}
        return plan_study({"plugins": ["mine.py"], "search": search}, RUN)

    keys = [plan(f"{scale} * samples.log_likelihoods.mean()").search_keys for scale in (1, 2, 1)]
    assert keys[0] == keys[2] != keys[1]
    with pytest.raises(InputError, match=r"mine\.py, line 5: AttributeError"):
        plan("samples.rewards")


def test_a_reused_worker_gives_equal_results_in_either_order(with_store, tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # one worker takes every run
    Path("study.yaml").write_text(
        f"plugins: [{written(IN_A_GLOBAL)}]\nrun: {{train.loss: mine, engine: plain}}"
    )
    tables = []
    for seeds in ("[0, 1]", "[1, 0]"):
        out = tmp_path / f"from {seeds[1]}"
        out.mkdir()
        shutil.copy(with_store / "mlflow.db", out)
        overrides = [
            *RUN,
            "run.budget.instances=320",
            f"seeds={seeds}",
            "test=[{data: 'uniform:cvrp7', limit: 50, reference: none}]",
        ]
        code, output = finish(
            start("launch", "study.yaml", "--out", out, *(f"--set={key}" for key in overrides))
        )
        assert code == 0, output
        tables.append(
            pd.read_parquet(out / "report" / "instances.parquet").set_index(["seed", "instance"])["cost"]
        )
    assert tables[0].to_dict() == tables[1].to_dict()
