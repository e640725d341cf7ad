"""A folder with the examples, in which a test writes a plug-in and trains a tiny run with it."""

import shutil
import textwrap
from pathlib import Path

import pytest
import torch

from routelab.study.plan import plan_run
from routelab.training.trainer import Trainer

EXAMPLES = Path(__file__).parents[2] / "examples"
TINY = ["problem.size=7", "model.width=16", "model.head_width=2", "model.layers=1", "model.feed_forward=16"]
TINY += ["validation.instances=64", "validation.points=1", "train.lr=3e-3", "budget.instances=1920"]
HEAD = "import torch\nfrom routelab import plugins\n"


@pytest.fixture(autouse=True)
def examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)


def written(source):
    Path("mine.py").write_text(HEAD + textwrap.dedent(source).lstrip("\n"))
    return "mine.py"


def job_with(plugin, *overrides):
    Path("mine.yaml").write_text(f"plugins: [{plugin}]\n")
    return plan_run(Path("mine.yaml"), [*TINY, *overrides])


def settings_with(plugin, *overrides):
    return job_with(plugin, *overrides).settings


def trained(settings, steps=3):
    trainer = Trainer(settings, 0, torch.device("cpu"))
    for _ in range(steps):
        trainer.step()
    return trainer


def weights(module):
    return torch.cat([parameter.detach().flatten() for parameter in module.parameters()])
