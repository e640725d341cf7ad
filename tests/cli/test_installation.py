"""The `platform` commands, in a checkout and after installation."""

import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pandas as pd
import pytest
from packaging.requirements import Requirement

CHECKOUT = Path(__file__).parents[2]
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
TINY = ["seeds=1", "run.budget.instances=64", "run.problem.size=5", "run.model.layers=1", "run.engine=plain"]
TINY += ["test.0.limit=2", "test.0.reference=none"]


def output_of(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_checkouts_platform_folder_serves_commands_and_the_standard_module():
    assert "--dry-run" in output_of(sys.executable, "-m", "platform.launch", "--help", cwd=CHECKOUT)
    script = "import platform; print(platform.python_version())"
    assert output_of(sys.executable, "-c", script, cwd=CHECKOUT).strip() == sys.version.split()[0]


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_init_and_launch_in_an_empty_folder(tmp_path, empty_store, source):
    """The new environment borrows this one's libraries, but not its routelab."""
    venv.create(tmp_path / "env", symlinks=True)
    python, work = tmp_path / "env" / "bin" / "python", tmp_path / "work"
    [packages] = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    target = f"git+{CHECKOUT.as_uri()}"
    if source == "wheel":
        output_of(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, CHECKOUT)
        [target] = tmp_path.glob("*.whl")
    output_of(python, "-m", "pip", "install", *OFFLINE, "--ignore-installed", target, cwd=tmp_path)

    results = work / "results" / "regret"
    results.mkdir(parents=True)
    shutil.copy(empty_store, results / "mlflow.db")
    script = "import platform, routelab; print(hasattr(platform, '__path__'), routelab.__file__)"
    assert output_of(python, "-c", script, cwd=work).startswith(f"False {packages}")
    assert "wrote ablations/paper/regret.yaml" in output_of(python.with_name("routelab"), "init", cwd=work)
    overrides = [f"--set={assignment}" for assignment in TINY]
    output_of(python, "-m", "platform.launch", "ablations/regret.yaml", *overrides, cwd=work)
    assert list(pd.read_parquet(results / "report" / "runs.parquet")["status"]) == ["finished"] * 4


def test_init_keeps_a_users_edits(routelab):
    assert routelab("init", "mine")[0] == 0
    Path("mine/ablations/regret.yaml").write_text("edited")
    assert "kept  mine/ablations/regret.yaml" in routelab("init", "mine")[1]
    assert Path("mine/ablations/regret.yaml").read_text() == "edited"


def test_libraries_whose_private_names_are_used_have_a_ceiling():
    listed = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    allowed = {each.name: each.specifier for each in map(Requirement, listed)}
    assert [name for name in ("ray", "torch", "optuna", "mlflow") if "99" in allowed[name]] == []
    assert "1.4" not in allowed["sqlalchemy"]
