"""Real gloo processes on loopback train what one worker trains."""

import datetime
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from routelab.config.base import merge
from routelab.config.presets import resolve_run
from routelab.evaluation.policy_files import load_policy
from routelab.training.loop import train
from routelab.training.process_group import joined_process_group
from routelab.training.trainer import Trainer
from tests.training.switches import SWITCHES

STEPS = {
    "pomo": {},
    "am": {"preset": "am"},
    "regret, plain": {"preset": "regret", "engine": "plain"},
    "critic, batch norm": {"preset": "am", "train": {"baseline": "critic"}},
    "normalised": {"train": {"baseline": "exponential", "normalise_advantages": True}},
    "one instance, am": {"preset": "am", "train": {"batch_size": 1, "baseline": "none"}},
    "one instance, regret": {"preset": "regret", "train": {"batch_size": 1}},
} | SWITCHES
# A bias before a norm has no gradient but rounding, which Adam would blow up without weight decay.
RUN = {
    "preset": "am",
    "train": {"batch_size": 33, "lr": 3e-3, "weight_decay": 0.05},
    "budget": {"instances": 33 * 12},
}


def tiny(changes):
    base = {
        "problem": {"size": 8},
        "model": {"width": 16, "head_width": 2, "layers": 1, "feed_forward": 32},
        "train": {"batch_size": 7, "rollout_instances": 65, "rollout_epochs": 4},
        "validation": {"instances": 9, "points": 2, "decode": "sample:2"},
    }
    return resolve_run(merge(base, changes))


def first_step(changes):
    with joined_process_group() as workers:
        trainer = Trainer(tiny(changes), 0, torch.device("cpu"), workers)
        metrics = trainer.step()
    return trainer.gradient, metrics, [*trainer.policy.buffers(), *trainer.baseline.buffers()]


def run(folder, changes=RUN, **options):
    seen = []
    outcome = train(tiny(changes), 0, folder, **{"observe": seen.append, **options})
    return outcome, seen


def stop_after(steps):
    calls = itertools.count()
    return lambda: next(calls) == steps


def failure(*arguments, **options):
    with pytest.raises(Exception) as caught:
        run(*arguments, **options)
    return f"{caught.typename}: {caught.value}"


def prune(progress):
    if progress.step:
        raise LookupError("pruned")


def exhaust_memory(*arguments):
    raise MemoryError


def work(rank, root):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.set_num_threads(1)
    store, timeout = dist.FileStore(str(root / "store"), 2), datetime.timedelta(seconds=300)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timeout)
    own = root / str(rank)
    found = {name: first_step(changes) for name, changes in STEPS.items()}
    found["pruned"] = failure(own / "pruned", observe=prune)
    found["diverged"] = failure(own / "diverged", {"train": {"lr": 1e30}})
    with pytest.MonkeyPatch.context() as patch:
        if rank == 1:  # between two exchanges of batch statistics
            patch.setattr("routelab.training.trainer.log_likelihood", exhaust_memory)
        found["memory"] = failure(own / "memory")
    found["whole"] = run(own / "whole")
    found["stopped"] = run(own / "stopped", should_stop=stop_after(5 if rank == 1 else -1))
    found["resumed"] = run(own / "resumed")
    found["timed"] = run(own / "timed", {"budget": {"seconds": 0.2}})
    torch.save(found, root / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("workers")


@pytest.fixture(scope="module")
def workers(root):
    run(root / "0" / "resumed", should_stop=stop_after(5))
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.training.test_workers", str(rank), root],
            cwd=Path(__file__).parents[2],
        )
        for rank in range(2)
    ]
    try:
        assert [process.wait(600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(root / f"{rank}.pt", weights_only=False) for rank in range(2)]


@pytest.mark.parametrize("name", STEPS)
def test_two_workers_give_one_workers_gradient(workers, name):
    gradient, metrics, buffers = first_step(STEPS[name])
    ours, theirs = (worker[name] for worker in workers)
    assert torch.equal(ours[0], theirs[0]) and ours[1] == theirs[1]
    assert (ours[0] - gradient).norm() < 2e-5 * gradient.norm()
    assert ours[1] == pytest.approx(metrics, rel=1e-4, abs=1e-5)
    torch.testing.assert_close(ours[2], buffers, equal_nan=True)


def test_the_number_of_workers_changes_no_curve_even_across_a_resume(workers, root):
    _, alone = run(root / "alone")
    assert alone[-1].metrics["baseline/replacements"] >= 1
    _, finished_alone = run(root / "0" / "stopped")
    curves = [workers[0]["whole"][1], workers[0]["stopped"][1] + finished_alone]
    for curve in [*curves, alone[:6] + workers[0]["resumed"][1]]:
        for name in ("train/cost", "validation/cost", "baseline/replacements"):
            expected = [point.metrics.get(name, 0) for point in alone]
            assert [point.metrics.get(name, 0) for point in curve] == pytest.approx(expected, rel=1e-4)
    together, single = (load_policy(folder / "policy.pt") for folder in (root / "0/whole", root / "alone"))
    torch.testing.assert_close(together.decoder.state_dict(), single.decoder.state_dict(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["whole", "stopped", "resumed", "timed"])
def test_workers_end_together_and_only_the_first_reports(workers, root, name):
    (outcome, seen), (other_outcome, other_seen) = (worker[name] for worker in workers)
    assert outcome == other_outcome and outcome.finished == (name != "stopped")
    assert seen and not other_seen and not (root / "1").exists()


def test_one_workers_failure_reaches_the_other(workers):
    first, second = workers
    assert first["pruned"] == "LookupError: pruned"
    assert second["pruned"] == "WorkerError: worker 0 raised LookupError('pruned')"
    assert first["memory"] == second["memory"] and first["memory"].startswith("RunError: out of memory")
    assert first["diverged"] == second["diverged"] and "diverged" in first["diverged"]


if __name__ == "__main__":
    work(int(sys.argv[1]), Path(sys.argv[2]))
