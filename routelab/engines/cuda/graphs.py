"""Records work as a chain of CUDA graphs, in which a loop is one graph replayed until it is done."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import torch
from torch import Tensor

from routelab.garbage import collector_paused


class Loop(NamedTuple):
    most: int
    done: Tensor | None = None  # a flag that each round sets in place

    def run(self, body: Callable[[], None]) -> None:
        for _ in range(self.most):
            if self.done:  # the only wait for the device
                return
            body()


ONCE = Loop(1)


class Card:
    """Everything here that needs a real GPU.

    Each recording needs its own: freeing a graph frees the cuBLAS workspace of all graphs of its stream.
    """

    def __init__(self, device: torch.device) -> None:
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    @contextmanager
    def aside(self) -> Iterator[None]:
        """The default stream cannot be captured. Libraries set up their workspaces for each stream."""
        torch.cuda.synchronize(self.stream.device)
        torch.cuda.empty_cache()
        # Freeing an old graph during a capture would break it.
        with collector_paused(), torch.cuda.stream(self.stream):
            yield
        torch.cuda.synchronize(self.stream.device)

    def start_graph(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, may go on calling CUDA.
        graph.capture_begin(self.pool, capture_error_mode="thread_local")
        return graph


class Recording:
    """The graphs share their memory, so tensors and autograd's history carry over from one to the next."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.chain: list[tuple[torch.cuda.CUDAGraph, Loop]] = []

    def capture(self, work: Callable[..., Tensor], inputs: Sequence[Tensor]) -> None:
        """Nothing runs until `replay`."""
        self.inputs = [tensor.clone() for tensor in inputs]
        with self.card.aside():
            self.chain.append((self.card.start_graph(), ONCE))
            try:
                self.result = work(*self.inputs)
            except BaseException:
                with suppress(RuntimeError):  # the first error is the one that explains
                    self.chain[-1][0].capture_end()
                raise
            self.chain[-1][0].capture_end()

    def add_loop(self, loop: Loop, body: Callable[[], None]) -> None:
        """Called by the work under capture. `body` must keep its state in tensors made before it."""
        self._next_graph(loop)
        body()
        self._next_graph(ONCE)

    def _next_graph(self, loop: Loop) -> None:
        self.chain[-1][0].capture_end()
        self.chain.append((self.card.start_graph(), loop))

    def replay(self, inputs: Sequence[Tensor]) -> Tensor:
        for own, given in zip(self.inputs, inputs, strict=True):
            own.copy_(given)
        for graph, loop in self.chain:
            loop.run(graph.replay)
        return self.result
