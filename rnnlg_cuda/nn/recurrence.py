"""Drop-in LSTM, GRU and RNN.

They derive from torch's `RNNBase`, which gives them its parameters, initialisation and state_dict, and
not from `torch.nn.LSTM` and its siblings, which `torch.compile` refuses to trace.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout
from torch.nn.utils.rnn import PackedSequence

from rnnlg_cuda.nn.handover import layer_goes_to_torch
from rnnlg_cuda.nn.sequences import checked_rate, recurrent_mask, time_major, unpack
from rnnlg_cuda.ops.lengths import Lengths, as_lengths
from rnnlg_cuda.ops.recurrence import Inputs, Options, Outputs, eager, recurrence

State = tuple[Tensor, ...]  # (h,) or (h, c), each (layers · directions, B, ·)


class Recurrent(torch.nn.RNNBase):
    recurrent_dropout = 0.0  # also the value for modules that `fuse` has converted

    def __init__(self, mode: str, *args: Any, recurrent_dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(mode, *args, **kwargs)
        self.recurrent_dropout = checked_rate(recurrent_dropout)

    def extra_repr(self) -> str:
        rate = f", recurrent_dropout={self.recurrent_dropout}" if self.recurrent_dropout else ""
        return super().extra_repr() + rate

    def forward(
        self, input: Tensor | PackedSequence, hx: Any = None, lengths: Lengths = None
    ) -> tuple[Any, Any]:
        """As torch's. With `lengths` (B), each row stops at its own length, in both directions, and
        the output is zero past it."""
        state = self._as_state(hx)
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("a PackedSequence has its own lengths")
            output, state = self._packed(input, state)
        elif isinstance(input, Tensor) and input.dim() == 2:
            self._check_state(state)
            x = time_major(input.unsqueeze(1), self.input_size, batch_first=False)
            output, state = self._padded(x, state and tuple(s.unsqueeze(1) for s in state), lengths)
            output, state = output.squeeze(1), tuple(s.squeeze(1) for s in state)
        else:
            x = time_major(input, self.input_size, self.batch_first)
            self._check_state(state, x.shape[1])
            output, state = self._padded(x, state, lengths)
            output = output.transpose(0, 1) if self.batch_first else output
        return output, state if self.mode == "LSTM" else state[0]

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

    def _packed(self, packed: PackedSequence, state: State) -> tuple[PackedSequence, State]:
        B = int(packed.batch_sizes[0])
        self._check_state(state, B)
        if packed.sorted_indices is not None:
            state = tuple(s.index_select(1, packed.sorted_indices) for s in state)
        if self._goes_to_torch(packed.data):
            data, state = self._torch(packed.data, B, state, packed.batch_sizes)
        else:
            x, lengths, places = unpack(packed)
            y, state = self._padded(time_major(x, self.input_size, batch_first=False), state, lengths)
            data = y.flatten(0, 1).index_select(0, places)
        if packed.unsorted_indices is not None:
            state = tuple(s.index_select(1, packed.unsorted_indices) for s in state)
        return PackedSequence(data, *packed[1:]), state

    def _padded(self, x: Tensor, state: State, lengths: Lengths) -> tuple[Tensor, State]:
        if lengths is None and self._goes_to_torch(x):
            return self._torch(x, x.shape[1], state)
        lengths = as_lengths(lengths, x.shape[0], x.device)
        results: list[Outputs] = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                x = dropout(x, self.dropout, self.training)
            for reverse in (False, True)[: 1 + self.bidirectional]:
                start = [s[len(results)] for s in state]
                results.append(self._direction(x, start, lengths, layer, reverse))
            x = torch.cat([results[-2].y, results[-1].y], dim=2) if self.bidirectional else results[-1].y
        finals = [r.h for r in results], [r.c for r in results if r.c is not None]
        return x, tuple(torch.stack(parts) for parts in finals if parts)

    def _direction(
        self, x: Tensor, start: list[Tensor], lengths: Tensor | None, layer: int, reverse: bool
    ) -> Outputs:
        # Looked up by name at each call, so that weight norm, weight drop and pruning keep working.
        suffix = f"_l{layer}_reverse" if reverse else f"_l{layer}"
        weight_hh = getattr(self, "weight_hh" + suffix)
        inputs = Inputs(
            x,
            getattr(self, "weight_ih" + suffix),
            weight_hh,
            getattr(self, "bias_ih" + suffix) if self.bias else None,
            getattr(self, "bias_hh" + suffix) if self.bias else None,
            start[0] if start else None,
            start[1] if len(start) == 2 else None,
            recurrent_mask(self.recurrent_dropout, self.training, x, weight_hh.shape[1]),
            lengths,
        )
        options = Options(self.mode.lower(), reverse)
        if not self.proj_size:
            return recurrence(inputs, options)
        if lengths is not None and lengths.shape != x.shape[1:2]:
            raise ValueError(f"lengths must have the shape ({x.shape[1]},), got {tuple(lengths.shape)}")
        c0 = x.new_zeros(x.shape[1], self.hidden_size) if inputs.c0 is None else inputs.c0
        mask = None if inputs.mask is None else inputs.mask.to(x.dtype)
        return eager(inputs._replace(c0=c0, mask=mask), options, getattr(self, "weight_hr" + suffix))

    def _goes_to_torch(self, x: Tensor) -> bool:
        return not (self.training and self.recurrent_dropout) and layer_goes_to_torch(x, self.hidden_size)

    def _torch(
        self, x: Tensor, B: int, state: State, batch_sizes: Tensor | None = None
    ) -> tuple[Tensor, State]:
        if not state:
            sizes = (self.proj_size or self.hidden_size, self.hidden_size)[: 1 + (self.mode == "LSTM")]
            state = tuple(x.new_zeros(self.num_layers * (1 + self.bidirectional), B, size) for size in sizes)
        self._update_flat_weights()
        # cuDNN has no backward pass outside training mode, so eval() is training with no dropout.
        rate, train = self.dropout if self.training else 0.0, self.training or torch.is_grad_enabled()
        hx = state if self.mode == "LSTM" else state[0]
        shared = hx, self._flat_weights, self.bias, self.num_layers, rate, train, self.bidirectional
        kernel = getattr(torch, self.mode.lower())
        output, *final = kernel(x, *shared, False) if batch_sizes is None else kernel(x, batch_sizes, *shared)
        return output, tuple(final)


class LSTM(Recurrent):
    """`torch.nn.LSTM`, with `recurrent_dropout=` here and `lengths=` in the call.

    Example:
        >>> layer = LSTM(32, 64, num_layers=2, bidirectional=True)
        >>> output, (h, c) = layer(torch.randn(10, 3, 32), lengths=[10, 4, 7])
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(Recurrent):
    """`torch.nn.GRU`, with `recurrent_dropout=` here and `lengths=` in the call."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)
        if self.proj_size:
            raise ValueError("proj_size is for the LSTM only")


class RNN(Recurrent):
    """`torch.nn.RNN`, with `recurrent_dropout=` here and `lengths=` in the call."""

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
        super().__init__(f"RNN_{nonlinearity.upper()}", input_size, hidden_size, num_layers, *args, **kwargs)
        if self.proj_size:
            raise ValueError("proj_size is for the LSTM only")
        self.nonlinearity = nonlinearity
