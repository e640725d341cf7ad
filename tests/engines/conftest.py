import pytest
import torch


@pytest.fixture
def gpu():
    """The device for the cuda engine: a real GPU if there is one, else the CPU in its place."""
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        yield torch.device("cuda")
        return
    from tests.engines.simulated_gpu import simulated_gpu

    with simulated_gpu():
        yield torch.device("cpu")
