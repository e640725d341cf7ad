"""Measures how much of a GPU a run needs, so that several can share one."""

import gc

import torch

from routelab.config.run import Budget, RunSettings
from routelab.engines.precision import matmul_precision
from routelab.errors import InputError
from routelab.training.loop import explained_memory_errors
from routelab.training.trainer import Trainer

STEPS = 4  # the cuda engine has built its graphs by then
CONTEXT_BYTES = 2**30  # an allowance for CUDA's own state in each process, which torch does not count


def peak_gpu_memory(settings: RunSettings, device: str = "cuda") -> int:
    """Bytes that one worker needs for the run. Call it in a process that has the card to itself.

    Takes a few training steps and one validation, and raises RunError if they do not fit.
    """
    if not torch.cuda.is_available():
        raise InputError("there is no GPU to measure a run on")
    _release()
    torch.cuda.reset_peak_memory_stats(device)
    try:
        rehearse(settings, device)
        return torch.cuda.max_memory_reserved(device) + CONTEXT_BYTES
    finally:
        _release()


def rehearse(settings: RunSettings, device: str) -> None:
    """Does each kind of work that the run will do."""
    train = settings.train
    # The rollout baseline works differently after its first epoch, which this budget ends after STEPS.
    epochs = train.rollout_epochs if train.baseline == "rollout" else 1
    budget = Budget(instances=STEPS * epochs * train.batch_size)
    with explained_memory_errors(), matmul_precision(train.precision, device):
        trainer = Trainer(settings.model_copy(update={"budget": budget}), 0, torch.device(device))
        for _ in range(STEPS * min(epochs, 2)):
            trainer.step()
        trainer.validation_cost()


def _release() -> None:
    gc.collect()
    torch.cuda.empty_cache()
