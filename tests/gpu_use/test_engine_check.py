"""On a GPU, auto is the cuda engine only where that has proved right and faster. No run is lost to it."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from routelab.config.decoding import Decoding
from routelab.engines import catalogue, crowding
from routelab.errors import InputError, RunError
from routelab.isolation import StoppedError
from routelab.policy.policy import Policy
from routelab.study.folder import RunFolder
from routelab.study.plan import plan_run
from routelab.study.run_files import read_record
from routelab.study.trial import Trial
from routelab.training import engine_check, trainer
from routelab.training.engine_check import checked_engine, scoring_engine, verdict
from routelab.training.parity import compare
from tests.gpu_use.stand_in import sitecustomize as stand_in
from tests.gpu_use.stand_in.sitecustomize import DEVICE


@pytest.fixture
def card(card, monkeypatch):
    """Here the stand-in serves this process, and the check stays in it too."""
    stand_in.patch_engines(catalogue, monkeypatch.setattr)
    stand_in.patch_memory(crowding, monkeypatch.setattr)
    stand_in.patch_check(engine_check, monkeypatch.setattr)
    monkeypatch.setattr(trainer, "check_available", catalogue.check_available)
    monkeypatch.setattr(engine_check, "call_isolated", lambda function, *given, seconds: function(*given))
    return card


def job(*overrides):
    return plan_run(Path("run.yaml"), ["engine=auto", "budget.instances=64", *overrides])


def run(*overrides, **options):
    notices = []
    record = Trial(
        job(*overrides), RunFolder(Path("run")), device=DEVICE, notice=notices.append, **options
    ).run()
    return record, " ".join(notices)


@pytest.mark.parametrize(
    ("fault", "engine", "said"),
    [
        ("", "cuda", "checking the cuda engine"),
        ("wrong-gradient", "plain", "wrong on this GPU (step 1 at size 6"),
        ("wrong-tours", "plain", "wrong on this GPU (decoding at size 6"),
        pytest.param("slow-kernel", "plain", "no faster here", marks=pytest.mark.slow),
    ],
)
def test_a_run_finishes_on_the_engine_that_the_check_allows(card, fault, engine, said):
    card.has(fault)
    record, notices = run()
    assert (record.status, record.provenance["engine"]) == ("finished", engine)
    assert said in notices


def test_runs_that_start_together_share_one_check_for_each_shape(card, monkeypatch):
    alike = [job(), job("train.lr=0.5"), job("budget.seconds=3"), job("train.schedule=cosine")]
    with ThreadPoolExecutor(4) as pool:
        engines = set(pool.map(lambda each: checked_engine(each.settings, DEVICE, print), alike))
    assert (engines, card.count("check")) == ({"cuda"}, 1)
    card.has("wrong-tours")
    assert verdict(job("model.heads=4").settings, DEVICE).engine == "plain"
    monkeypatch.setattr(engine_check, "_software", lambda: ["another Triton"])
    assert (verdict(job().settings, DEVICE).engine, card.count("check")) == ("plain", 3)


def test_a_refusal_is_checked_again_after_an_hour(card):
    card.has("wrong-tours")
    settings = job("budget.instances=0").settings
    assert verdict(settings, DEVICE).engine == "plain"
    card.has()
    assert verdict(settings, DEVICE).engine == "plain"
    [stored] = Path("cache/engine-checks").glob("*.json")
    os.utime(stored, (0, 0))
    assert verdict(settings, DEVICE).engine == "cuda"


def test_a_shape_whose_run_broke_cuda_gets_plain(card):
    settings, notices = job("budget.instances=0").settings, []
    assert checked_engine(settings, DEVICE, print) == "cuda"
    engine_check.distrust_last("an illegal address")
    assert checked_engine(settings, DEVICE, notices.append) == "plain"
    assert "an illegal address" in notices[0]


def test_the_engine_agreed_for_timed_runs_holds_and_no_check_spends_their_budget(card, monkeypatch):
    card.has("slow-kernel")
    assert checked_engine(job().settings, DEVICE, print, agreed="plain") == "plain"
    assert card.count("check") == 0
    record, _ = run("budget.seconds=0.3", reserved={"timed_engine": "cuda"})
    assert record.provenance["engine"] == "cuda"
    assert record.instances_seen >= 32 and card.count("check") == 1


def test_a_timed_run_is_never_the_only_one_on_plain(card):
    timed = ("budget.seconds=0.1", "validation.points=1")
    settings = job(*timed).settings
    engine_check._last_trusted[:] = [engine_check._cache_path(settings, DEVICE)]
    engine_check.distrust_last("an illegal address")
    assert checked_engine(settings, DEVICE, print, "cuda", is_trial=True) == "plain"
    with pytest.raises(InputError, match=r"would not compare .*an illegal address"):
        run(*timed, reserved={"timed_engine": "cuda"})
    assert not read_record(RunFolder(Path("run"))).would_repeat  # so the next launch takes it up


def test_an_interrupted_check_leaves_no_verdict(card, monkeypatch):
    def interrupted(*given, seconds):
        raise StoppedError("was interrupted")

    monkeypatch.setattr(engine_check, "call_isolated", interrupted)
    assert verdict(job().settings, DEVICE).engine == "plain"
    assert engine_check.stored_verdict(job().settings, DEVICE) is None


def test_other_rules_of_a_problem_need_another_check(workplace, monkeypatch):
    edited = workplace / "edited"
    shutil.copytree(Path(engine_check.routelab.__file__).parent / "problems", edited / "problems")
    monkeypatch.setattr(engine_check.routelab, "__file__", str(edited / "__init__.py"))
    before = engine_check._software.__wrapped__()
    (edited / "problems/cvrp/rules.py").write_text("# other rules")
    assert engine_check._software.__wrapped__() != before


def test_a_wait_ends_even_if_room_was_made_before_it(card, monkeypatch):
    card.has("full")
    monkeypatch.setattr(crowding, "LONGEST_WAIT_SECONDS", 0)
    assert crowding.wait_for_room(DEVICE, iter([False, True]).__next__)


def test_scoring_is_checked_at_the_size_of_the_test(card):
    policy, notices = Policy("cvrp", job().settings.model), []
    assert scoring_engine(policy, 7, Decoding(), "auto", notices.append) == "cuda"
    card.has("wrong-tours")
    assert scoring_engine(policy, 13, Decoding(), "auto", notices.append) == "plain"
    assert "decoding at size 12" in notices[-1]


def test_the_comparison_covers_the_rollout_baseline_and_the_smallest_size(card):
    settings = job("preset=am", "problem.size={min: 4, max: 7}").settings
    comparisons = list(compare(settings, DEVICE))
    assert all(each.passed and each.moves for each in comparisons)
    assert {each.stage[-6:] for each in comparisons} == {"size 4", "size 7"}


@pytest.mark.parametrize("engine", [pytest.param("auto", marks=pytest.mark.slow), "plain"])
def test_a_run_waits_on_a_full_card_and_then_finishes(card, engine):
    card.has("full")
    notices = []

    def make_room(text):
        notices.append(text)
        if "waiting" in text:
            threading.Timer(0.2, card.has).start()

    record = Trial(job(f"engine={engine}"), RunFolder(Path("run")), device=DEVICE, notice=make_room).run()
    assert (record.status, record.provenance["engine"]) == ("finished", engine.replace("auto", "cuda"))
    assert sum("other processes hold too much" in text for text in notices) == 1


def test_a_waiting_run_can_be_stopped_and_one_too_large_for_an_empty_card_fails(card):
    card.has("full")
    assert run("engine=plain", should_stop=lambda: True)[0].status == "interrupted"
    card.has("too-large")
    with pytest.raises(RunError, match="out of memory"):
        run("engine=plain")
    assert read_record(RunFolder(Path("run"))).would_repeat


@pytest.mark.slow
def test_the_real_kernels_pass_in_the_interpreter(workplace):
    pytest.importorskip("triton")
    from tests.engines.simulated_gpu import simulated_gpu

    small = ["problem.size=4", "train.batch_size=2", "validation.instances=2", "model.heads=1"]
    with simulated_gpu():
        comparisons = list(compare(job(*small).settings, "cpu"))
    assert len(comparisons) > 2 and all(each.passed for each in comparisons), comparisons


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_policy_trained_on_a_gpu_is_stored_for_the_cpu(workplace):
    Trial(job("engine=plain"), RunFolder(workplace), device="cuda").run()
    assert not any(weight.is_cuda for weight in torch.load("policy.pt")["weights"].values())
