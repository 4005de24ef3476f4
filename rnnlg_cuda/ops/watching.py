"""Tells whether a CPU tensor has been written since a copy was made of it.

Torch's version counter misses writes through `.data`, fused optimisers and inference mode. But every writer
first asks the storage for a writable address, and that clears the storage's copy-on-write mark. So a watch
sets the mark, with a lazy clone that it drops at once. Nothing then shares the memory, and it never moves.

A writer that got its address earlier does not ask again. NumPy and DLPack views hold a reference to the
tensor or its storage, so a tensor is watched only if nothing else holds either. A bare address holds
nothing, so a watch also compares a sample of the values.

These reads ask for a writable address, and so end a watch as a write does: `data_ptr()`, which all our
launchers call (give them `readable(tensor)`), `numpy()`, DLPack, `torch.save` and pickling. Torch's
operations, views, `detach()`, `state_dict()` and `deepcopy` leave it alone.

tests/ops/test_watching.py tries each of torch's private names that this takes.
"""

import ctypes
import threading
from contextlib import suppress
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

import torch
from torch import Tensor, UntypedStorage
from torch.autograd.graph import get_gradient_edge

from rnnlg_cuda.ops import modes
from rnnlg_cuda.ops.torch_private import (
    data_address,
    is_cow_tensor,
    lacking,
    lazy_clone,
    storage_Use_Count,
    use_count,
)

SAMPLES = 16

# A storage has one mark, so its watchers share one watch. Otherwise the first to mark it again after a
# write would hide that write from the others.
_watches: WeakValueDictionary[UntypedStorage, "Watch"] = WeakValueDictionary()
_borrowed: WeakSet[UntypedStorage] = WeakSet()  # whose memory is not torch's own, and so takes no mark
_originals: WeakKeyDictionary[UntypedStorage, list[Tensor]] = WeakKeyDictionary()
_lock = threading.Lock()


class Watch:
    """Take it before copying the tensor, and ask it before each use of the copy. It keeps its tensor."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor: Tensor | None = tensor
        self._storage, self._address = tensor.untyped_storage(), data_address(tensor)
        self._shape, self._dtype = tensor.shape, tensor.dtype
        fills_storage = tensor.is_contiguous() and tensor.nbytes == self._storage.nbytes()
        self._place = None if fills_storage else _place(tensor)  # the usual case takes one call fewer
        self._version = None if tensor.is_inference() else tensor._version
        self._sample = _sample(self._address, self._storage.nbytes())
        self._seen = memoryview(self._sample.tobytes()).cast(self._sample.format)  # type: ignore[call-overload]

    def holds(self, tensor: Tensor) -> bool:
        """Whether this is the same tensor, over the same memory, and not written since."""
        try:
            return (
                tensor is self._tensor
                and is_cow_tensor(tensor)
                and data_address(tensor) == self._address
                and tensor.shape == self._shape
                and tensor.dtype is self._dtype
                and (tensor.is_contiguous() if self._place is None else _place(tensor) == self._place)
                and (self._version is None or tensor._version == self._version)
                and self._sample == self._seen
                and self._tensor is not None  # another thread may have ended it, and set the mark again
            )
        except RuntimeError:  # swapped for a tensor that has no storage, or no version
            return False

    def _end(self) -> None:
        """Gives the mark up to a newer watch."""
        self._tensor = None

    def __del__(self) -> None:
        if self._tensor is not None:
            with suppress(RuntimeError):  # the storage was resized while it had the mark
                self._storage.data_ptr()  # clears the mark, with which torch cannot resize the storage


def watch(tensor: Tensor) -> Watch | None:
    """None if writes to the tensor cannot be seen, so that it has to be read in place.

    That is so while anything else holds it: a view, its base, a state_dict, a NumPy array, or a graph that
    saved it. So pass the parameter itself, before making any view of it, and ask again at later calls.
    It is always so for memory that is shared between processes, mapped from a file or lent by NumPy.
    """
    if not _is_plain(tensor):
        return None
    storage = tensor.untyped_storage()
    with _lock:
        if known := _current(tensor, storage):
            return known
        if not _takes_a_mark(tensor, storage):
            return None
        if ended := _watches.get(storage):
            ended._end()
        address = storage.data_ptr()  # parts it from any lazy clone of the caller's
        try:
            clone = lazy_clone(tensor.detach())
        except RuntimeError:
            _borrowed.add(storage)
            return None
        if data_address(tensor) != address:
            # Another thread asked for an address meanwhile, and got a copy. A third may be reading the old.
            _originals.setdefault(storage, []).append(clone)
            return None
        del clone
        found = _watches[storage] = Watch(tensor)
    return found


def can_watch(tensor: Tensor) -> bool:
    """False where `watch` is known to give None. It starts no watch."""
    if not _is_plain(tensor):
        return False
    storage = tensor.untyped_storage()
    with _lock:
        return _takes_a_mark(tensor, storage) or _current(tensor, storage) is not None


def readable(tensor: Tensor) -> Tensor:
    """For a launcher that only reads: the same memory, in a tensor whose `data_ptr()` ends no watch.

    It has no gradient, and the caller keeps `tensor` alive.
    """
    if lacking("watching") or not is_cow_tensor(tensor):
        return tensor
    memory = (ctypes.c_char * tensor.untyped_storage().nbytes()).from_address(data_address(tensor))
    whole = torch.frombuffer(memory, dtype=tensor.dtype)
    return whole.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _current(tensor: Tensor, storage: UntypedStorage) -> Watch | None:
    known = _watches.get(storage) if is_cow_tensor(tensor) else None
    return known if known and known.holds(tensor) else None


def _is_plain(tensor: Tensor) -> bool:
    if lacking("watching"):
        return False
    return type(tensor) in modes.PLAIN and tensor.is_cpu and modes.is_dense(tensor) and tensor.numel() > 0


def _takes_a_mark(tensor: Tensor, storage: UntypedStorage) -> bool:
    """Whether its memory is torch's own, and nothing else holds it."""
    if storage_Use_Count(storage._cdata) > 2 or storage in _borrowed:  # the tensor's, and `storage` itself
        return False
    if use_count(tensor) == 2 and tensor.is_leaf and tensor.requires_grad:
        # The other may be the node that adds up its gradient, which lives as long as any loss. If it is not,
        # then asking for the node makes one, and a third reference.
        with torch.inference_mode(False):
            _edge = get_gradient_edge(tensor)
        return use_count(tensor) == 2
    return use_count(tensor) == 1


def _place(tensor: Tensor) -> tuple[tuple[int, ...], int | torch.SymInt]:
    return tensor.stride(), tensor.storage_offset()


def _sample(address: int, size: int) -> memoryview:
    """Evenly spaced words of the memory, as they are whenever it is read."""
    memory = memoryview((ctypes.c_char * size).from_address(address)).cast("B")
    words = memory if size % 4 else memory.cast("I")
    return words[:: len(words) // SAMPLES | 1]  # an odd step, so that it crosses the columns
