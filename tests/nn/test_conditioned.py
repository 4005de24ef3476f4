"""The SC-LSTM and attention modules, against the reference."""

import math

import pytest
import torch

from rnnlg_cuda import nn
from tests.support import parity, problems
from tests.support.parity import assert_close


def loaded(module, given):
    module.load_state_dict({name: given.get(name, value) for name, value in module.state_dict().items()})
    return module.to(given["x"].device)


@pytest.mark.parametrize("toolkit", [False, True])
def test_sclstm_layer_and_cell(backend, toolkit):
    problem = problems.sclstm(toolkit=toolkit, without=("mask", "lengths"))
    expected, backward = problem.reference()
    p = parity.tensors(problem, backend.device)
    layer = loaded(nn.SCLSTM(3, 4, 5, batch_first=True, gates_see_act=toolkit), p)
    y, last, acts = layer(
        p["x"].transpose(0, 1), p["d0"], state=(p["h0"], p["c0"]), act_bias=p["act_bias"], return_acts=True
    )
    assert_close(y.transpose(0, 1), expected["y"])
    assert_close(acts.transpose(0, 1), expected["acts"])

    cell, state = loaded(nn.SCLSTMCell(3, 4, 5, gates_see_act=toolkit), p), (p["h0"], p["c0"], p["d0"])
    for x in p["x"]:
        state = cell(x, state, p["act_bias"])
    for name, whole, stepped in zip("hcd", last, state, strict=True):
        assert_close(whole, expected[name])
        assert_close(stepped, expected[name])
    state[0].sum().backward()
    gradients = backward({"h": expected["h"] * 0 + 1})
    for name, tensor in [*cell.named_parameters(), ("d0", p["d0"])]:
        assert_close(tensor.grad, gradients[name], name=name)


def test_sclstm_parameters_have_the_documented_names_and_shapes():
    shapes = {name: tuple(p.shape) for name, p in nn.SCLSTM(3, 4, 5).named_parameters()}
    assert shapes == {
        "weight_ih": (16, 3), "weight_hh": (16, 4), "bias": (16,),
        "weight_ir": (5, 3), "weight_hr": (5, 4), "bias_r": (5,), "weight_dc": (4, 5),
    }  # fmt: skip


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_attention_decoder(backend, cell):
    problem = problems.attention_decoder(cell, seed=2)
    p = parity.tensors(problem, backend.device)
    decoder = loaded(nn.AttentionDecoder(3, 4, 3, 4, cell, query_sees_input=True), p)
    weight, bias = (t.detach().cpu().double().numpy() for t in (decoder.weight_sk, decoder.bias_k))
    problem.inputs["keys"] = problem.inputs["values"] @ weight.T + bias
    expected, _ = problem.reference()
    state = (p["h0"], p["c0"]) if cell == "lstm" else p["h0"]
    y, last, (contexts, weights) = decoder(
        p["x"], p["values"], p["lengths"], p["source_lengths"], state=state, context_bias=p["context_bias"]
    )
    for name, value in {
        "y": y,
        "h": last[0] if cell == "lstm" else last,
        "contexts": contexts,
        "weights": weights,
    }.items():
        assert_close(value, expected[name], name=name)


def test_additive_attention_for_one_query_or_many_with_nan_in_the_padding(backend):
    attention = nn.AdditiveAttention(3, 4, 5).to(backend.device)
    query, sources = torch.randn(2, 6, 3, device=backend.device), torch.randn(2, 3, 4, device=backend.device)
    sources[1, 2] = math.nan
    context, weights = attention(query, sources, [3, 2])
    scores = (attention.query(query[1])[:, None] + attention.key(sources[1, :2])).tanh() @ attention.v
    assert_close(weights[1, :, :2], scores.softmax(1))
    assert_close(context[1], scores.softmax(1) @ sources[1, :2])
    assert_close(attention(query[:, 4], sources, [3, 2], keys=attention.keys(sources))[0], context[:, 4])
    context.sum().backward()
    assert all(p.grad.isfinite().all() for p in attention.parameters())
