"""Whole launches on a real Ray, with a stand-in GPU that goes wrong."""

import pytest

from routelab.study.folder import RunFolder
from routelab.study.run_files import read_record
from tests.study_fixtures import finish, start

pytestmark = pytest.mark.slow

STUDY = ["run.engine=auto", "run.budget={instances: 64}", "factors=null", "test.0.reference=none"]


def launch(*overrides):
    return start("launch", "tiny.yaml", "--out=study", *(f"--set={each}" for each in [*STUDY, *overrides]))


def records(workplace):
    return [read_record(RunFolder(path)) for path in workplace.glob("study/runs/*")]


@pytest.mark.parametrize(
    ("fault", "said", "gpus"),
    [
        ("old-driver", "auto takes the CPU: PyTorch", "0"),
        ("probe-crash", "auto takes the CPU: PyTorch's first use of the GPU crashed", "0"),
        ("kernel-crash", "the check of the cuda engine crashed", "1"),
        ("illegal-address", "CUDA broke in a run on cuda (CUDA error: an illegal memory access", "1"),
    ],
)
def test_the_study_finishes_without_the_cuda_engine(card, workplace, fault, said, gpus):
    card.has(fault)
    code, output = finish(launch())
    assert (code, said in output) == (0, True), output
    assert [(each.provenance["engine"], each.provenance["gpus"]) for each in records(workplace)] == [
        ("plain", gpus)
    ] * 2


def test_a_wrong_kernel_puts_all_timed_arms_on_plain(card, workplace):
    card.has("wrong-gradient")
    code, output = finish(launch("run.budget={seconds: 0.2}", "test=[]"))
    assert (code, "wrong on this GPU" in output, "holds for all arms" in output) == (0, True, True), output
    assert {each.provenance["timed_engine"] for each in records(workplace)} == {"plain"}
    assert card.count("check") == 1


def test_a_search_waits_for_a_full_card_and_loses_no_trial(card, workplace):
    card.has("full")
    process = launch(
        "seeds=1", "test=[]", "search={trials: 2, pruner: none, space: {train.lr: {log: [1e-4, 1e-2]}}}"
    )
    assert any("waiting for room" in line for line in process.stdout)
    card.has()
    code, output = finish(process)
    assert code == 0, output
    assert {(each.status, each.provenance["engine"]) for each in records(workplace)} == {("finished", "cuda")}
