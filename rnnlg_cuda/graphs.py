"""Runs a step that repeats as a CUDA graph, so that it costs one launch and no Python."""

import gc
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import torch

Work = Callable[[], None]


def available(device: torch.device) -> bool:
    return device.type == "cuda"


@contextmanager
def _no_collection() -> Iterator[None]:
    """Collecting an old graph in the middle of a capture would invalidate the capture."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class CudaRecorder:
    """Warms up and captures on one side stream. Graphs share a memory pool, as they never overlap."""

    def __init__(self, device: torch.device, brief: bool = False) -> None:
        # Destroying a graph can free its stream's cuBLAS workspace under other graphs. Streams of the two
        # priorities come from separate pools, so brief graphs never share one with lasting ones.
        self.device, self.stream = device, torch.cuda.Stream(device, priority=-1 if brief else 0)
        self.pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def _side_stream(self) -> Iterator[None]:
        main = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(main)
        with torch.cuda.device(self.device), torch.cuda.stream(self.stream):
            yield
        main.wait_stream(self.stream)

    def warm_up(self, work: Work) -> None:
        with self._side_stream():
            work()

    def capture(self, work: Work) -> Work:
        """Records `work` without running it."""
        graph = torch.cuda.CUDAGraph()
        # Not `torch.cuda.graph`, which also empties the allocator's cache each time.
        with self._side_stream(), _no_collection():
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                work()
            finally:
                graph.capture_end()
        return graph.replay


class Replayer:
    """Runs work normally the first time that its key is seen, which compiles its kernels, and from
    then on as a graph.

    Work with one key must be the same launches on the same buffers: it reads and writes only tensors
    that outlive it, in place, and never waits for the device.
    """

    def __init__(self, device: torch.device, brief: bool = False) -> None:
        """A `brief` one lasts for one search. Its memory is given back by `close`."""
        self._recorder = CudaRecorder(device, brief)
        self._graphs: dict[Hashable, Work | None] = {}

    def run(self, key: Hashable, work: Work) -> None:
        if key not in self._graphs:
            self._graphs[key] = None
            self._recorder.warm_up(work)
            return
        replay = self._graphs[key] = self._graphs[key] or self._recorder.capture(work)
        replay()

    def close(self) -> None:
        """A dead graph's pool is freed only by emptying the allocator's cache."""
        captured = any(self._graphs.values())
        self._graphs.clear()
        if captured:
            torch.cuda.empty_cache()
