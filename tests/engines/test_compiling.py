"""Where the cpu engine keeps its kernels, and how many threads they wake."""

import os
import subprocess
import sys
import threading

import numba
import torch

from routelab.engines.cpu import compiling
from routelab.engines.cpu.lanes import in_vectors
from routelab.engines.cpu.norm_kernels import add_and_normalise

KERNEL = "import routelab.engines.cpu.norm_kernels"


def test_kernels_go_to_the_cache_that_the_user_names(tmp_path):
    (tmp_path / "home").touch()  # nothing can be made below a file
    environment = os.environ | {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": "", "ROUTELAB_CACHE": ""}
    refused = subprocess.run([sys.executable, "-c", KERNEL], env=environment, capture_output=True, text=True)
    assert "set ROUTELAB_CACHE to another folder" in refused.stderr
    environment["ROUTELAB_CACHE"] = str(compiling._CACHE.parents[1])
    subprocess.run([sys.executable, "-c", KERNEL], env=environment, check=True)


def test_each_new_thread_keeps_to_torchs_count_though_its_id_repeats():
    counts = []

    def work():
        torch.set_num_threads(1)
        nodes, channels = torch.rand(1, 3, 8), torch.ones(8)
        add_and_normalise(
            *in_vectors(nodes.clone(), nodes, channels, channels, torch.empty(1, 8), nodes.clone())
        )
        counts.append(numba.get_num_threads())

    for _ in range(3):
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert counts == [1, 1, 1]
