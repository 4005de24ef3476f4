"""Drop-in LSTM, GRU and RNN. They are subclasses of torch's, and differ only in `forward`."""

from __future__ import annotations  # torch.compile cannot evaluate those of a nested function

from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, cast

import torch
from torch import Tensor
from torch.nn.functional import dropout
from torch.nn.utils.rnn import PackedSequence

from rnnlg_cuda.nn import handover
from rnnlg_cuda.nn.drop_in import DropIn
from rnnlg_cuda.nn.dynamo import ClassThatAllowsTracing
from rnnlg_cuda.nn.freezing import Matrices
from rnnlg_cuda.nn.projection import FEWEST_STEPS, projected
from rnnlg_cuda.nn.sequences import checked_rate, recurrent_mask, time_major, unpack
from rnnlg_cuda.nn.torch_layers import torch_layers, torch_layers_by_packing, torch_takes
from rnnlg_cuda.ops import direct, modes
from rnnlg_cuda.ops.arguments import check_rank
from rnnlg_cuda.ops.frozen import INPUT, STATE, Packed
from rnnlg_cuda.ops.lengths import Lengths, as_lengths
from rnnlg_cuda.ops.recurrence import Inputs, Options, Outputs, recurrence

State = tuple[Tensor, ...]  # (h,) or (h, c), each (layers · directions, B, ·)


class Recurrent(DropIn, torch.nn.RNNBase):
    recurrent_dropout = 0.0  # also the value for modules that `fuse` has converted
    __class__ = ClassThatAllowsTracing()

    def __init__(self, *args: Any, recurrent_dropout: float = 0.0, **kwargs: Any) -> None:
        if self.REPLACES is not torch.nn.LSTM and kwargs.pop("proj_size", 0):
            raise ValueError("proj_size is for the LSTM only")
        super().__init__(*args, **kwargs)
        if self.proj_size and self.mode != "LSTM":
            raise ValueError("proj_size is for the LSTM only")
        self.recurrent_dropout = checked_rate(recurrent_dropout)

    def extra_repr(self) -> str:
        rate = f", recurrent_dropout={self.recurrent_dropout}" if self.recurrent_dropout else ""
        return super().extra_repr() + rate

    def forward(
        self, input: Tensor | PackedSequence, hx: Any = None, lengths: Lengths = None
    ) -> tuple[Any, Any]:
        """As torch's. With `lengths` (B), each row stops at its own length, in both directions, and
        the output is zero past it."""
        if self._frozen is not None and (self.training or torch.is_grad_enabled()) and self._needs_guard():
            return self._guarded(Recurrent.forward, input, hx, lengths)
        plain = lengths is None and not (self.training and self.recurrent_dropout)
        if plain and direct.is_open(input) and (found := self._directly(input, hx)):
            return found
        if isinstance(input, torch.fx.Proxy):
            return self._as_fx_node(input, hx, lengths=lengths)
        state = self._as_state(hx)
        data = input.data if isinstance(input, PackedSequence) else input
        steps = data.shape[int(self.batch_first and data.dim() == 3)] if torch.compiler.is_exporting() else 1
        if plain and self._left_to_torch(data, state, steps):
            return self.REPLACES.forward(self, input, hx)
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("a PackedSequence has its own lengths")
            output, state = self._sequences(input, state)
        elif isinstance(input, Tensor) and input.dim() == 2:
            self._check_state(state)
            x = time_major(input.unsqueeze(1), self.input_size, batch_first=False)
            y, *final = self._padded(x, tuple(s.unsqueeze(1) for s in state), lengths)
            output, state = y.squeeze(1), tuple(s.squeeze(1) for s in final)
        else:
            x = time_major(input, self.input_size, self.batch_first)
            if state:
                self._check_state(state, x.shape[1])
            y, *final = self._padded(x, state, lengths)
            output, state = y.transpose(0, 1) if self.batch_first else y, tuple(final)
        return output, state if self.mode == "LSTM" else state[0]

    def _directly(self, x: Any, hx: Any) -> tuple[Tensor, Any] | None:
        """The whole call by `ops.direct`, or None if it is not an ordinary one."""
        call, turned = _direct_call(self.mode, x.shape, self.batch_first, self.input_size, self.hidden_size)
        if call is None or self.proj_size:
            return None
        if hx is None or call.cell != "lstm":
            h0, c0 = hx, None
        elif type(hx) in (tuple, list) and len(hx) == 2:
            h0, c0 = hx
        else:
            return None
        names = self._flat_weights_names
        try:  # `Module.__getattr__` is slow
            weights = itemgetter(*names)(self._parameters)
        except KeyError:  # looked up as often as torch would, since spectral norm moves on at each lookup
            weights = self._weights(for_torch=True)
        x = (x.transpose(0, 1) if turned else x).contiguous()
        if len(names) == 4 and self.bias:  # one layer, in one direction
            found = direct.layer(call, x, weights, h0, c0, self._frozen, names)
        else:
            found = self._stack_directly(call, x, weights, (h0, c0))
        if found is None:
            return None
        y, h, c = found
        return y.transpose(0, 1) if turned else y, h if c is None else (h, c)

    def _stack_directly(
        self, first: direct.Call, x: Tensor, weights: Sequence[Any], start: Sequence[Any]
    ) -> direct.Results | None:
        count, each = self.num_layers * (1 + self.bidirectional), 2 + 2 * self.bias
        if not all(s is None or (direct.is_ordinary(s) and s.shape[:1] == (count,)) for s in start):
            return None
        h0, c0 = ([None] * count if s is None else s.unbind() for s in start)
        (T, B, _, H), names = first.sizes, self._flat_weights_names
        results: list[direct.Results] = []
        for layer in range(self.num_layers):
            if layer and self.dropout and self.training:
                x = dropout(x, self.dropout)
            for reverse in (False, True)[: 1 + self.bidirectional]:
                i = len(results)
                call = direct.call_for(first.cell, (T, B, x.shape[-1], H), reverse, first.y, first.state[1:])
                own = [*weights[each * i : each * (i + 1)], None, None][:4]
                if not (found := direct.layer(call, x, own, h0[i], c0[i], self._frozen, names[each * i :])):
                    return None
                results.append(found)
            x = torch.cat([results[-2][0], results[-1][0]], dim=-1) if self.bidirectional else results[-1][0]
        _, hs, cs = zip(*results, strict=True)
        return x, torch.stack(hs), torch.stack(cs) if first.cell == "lstm" else None

    def _matrices(self) -> Matrices:
        cell, layouts = self.mode.lower(), {"weight_ih": INPUT, "weight_hh": STATE}
        names = [] if self.proj_size else [name for name in self._flat_weights_names if name[:9] in layouts]
        return {name: (getattr(self, name), layouts[name[:9]][cell]) for name in names}

    def _as_state(self, hx: Any) -> State:
        if hx is None:
            return ()
        if self.mode != "LSTM" and not isinstance(hx, Tensor):
            raise TypeError(f"hx must be a tensor, got {type(hx).__name__}")
        if self.mode == "LSTM" and (not isinstance(hx, tuple | list) or len(hx) != 2):
            raise TypeError("hx must be a pair of tensors, (h_0, c_0)")
        return tuple(hx) if self.mode == "LSTM" else (hx,)

    def _check_state(self, state: State, *batch: int) -> None:
        sizes = self.proj_size or self.hidden_size, self.hidden_size
        for name, tensor, size in zip(("h_0", "c_0"), state, sizes, strict=False):
            shape = (self.num_layers * (1 + self.bidirectional), *batch, size)
            if tensor.shape != shape:
                raise ValueError(f"{name} must have the shape {shape}, got {tuple(tensor.shape)}")

    def _sequences(self, packed: PackedSequence, state: State) -> tuple[PackedSequence, State]:
        B = int(packed.batch_sizes[0])
        self._check_state(state, B)
        if packed.sorted_indices is not None:
            state = tuple(s.index_select(1, packed.sorted_indices) for s in state)
        check_rank("packed data", packed.data, "N,I")
        time_major(packed.data.unsqueeze(1), self.input_size, batch_first=False)
        data, *final = self._either(packed.data, state, packed.batch_sizes)
        if packed.unsorted_indices is not None:
            final = [s.index_select(1, packed.unsorted_indices) for s in final]
        return PackedSequence(data, *packed[1:]), tuple(final)

    def _padded(self, x: Tensor, state: State, lengths: Lengths) -> Sequence[Tensor]:
        if lengths is None:
            return self._either(x, state, None)
        T, B, _ = x.shape
        on_host = not isinstance(lengths, Tensor) or lengths.is_cpu
        packing = self._torch_may() and on_host and self._no_kernels(x)
        weights = self._weights(for_torch=packing)
        if packing and torch_takes(x, state, weights):
            lengths = as_lengths(lengths, T, torch.device("cpu"))
            if lengths is not None and lengths.shape == (B,) and lengths.any():
                return torch_layers_by_packing(self, x, state, weights, lengths)
        return self._ours(x, state, weights, as_lengths(lengths, T, x.device), self.training)

    def _weights(self, for_torch: bool) -> list[Tensor]:
        if for_torch:
            # cuDNN wants the very tensors that were moved into one buffer, and a parametrization makes
            # new ones at each lookup.
            self._update_flat_weights()
            return cast("list[Tensor]", self._flat_weights)
        # Looked up by name at each call, so that weight norm, weight drop and pruning keep working.
        return [getattr(self, name) for name in self._flat_weights_names]

    def _torch_may(self) -> bool:
        return handover.allowed() and not modes.active() and not (self.training and self.recurrent_dropout)

    def _no_kernels(self, x: Tensor) -> bool:
        if self.proj_size and (x.is_cuda or len(x) < FEWEST_STEPS):
            return True
        return handover.no_kernels(x) or (self._frozen is None and handover.few_halves(x))

    def _either(self, x: Tensor, state: State, batch_sizes: Tensor | None) -> Sequence[Tensor]:
        """Work that torch's kernel could do too: x is (T,B,I), or packed data with its `batch_sizes`."""
        split = 1 + len(state)

        def ours(tensors: Sequence[Tensor], training: bool = False) -> Sequence[Tensor]:
            if batch_sizes is None:
                return self._ours(tensors[0], tensors[1:split], tensors[split:], None, training)
            padded, lengths, places = unpack(tensors[0], batch_sizes)
            y, *final = self._ours(padded, tensors[1:split], tensors[split:], lengths, training)
            return y.flatten(0, 1).index_select(0, places), *final

        def theirs(tensors: Sequence[Tensor], training: bool = False) -> Sequence[Tensor]:
            return torch_layers(self, tensors[0], tensors[1:split], tensors[split:], batch_sizes, training)

        if not (self._torch_may() and ((no_kernels := self._no_kernels(x)) or handover.on_a_card(x))):
            return ours((x, *state, *self._weights(for_torch=False)), self.training)
        weights = self._weights(for_torch=True)
        tensors, H = (x, *state, *weights), self.hidden_size
        # A second derivative goes through our layers, which cannot repeat cuDNN's dropout between them.
        dropping = self.training and self.dropout > 0 and self.num_layers > 1
        if no_kernels:
            to_torch = torch_takes(x, state, weights)
        elif not (dropping and H <= handover.RESIDENT_HIDDEN):
            layer = f"{self.mode}({self.extra_repr()})" + " packed" * (batch_sizes is not None)
            to_torch = torch_takes(x, state, weights) and handover.torch_is_faster(
                layer, H, tensors, ours, theirs
            )
        else:
            to_torch = False
        if not to_torch:
            return ours(tensors, self.training)
        return theirs(tensors, True) if dropping else handover.twice_differentiable(tensors, ours, theirs)

    def _ours(
        self,
        x: Tensor,
        state: Sequence[Tensor],
        weights: Sequence[Tensor],
        lengths: Tensor | None,
        training: bool,
    ) -> Sequence[Tensor]:
        each = 2 + 2 * self.bias + (self.proj_size > 0)
        results: list[Outputs] = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                x = dropout(x, self.dropout, training)
            for reverse in (False, True)[: 1 + self.bidirectional]:
                done = len(results)
                own, start = weights[each * done : each * (done + 1)], [s[done] for s in state]
                mask = recurrent_mask(self.recurrent_dropout, training, x, self.proj_size or self.hidden_size)
                biases = own[2:4] if self.bias else (None, None)
                h0, c0, *_ = *start, None, None
                inputs = Inputs(x, own[0], own[1], biases[0], biases[1], h0, c0, mask, lengths)
                options = Options(self.mode.lower(), reverse)
                results.append(
                    projected(inputs, reverse, own[-1])
                    if self.proj_size
                    else recurrence(inputs, options, self._packed_for(inputs, options, layer))
                )
            x = torch.cat([results[-2].y, results[-1].y], dim=2) if self.bidirectional else results[-1].y
        finals = [r.h for r in results], [r.c for r in results if r.c is not None]
        return x, *[torch.stack(parts) for parts in finals if parts]

    def _packed_for(self, inputs: Inputs, options: Options, layer: int) -> Packed | None:
        if self._frozen is None:
            return None
        matrices: Matrices = {
            "weight_ih": (inputs.weight_ih, INPUT[options.cell]),
            "weight_hh": (inputs.weight_hh, STATE[options.cell]),
        }
        return self._frozen.packed(matrices, f"_l{layer}" + "_reverse" * options.reverse)


@lru_cache(1024)
def _direct_call(
    mode: str, shape: torch.Size, batch_first: bool, I: int, H: int
) -> tuple[direct.Call | None, bool]:
    """For one layer and direction, and whether the input's steps and rows must change places for it."""
    if len(shape) not in (2, 3) or shape[-1] != I or 0 in shape:
        return None, False
    if len(shape) == 2:
        return direct.call_for(mode.lower(), (shape[0], 1, I, H), False, (shape[0], H), (1, H)), False
    T, B = (shape[1], shape[0]) if batch_first else shape[:2]
    turned = batch_first and T > 1 and B > 1  # otherwise both orders are the same
    y = (T, B, H) if turned else (*shape[:2], H)
    return direct.call_for(mode.lower(), (T, B, I, H), False, y, (1, B, H)), turned


class LSTM(Recurrent, torch.nn.LSTM):
    """`torch.nn.LSTM`, with `recurrent_dropout=` here and `lengths=` in the call.

    Example:
        >>> layer = LSTM(32, 64, num_layers=2, bidirectional=True)
        >>> output, (h, c) = layer(torch.randn(10, 3, 32), lengths=[10, 4, 7])
    """

    REPLACES = torch.nn.LSTM


class GRU(Recurrent, torch.nn.GRU):
    """`torch.nn.GRU`, with `recurrent_dropout=` here and `lengths=` in the call."""

    REPLACES = torch.nn.GRU


class RNN(Recurrent, torch.nn.RNN):
    """`torch.nn.RNN`, with `recurrent_dropout=` here and `lengths=` in the call."""

    REPLACES = torch.nn.RNN

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
        super().__init__(input_size, hidden_size, num_layers, nonlinearity, *args, **kwargs)
