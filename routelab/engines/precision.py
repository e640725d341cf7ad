"""Whether a GPU may round float32 products to TF32."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def matmul_precision(precision: str, device: str) -> Iterator[None]:
    """The settings are the process's, and the process may go on to other runs.

    torch's older switches raise when they are read after a user has set these, so only these are touched.
    """
    backends: Any = torch.backends
    on_gpu = "tf32" if precision == "tf32" and device != "cpu" else "ieee"
    wanted = [(switch, on_gpu) for switch in (backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn)]
    wanted.append((backends.mkldnn.matmul, "ieee"))
    before = [(switch, switch.fp32_precision) for switch, _ in wanted]
    try:
        for switch, value in wanted:
            switch.fp32_precision = value
        yield
    finally:
        for switch, value in before:
            switch.fp32_precision = value
