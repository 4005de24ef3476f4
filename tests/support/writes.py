"""Ways to change a weight. Each takes the parameter, and returns the function that then writes to it.

So a way may make its view, or move the weight, before the weight is watched or after.
"""

import ctypes
import mmap

import numpy as np
import torch
from torch.optim.adam import adam

from rnnlg_cuda.ops.adamw import AdamW


def in_place(change):
    return lambda weight: lambda: change(weight)


def through(view_of):
    """Changes a single element, which a sample of the values would miss."""

    def prepare(weight):
        view = view_of(weight)

        def write():
            view[1, 1] += 1

        return write

    return prepare


def backed_by(memory_for):
    """Moves the weight into memory that NumPy can reach without asking torch."""

    def view_of(weight):
        array = np.frombuffer(memory_for(weight.nbytes), np.float32).reshape(weight.shape)
        array[:] = weight.tolist()
        weight.data = torch.from_numpy(array)
        return array

    return through(view_of)


def at_address(address, weight):
    return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), tuple(weight.shape))


def in_shared_memory(weight):
    """A second mapping, as another process has."""
    descriptor, size = weight.share_memory_().untyped_storage()._share_fd_cpu_()
    return np.frombuffer(mmap.mmap(descriptor, size), np.float32).reshape(weight.shape)


def in_a_flat_buffer(weight):
    flat = torch.cat([torch.zeros(3), weight.detach().flatten()])
    weight.data = flat[3:].view_as(weight)
    return flat.numpy()[3:].reshape(weight.shape)


def by_an_old_address(weight):
    array = at_address(weight.data_ptr(), weight)
    return lambda: np.multiply(array, 2, out=array)


def by_an_old_address_and_announced(weight):
    array = at_address(weight.data_ptr(), weight)

    def write():
        array[1, 1] += 1
        torch.autograd.graph.increment_version(weight)

    return write


def stepped(**options):
    def change(weight):
        # The functional form, since the optimisers' classes import Dynamo.
        state = [torch.ones_like(weight)], [torch.zeros_like(weight)], [torch.zeros_like(weight)]
        settings = {"amsgrad": False, "maximize": False, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0}
        with torch.no_grad():
            adam([weight], *state, [], [torch.zeros(())], lr=0.5, eps=1e-8, **settings, **options)

    return in_place(change)


def by_our_optimiser(weight):
    optimiser = AdamW([weight], weight_decay=0.0)
    optimiser.rate.fill_(0.5)
    optimiser.step([torch.ones_like(weight)])


def reordered(weight):
    """The same memory and shape, with other strides."""
    rows, columns = weight.shape
    weight.data = weight.data.as_strided(weight.shape, (1, rows) if weight.is_contiguous() else (columns, 1))


def swapped(weight):
    torch.utils.swap_tensors(weight, torch.nn.Parameter(weight.detach() * 2))


WRITES = {
    "no_grad": in_place(torch.no_grad()(lambda weight: weight[1, 1].add_(1))),
    "inference_mode": in_place(torch.inference_mode()(lambda weight: weight.data[1, 1].add_(1))),
    "data": in_place(lambda weight: weight.data[1, 1].add_(1)),
    "data replaced": in_place(lambda weight: setattr(weight, "data", weight.data * 2)),
    "data reordered": in_place(reordered),
    "set_": in_place(torch.no_grad()(lambda weight: weight.set_(weight * 2))),
    "out=": in_place(lambda weight: torch.mul(weight.data, 2, out=weight.data)),
    "storage": in_place(lambda weight: weight.untyped_storage().copy_((weight * 2).untyped_storage())),
    "swap_tensors": in_place(swapped),
    "fused optimiser": stepped(fused=True),
    "foreach optimiser": stepped(foreach=True),
    "our optimiser": in_place(by_our_optimiser),
    "passing NumPy view": in_place(lambda weight: through(lambda w: w.detach().numpy())(weight)()),
    "passing address": in_place(lambda weight: through(lambda w: at_address(w.data_ptr(), w))(weight)()),
    "kept alias": through(lambda weight: weight.data),
    "kept NumPy view": through(lambda weight: weight.detach().numpy()),
    "kept DLPack view": through(lambda weight: np.from_dlpack(weight.detach())),
    "DLPack of the parameter": through(lambda w: torch.from_dlpack(torch.utils.dlpack.to_dlpack(w))),
    "from_numpy": backed_by(bytearray),
    "mmap": backed_by(lambda size: mmap.mmap(-1, size)),
    "shared memory": through(in_shared_memory),
    "flat buffer": through(in_a_flat_buffer),
    "kept address": by_an_old_address,
    "kept address, announced": by_an_old_address_and_announced,
}
