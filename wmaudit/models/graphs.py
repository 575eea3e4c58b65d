"""CUDA graphs. Launching a decoding step's kernels from Python takes several times as long as running them."""

from collections.abc import Callable, Hashable
from functools import cache

import torch
from torch import Tensor


@cache
def _recording_stream(device: int) -> torch.cuda.Stream:
    """Only one, because cuBLAS keeps a workspace for every stream that it has seen."""
    return torch.cuda.Stream(device)


class Graphs:
    """Every tensor that a recorded function reads or writes, but for its input, must stay where it is."""

    def __init__(self) -> None:
        self._stream, self._pool = _recording_stream(torch.cuda.current_device()), torch.cuda.graph_pool_handle()
        self._recorded: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def run(self, key: Hashable, function: Callable[[Tensor], Tensor], given: Tensor) -> Tensor:
        """`function(given)`, valid until the next call. It may run twice. Equal keys must mean equal work."""
        if key not in self._recorded:
            graph, held = torch.cuda.CUDAGraph(), given.clone()
            # Libraries set themselves up at their first call on a stream, which cannot be recorded.
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                function(held)
            with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
                self._recorded[key] = graph, held, function(held)
        graph, held, result = self._recorded[key]
        held.copy_(given)
        graph.replay()
        return result
