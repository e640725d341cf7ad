import shutil
import zipfile
from pathlib import Path

import pytest

from routelab.errors import InputError
from routelab.study.plan import plan_study
from routelab.submission.bundle import Order, pack, unpack
from tests.study_fixtures import TINY_RUN

INSTANCE = Path(__file__).parents[1] / "instances" / "box.vrp"
STUDY = """\
extends: ../shared base/base.yaml
factors:
  model.checkpoint: [null, weights/policy.pt]
"""


def order_for(study, out, overrides=()):
    plan = plan_study(study, overrides).digest
    return Order(
        name="x", study=study, folder=Path.cwd(), out=out, overrides=overrides, retry_failed=False, plan=plan
    )


def shipped(order, workplace):
    (workplace / "sent.zip").write_bytes(pack(order, 10**7))
    return unpack(workplace / "sent.zip")


def test_the_job_plans_the_same_runs_and_arms_without_the_originals(routelab, workplace, monkeypatch):
    home = workplace / "home"
    for folder in ("studies", "shared base", "disk/set", "here"):
        (home / folder).mkdir(parents=True)
    for place in ("disk/set/one.vrp", "here/two.vrp"):
        shutil.copy(INSTANCE, home / place)
    (home / "disk/set/one.sol").write_text("Cost 99\n")
    (home / "disk/set/private.env").write_text("not data")
    (home / "shared base/linked").symlink_to(home / "disk/set")
    tests = "test: [{data: linked}, {data: 'uniform:cvrp6'}]\n"
    (home / "shared base/base.yaml").write_text(f"extends: ../run.yaml\n{tests}", encoding="utf-8-sig")
    (home / "run.yaml").write_text(TINY_RUN)
    (home / "studies/study.yaml").write_text(STUDY)
    weights = str(home / "studies/weights")
    assert routelab("train", "run.yaml", "--set", "budget.instances=0", "--out", weights)[0] == 0
    monkeypatch.chdir(home / "here")
    order = order_for(home / "studies/study.yaml", workplace / "out", ["test.1.data=two.vrp"])
    arms = [arm.name for arm in plan_study(order.study, order.overrides).study.arms]

    arrived = shipped(order, workplace)
    assert pack(order, 10**7) == (workplace / "sent.zip").read_bytes()
    monkeypatch.chdir(arrived.folder)
    shutil.rmtree(home)
    plan = plan_study(arrived.study, arrived.overrides)
    assert (plan.digest, [arm.name for arm in plan.study.arms]) == (order.plan, arms)
    assert not list(workplace.rglob("private.env"))


@pytest.mark.parametrize("study", ["ablations/tuned_regret.yaml", "examples/query_term.yaml"])
def test_search_spaces_and_plug_ins_travel(workplace, study):
    order = order_for(Path(__file__).parents[2] / study, workplace / "out")
    arrived = shipped(order, workplace)
    assert arrived.study.is_relative_to(workplace / "out")
    assert plan_study(arrived.study).digest == order.plan


def test_a_file_named_by_an_absolute_path_stays_behind(workplace):
    order = order_for(workplace / "tiny.yaml", workplace / "out", [f"test.0.data={INSTANCE}"])
    assert [path.name for path in shipped(order, workplace).folder.iterdir()] == ["tiny.yaml"]


def test_too_much_to_send_names_the_largest_file(workplace):
    with pytest.raises(InputError, match=r"The largest is .*tiny\.yaml"):
        pack(order_for(workplace / "tiny.yaml", workplace), 10)


@pytest.mark.parametrize(
    ("field", "value", "message"), [("version", "0.0", "you have 0.0"), ("format_version", 99, "newer")]
)
def test_another_version_is_refused(workplace, field, value, message):
    order = order_for(workplace / "tiny.yaml", workplace / "out").model_copy(update={field: value})
    with pytest.raises(InputError, match=message):
        shipped(order, workplace)


def test_nothing_is_unpacked_outside_the_inputs(workplace):
    shipped(order_for(workplace / "tiny.yaml", workplace / "out"), workplace)
    with zipfile.ZipFile("sent.zip", "a") as archive:
        archive.writestr("../../stray", "")
    with pytest.raises(InputError, match="outside"):
        unpack(Path("sent.zip"))
