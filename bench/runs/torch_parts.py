"""The text models again, from torch.nn's parts alone and with our weights, as peers for `text_models`.

They are written for speed as a PyTorch user would: whole-sequence layers wherever attention allows,
packed input for bidirectional ones, keys and input queries projected once, and no logits for padding.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout, embedding, linear
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from rnnlg_cuda.core.network import Inputs, Tensors
from rnnlg_cuda.core.tokens import Batch
from rnnlg_cuda.families.poetry.keywords import LONGEST_KEYWORD


def _copy(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().clone())


def _dense(weight: Tensor, bias: Tensor | None = None) -> nn.Linear:
    made = nn.Linear(weight.shape[1], len(weight), bias=bias is not None)
    made.load_state_dict({"weight": weight} | ({} if bias is None else {"bias": bias}))
    return made


def _layer(stack: Any, index: int = 0) -> nn.RNNBase:
    kind = {"lstm": nn.LSTM, "gru": nn.GRU}[stack.cell]
    made = kind(stack.hidden, stack.hidden, bidirectional=stack.bidirectional)
    made.load_state_dict(stack[index].state_dict())
    return made


def _both_ways(layer: nn.RNNBase, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensors]:
    """Packing takes no empty row, so those get one step, and zeros for a result."""
    y, last = layer(pack_padded_sequence(x, lengths.clamp(min=1).cpu(), enforce_sorted=False))
    y = torch.add(*pad_packed_sequence(y, total_length=len(x))[0].chunk(2, dim=2))
    state = tuple(s.sum(dim=0) for s in (last if isinstance(last, tuple) else (last,)))
    if lengths.all():
        return y, state
    live = (lengths > 0)[:, None]
    return y * live, tuple(s * live for s in state)


class _Peer(nn.Module):
    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.words, self.output_bias, self.rate = _copy(ours.words), _copy(ours.output_bias), ours.dropout

    def embedded(self, tokens: Tensor, table: Tensor) -> Tensor:
        return dropout(embedding(tokens, table), self.rate, self.training)

    def cost(self, y: Tensor, targets: Tensor) -> Tensor:
        real = targets >= 0
        logits = linear(dropout(y[real], self.rate, self.training), self.words, self.output_bias)
        return cross_entropy(logits, targets[real], reduction="sum") / targets.shape[1]


class Lm(_Peer):
    def __init__(self, ours: Any) -> None:
        super().__init__(ours)
        self.layers = nn.ModuleList(_layer(ours.decoder, i) for i in range(ours.depth))

    def forward(self, batch: Batch) -> Tensor:
        x = self.embedded(batch.words, self.words)
        for i, layer in enumerate(self.layers):
            state = tuple(batch.inputs[name][:, i][None].contiguous() for name in ("state0", "state1"))
            x = layer(dropout(x, self.rate, self.training) if i else x, state)[0]
        return self.cost(x, batch.targets)


class _Attending(_Peer):
    def __init__(self, ours: Any) -> None:
        super().__init__(ours)
        first, readout = ours.decoder.first, ours.decoder.readout
        self.cell = (nn.LSTMCell if first.cell == "lstm" else nn.GRUCell)(2 * ours.hidden, ours.hidden)
        same = {name: getattr(first, name) for name in ("weight_hh", "bias_ih", "bias_hh")}
        self.cell.load_state_dict(same | {"weight_ih": torch.cat([first.weight_ih, first.weight_zh], dim=1)})
        self.from_state, self.from_input = _dense(first.weight_hq), _dense(first.weight_iq)
        self.keys, self.v = _dense(first.weight_sk, first.bias_k), _copy(first.v)
        self.readout, self.encoder = _dense(readout.weight, readout.bias), _layer(ours.encoder)

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        raise NotImplementedError

    def decoder_inputs(self, batch: Batch) -> Tensor:
        return self.embedded(batch.words, self.words)

    def context(self, sources: Tensor, lengths: Tensor) -> Tensors:
        sources = sources.transpose(0, 1).contiguous()
        return sources, self.keys(sources), torch.arange(sources.shape[1]).to(lengths) >= lengths[:, None]

    def run(self, x: Tensor, state: Tensors, context: Tensors) -> tuple[Tensor, Tensors]:
        (sources, keys, padding), states, contexts = context, [], []
        for word, query in zip(x, self.from_input(x), strict=True):
            scores = (keys + (query + self.from_state(state[0]))[:, None]).tanh() @ self.v
            z = (scores.masked_fill(padding, -torch.inf).softmax(dim=1)[:, None] @ sources)[:, 0]
            read = torch.cat([word, z], dim=1)
            state = self.cell(read, state) if len(state) == 2 else (self.cell(read, state[0]),)
            states.append(state[0])
            contexts.append(z)
        return self.readout(torch.cat([torch.stack(states), x, torch.stack(contexts)], dim=2)).tanh(), state

    def forward(self, batch: Batch) -> Tensor:
        return self.cost(self.run(self.decoder_inputs(batch), *self.start(batch.inputs))[0], batch.targets)


class Translator(_Attending):
    def __init__(self, ours: Any) -> None:
        super().__init__(ours)
        self.source_words = _copy(ours.source_words)

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        x, lengths = (
            self.embedded(inputs["sources"][:, 0].T, self.source_words),
            inputs["source_lengths"][:, 0],
        )
        sources, state = _both_ways(self.encoder, x, lengths)
        return state, self.context(sources, lengths)


class Poet(_Attending):
    def __init__(self, ours: Any) -> None:
        super().__init__(ours)
        self.places, self.keyword_encoder = _copy(ours.places), _layer(ours.keyword_encoder)
        self.bridge = _dense(ours.bridge.weight, ours.bridge.bias)

    def start(self, inputs: Inputs) -> tuple[Tensors, Tensors]:
        x, lengths = self.embedded(inputs["sources"][:, 0].T, self.words), inputs["source_lengths"][:, 0]
        before, of_before = _both_ways(self.encoder, x, lengths)
        x = embedding(inputs["keywords"].T, self.words)
        keyword, of_keyword = _both_ways(self.keyword_encoder, x, inputs["keyword_lengths"])
        h = self.bridge(torch.cat([*of_keyword, *of_before], dim=1)).tanh()
        return (h,), self.context(torch.cat([keyword, before]), LONGEST_KEYWORD + lengths)

    def decoder_inputs(self, batch: Batch) -> Tensor:
        left = batch.inputs["left"]
        needed = (left - torch.arange(len(batch.words)).to(left)[:, None]).clamp(min=0)
        return super().decoder_inputs(batch) + embedding(needed, self.places)
