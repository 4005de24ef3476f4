"""A stand-in for CUDA graphs on the CPU.

Like a real capture it records launches with their addresses and arguments, runs nothing, refuses to read
a value back to the host, and replays with no Python. So a value baked in by mistake, a buffer that is
replaced where it should be filled, and a hidden sync all show.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from rnnlg_cuda import graphs
from rnnlg_cuda.kernels.cpu import library, scan
from rnnlg_cuda.ops import modes, selection

aten = torch.ops.aten
SYNCS = {aten._local_scalar_dense, aten.nonzero, aten.is_nonzero, aten.equal, aten.masked_select}


class Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches, self.overwritten = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert op.overloadpacket not in SYNCS, f"{op} waits for the device during a capture"
        for argument, value in zip(op._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(t, t.clone()) for t in tree_leaves(value)]
        result = op(*args, **kwargs)
        fresh = not any(returned.alias_info for returned in op._schema.returns)

        def launch():
            again = op(*args, **kwargs)
            for recorded, value in zip(tree_leaves(result), tree_leaves(again), strict=True):
                if fresh and isinstance(value, torch.Tensor) and not recorded.is_set_to(value):
                    recorded.data.copy_(value)

        self.launches.append(launch)
        return result

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for launch in self.launches:
                launch()


def install(monkeypatch):
    """Routes `rnnlg_cuda.graphs` here. Returns the list to which each capture's tape is added."""
    tapes, entry, run_scan = [], library._entry, scan._run

    class Recorder:
        def __init__(self, device):
            pass

        def warm_up(self, work):
            work()

        def capture(self, work):
            tape, random_state = Tape(), torch.get_rng_state()

            def recording(name):
                def call(words):
                    tape.launches.append(lambda: entry(name)(words))
                    return entry(name)(words)

                return entry(name) if name == "scan" else call

            def scanning(*arguments):
                """Its addresses lie in a table on the host, which a real launch would copy."""
                tape.launches.append(lambda: run_scan(*arguments))
                run_scan(*arguments)

            with monkeypatch.context() as patch, tape:
                patch.setattr(library, "_entry", recording)
                patch.setattr(scan, "_run", scanning)
                patch.setattr(modes, "len_torch_dispatch_stack", lambda: 0)  # a real capture is no mode
                patch.setattr(selection, "lacking", lambda group: group)  # so that the tape sees allocations
                # On a GPU these values are not on the host, and are never checked.
                patch.setattr(torch.Tensor, "is_cpu", False, raising=False)
                work()
            for tensor, before in reversed(tape.overwritten):
                tensor.data.copy_(before)
            torch.set_rng_state(random_state)
            tapes.append(tape)
            return tape.replay

    monkeypatch.setattr(graphs, "CudaRecorder", Recorder)
    monkeypatch.setattr(graphs, "available", lambda device: True)
    return tapes
