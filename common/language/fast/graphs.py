"""Steps that are captured once as CUDA graphs, and then replayed at the cost of a single launch.

A graph holds addresses and no Python. So a step must read and write the same buffers every time, take what
varies from them, and never wait for a result or copy from the host.
"""

import gc
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import structlog
import torch
from torch import Tensor

log = structlog.get_logger()


@dataclass
class Capture:
    """Outlives any one set of graphs, so that a failure is met and reported once."""

    is_on: bool


class Graphs:
    """They live and die together, on a stream of their own: destroying a graph frees the cuBLAS workspace of
    its stream, which every other graph from that stream still writes to."""

    def __init__(self, device: torch.device, capture: Capture) -> None:
        self._device, self._capture = device, capture
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
        if capture.is_on:
            self._stream, self._pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()

    def run(self, key: Hashable, step: Callable[[], Tensor]) -> Tensor:
        """Do the step once. The graphs share their memory, so the result holds only until the next run."""
        if not self._capture.is_on:
            return step()
        if key in self._graphs:
            graph, result = self._graphs[key]
            graph.replay()
            return result
        with torch.cuda.device(self._device):  # a capture is of the thread's current device
            main = torch.cuda.current_stream()
            self._stream.wait_stream(main)
            with torch.cuda.stream(self._stream):
                result = step()  # this also loads kernels and workspaces, which a capture may not
                self._stream.synchronize()
                try:
                    self._graphs[key] = self._record(step)
                except RuntimeError as error:
                    self._capture.is_on = False
                    self._graphs.clear()
                    problem = str(error.__context__ or error).strip().partition("\n")[0]
                    log.warning(f"Sampling goes on without CUDA graphs, which is slower: {problem}")
            main.wait_stream(self._stream)
        return result

    def _record(self, step: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """Computes nothing. `torch.cuda.graph` is not used: after a failure it leaves its stream current."""
        torch.cuda.empty_cache()  # during a capture, the allocator cannot give back what the update cached
        graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # collecting an older graph in the middle would spoil this one
        try:
            graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
            try:
                return graph, step()
            finally:
                graph.capture_end()
        finally:
            if collecting:
                gc.enable()
