"""The workers that train one run together. A run on its own is a group of one, which sends nothing.

Every exchange opens with the same small message between hosts. A worker that fails sends one more of
these, marked, and so reaches the others at whichever exchange they come to next.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from routelab.errors import CrowdedGpuError, InputError, RunError

T = TypeVar("T")


class WorkerError(Exception):
    """Another worker raised something other than an InputError or a RunError."""


class ProcessGroup:
    def __init__(self, hosts: dist.ProcessGroup | None = None) -> None:
        """`hosts` is a gloo group of all workers: its messages do not wait for a GPU."""
        self._hosts = hosts
        self.rank, self.size = (0, 1) if hosts is None else (hosts.rank(), hosts.size())
        self.batch_size, self.share = 0, 1.0
        self._failure_is_known = False

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def part(self, count: int) -> range:
        """This worker's part of `count` things. It may be empty."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def take(self, batch_size: int) -> range:
        """This worker's part of the next batch, by which `mean` then weighs it."""
        part = self.part(batch_size)
        self.batch_size, self.share = batch_size, len(part) / batch_size
        return part

    def mean(self, own_mean: Tensor) -> Tensor:
        """The mean over the whole batch, with a gradient."""
        return own_mean if self.size == 1 else _Sum.apply(self.share * own_mean, self)  # type: ignore[no-untyped-call]

    def add_up(self, tensor: Tensor) -> Tensor:
        """Replaces each worker's tensor by the sum of all."""
        if self.size > 1:
            self.check()
            dist.all_reduce(tensor, group=None if tensor.is_cuda else self._hosts)
        return tensor

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        if self.size == 1:
            return [value]
        self.check()
        return self._gather(value)

    def largest(self, value: float) -> float:
        if self.size == 1:
            return value
        value, failure = self._send(value, None)
        if failure is not None:
            raise failure
        return value

    def check(self) -> None:
        """Waits for the others, and raises if one has failed."""
        self.largest(0.0)

    def announce(self, error: BaseException) -> None:
        if self.size > 1 and not self._failure_is_known:
            ours = type(error) in (InputError, RunError, CrowdedGpuError)
            failure = error if ours else WorkerError(f"worker {self.rank} raised {error!r}")
            with suppress(RuntimeError):  # a broken connection tells the others by itself
                self._send(0.0, failure)

    def _send(self, value: float, failure: BaseException | None) -> tuple[float, BaseException | None]:
        message = torch.tensor([value, failure is not None], dtype=torch.float64)
        dist.all_reduce(message, dist.ReduceOp.MAX, self._hosts)
        value, failed = message.tolist()
        self._failure_is_known = bool(failed)
        return value, next(filter(None, self._gather(failure))) if failed else None

    def _gather(self, value: T) -> list[T]:
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, self._hosts)
        return values


class _Sum(torch.autograd.Function):
    """Each worker's loss depends on the sum, so the gradients add up as well."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, workers: ProcessGroup) -> Tensor:
        ctx.workers = workers
        return workers.add_up(tensor.clone())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.workers.add_up(gradient.clone(memory_format=torch.contiguous_format)), None


@contextmanager
def joined_process_group() -> Iterator[ProcessGroup]:
    """All of torch.distributed's workers, if it is initialised. They leave together, or all raise."""
    if not (dist.is_available() and dist.is_initialized()):
        yield ProcessGroup()
        return
    hosts = dist.group.WORLD if "gloo" in dist.get_backend() else dist.new_group(backend="gloo")
    workers = ProcessGroup(hosts)
    try:
        yield workers
        workers.check()
    except BaseException as error:
        workers.announce(error)
        raise
    finally:
        if hosts is not dist.group.WORLD:
            dist.destroy_process_group(hosts)
