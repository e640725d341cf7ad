import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from routelab.study.plan import plan_run
from routelab.training.trainer import Trainer

TINY = ["problem.size=6", "model={width: 16, layers: 1}", "budget.seconds=9", "engine=plain"]


@pytest.mark.skipif(not Path("/proc/thread-self/schedstat").exists(), reason="needs Linux's statistics")
def test_waiting_for_a_core_spends_no_budget():
    """Sharing a core with two rivals takes three times as long. Only the processor time may count."""
    trainer = Trainer(plan_run(None, TINY).settings, 0, torch.device("cpu"))
    trainer.step()
    cores, threads = os.sched_getaffinity(0), torch.get_num_threads()
    torch.set_num_threads(1)
    os.sched_setaffinity(0, {min(cores)})
    rivals = [subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"]) for _ in range(2)]
    try:
        spent, began = trainer.seconds, time.thread_time()
        while (worked := time.thread_time() - began) < 0.2:
            trainer.step()
    finally:
        for rival in rivals:
            rival.kill()
            rival.wait()
        os.sched_setaffinity(0, cores)
        torch.set_num_threads(threads)
    assert trainer.seconds - spent < 2 * worked
