"""One probe decides for every command whether a GPU can be used."""

import os
import signal
import time
from pathlib import Path

import pytest

from routelab.cluster.resources import this_machine
from routelab.engines import gpus
from routelab.engines.gpus import Card, Gpus, choose_device, find_gpus
from routelab.isolation import CrashError, StoppedError, call_isolated
from routelab.study.plan import plan_study
from routelab.submission import nodes

GIB = 2**30


def test_with_an_old_driver_every_command_takes_the_cpu_and_says_why(card, routelab):
    card.has("old-driver")
    for command in (
        "launch tiny.yaml --dry-run",
        "train run.yaml --out run --set budget.instances=32",
        "evaluate run/policy.pt uniform:cvrp6 --limit 2 --reference none",
    ):
        code, output = routelab(*command.split())
        assert code == 0, output
        assert "auto takes the CPU" in output and "driver 550.54" in output and "too old" in output
    for command in ("launch tiny.yaml --set run.engine=cuda", "train --out other --set engine=cuda"):
        code, output = routelab(*command.split())
        assert (code, "too old" in output) == (2, True)
    assert card.count("probe") == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("probe-crash", "crashed (Aborted)"),
        pytest.param(
            "old-card", "cannot compute on the Stand-in (CUDA error: no kernel", marks=pytest.mark.slow
        ),
    ],
)
def test_a_card_that_fails_the_probe_is_not_used(card, fault, cause):
    card.has(fault)
    assert find_gpus().cards == () and cause in find_gpus().notice
    assert not Path("cache/gpus").exists()


def test_a_full_card_counts_and_success_is_remembered_until_the_driver_changes(card):
    card.has("full")
    assert [each.free_memory for each in find_gpus().cards] == [3 * 2**20]
    card.has()
    gpus._probed.cache_clear()
    assert (find_gpus().cards[0].free_memory, card.count("probe")) == (76_000 * 2**20, 1)
    card.has("new-driver", "probe-crash")
    assert find_gpus().cards == ()


def test_a_hung_process_is_given_up():
    with pytest.raises(CrashError, match="no answer within"):
        call_isolated(time.sleep, 60, seconds=0.2)


def test_an_answer_does_not_wait_for_the_children_of_its_process(workplace):
    assert call_isolated(os.system, "sleep 60 & echo $! > child", seconds=30) == 0
    os.kill(int(Path("child").read_text()), signal.SIGKILL)


def test_a_stopped_process_has_not_crashed():
    with pytest.raises(StoppedError):
        call_isolated(signal.raise_signal, signal.SIGTERM, seconds=30)


def test_a_slurm_job_takes_no_card_that_it_did_not_reserve(card, monkeypatch):
    started = []

    def start(command, env, **options):
        started.append((command, env))
        raise InterruptedError

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(nodes.psutil, "Popen", start)
    with pytest.raises(InterruptedError), nodes.running_node(1, head="127.0.0.1:1"):
        pass
    [(command, environment)] = started
    assert "--num-gpus=0" in command and environment["CUDA_VISIBLE_DEVICES"] == ""
    assert "--gpus" in find_gpus().notice and card.count("probe") == 0


def test_work_goes_to_cards_with_room(workplace, monkeypatch):
    cards = tuple(
        Card(index=index, uuid="", free_memory=free) for index, free in enumerate([9, 2 * GIB, GIB])
    )
    for module in ("engines.gpus", "cluster.resources"):
        monkeypatch.setattr(f"routelab.{module}.find_gpus", lambda: Gpus(cards=cards))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,7")

    def offered(*overrides):
        return [
            card.visible_name for card in this_machine(plan_study(Path("tiny.yaml"), overrides).study).cards
        ]

    assert choose_device("auto", "auto", pytest.fail) == "cuda:1"
    assert (offered(), offered("resources.workers=3")) == (["5", "7"], ["4", "5", "7"])
