"""torch.compile(fullgraph=True) traces every module once, whatever T and B are."""

from functools import partial

import pytest
import torch
from torch._dynamo.exc import Unsupported
from torch._dynamo.testing import CompileCounterWithBackend

from rnnlg_cuda import nn, ops
from tests.support.parity import assert_close


class Everything(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, 2, bidirectional=True)
        self.gru, self.rnn, self.cell = nn.GRU(6, 5, batch_first=True), nn.RNN(5, 5), nn.GRUCell(5, 5)
        self.sclstm, self.attention = nn.SCLSTM(5, 5, 7), nn.AdditiveAttention(5, 5, 6)
        self.decoder, self.output = nn.AttentionDecoder(5, 5, 5, 6), torch.nn.Linear(5, 9)

    def forward(self, x, d0, lengths, targets):
        sources, h = self.gru(self.lstm(x, lengths=lengths)[0].transpose(0, 1))
        y, _, acts = self.sclstm(self.rnn(sources.transpose(0, 1))[0], d0, lengths, return_acts=True)
        y = (
            self.decoder(y, sources, lengths, lengths)[0]
            + self.attention(self.cell(h[0]), sources, lengths)[0]
        )
        losses = ops.output_loss(y, self.output.weight, self.output.bias, targets)
        best = ops.beam_topk(y.transpose(0, 1), losses.T, 2)[0]
        return losses.sum() + ops.gate_cost(acts, d0, lengths).sum() + best.sum()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_one_graph_serves_every_length_and_batch(monkeypatch, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    # A graph cached on disk brings back the guards of whatever code first made it.
    monkeypatch.setattr("torch._inductor.config.fx_graph_cache", False)
    torch.manual_seed(0)
    model, counter = Everything().to(device), CompileCounterWithBackend("inductor")
    compiled = torch.compile(model, backend=counter, fullgraph=True, dynamic=True)
    for T, B in [(11, 13), (3, 2), (8, 17)]:
        inputs = (
            torch.randn(T, B, 4),
            torch.rand(B, 7),
            torch.randint(T + 1, (B,)),
            torch.randint(-1, 9, (T, B)),
        )
        results = []
        for function in (compiled, model):
            with torch.compiler.set_stance("default" if T == 11 else "fail_on_recompile"):
                loss = function(*[t.to(device) for t in inputs])
            results.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
        for found, expected in zip(*results, strict=True):
            assert_close(found, expected)
    assert "rnnlg_cuda.sclstm" in str(counter.graphs[-1].code)  # Dynamo may abandon a first trace


def test_a_compiled_graph_still_checks_host_lengths():
    compiled = torch.compile(nn.GRU(2, 3), backend="eager", fullgraph=True)
    with pytest.raises(ValueError, match="between 0 and 4"):
        compiled(torch.zeros(4, 2, 2), lengths=torch.tensor([9, 1]))


def test_the_twins_and_a_projected_lstm_trace_whole_too():
    torch.manual_seed(0)
    model, projected = Everything(), nn.LSTM(4, 3, proj_size=2)
    inputs = torch.randn(2, 3, 4), torch.rand(3, 7), torch.tensor([2, 1, 0]), torch.randint(-1, 9, (2, 3))

    def both(x, *rest):
        return model(x, *rest) + projected(x)[0].sum()

    expected = both(*inputs)
    with ops.use_backend("eager"):
        assert_close(torch.compile(both, backend="eager", fullgraph=True)(*inputs), expected)


def test_torchs_own_layer_is_still_refused_after_a_trace_of_ours_even_one_that_failed():
    ours, theirs, x = nn.GRU(2, 3), torch.nn.GRU(2, 3), torch.ones(2, 2, 2)
    whole = partial(torch.compile, backend="eager", fullgraph=True)
    assert_close(whole(lambda: ours(x)[0])(), ours(x)[0])
    with pytest.raises(Unsupported, match="graph_break"):
        whole(lambda: (ours(x), torch._dynamo.graph_break()))()
    with pytest.raises(Unsupported, match="RNN, GRU, or LSTM"):
        whole(lambda: theirs(x))()


def test_compiled_code_may_ask_a_layers_class_and_choose_a_back_end():
    layer, x = nn.GRU(2, 3), torch.ones(2, 2, 2)

    def ask():
        with ops.use_backend("eager"):
            return layer(x)[0], isinstance(layer, torch.nn.GRU), layer.__class__.__name__, type(layer)

    output, *answers = torch.compile(ask, backend="eager", fullgraph=True)()
    assert_close(output, layer(x)[0])
    assert answers == [True, "GRU", nn.GRU] and ops.backends.mode == "auto"
