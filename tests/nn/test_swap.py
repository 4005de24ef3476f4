"""`fuse` and `unfuse` change classes, and so do sharding and quantisation."""

import subprocess
import sys
from abc import ABC

import pytest
import torch
from torch.ao import quantization
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.utils import parametrizations, parametrize

import rnnlg_cuda
from rnnlg_cuda import nn
from tests.support.uses import DYNAMIC, KINDS, TORCHS, model_of, one_process_group, through_fx, weight_name

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("parametrized", [False, True])
def test_unfuse_gives_torchs_exact_classes_back(kind, parametrized):
    model, x = model_of(kind), torch.randn(2, 3, 3)
    if parametrized:
        parametrizations.weight_norm(model.core, weight_name(model))
    expected, names = model(x), set(vars(model.core))
    assert isinstance(rnnlg_cuda.freeze(model, "int8").core, getattr(nn, kind))
    assert rnnlg_cuda.unfuse(model) is model
    assert parametrize.type_before_parametrizations(model.core) is getattr(torch.nn, kind)
    assert set(vars(model.core)) == names and torch.equal(model.train()(x), expected)


def test_unfuse_changes_nothing_where_it_would_lose_recurrent_dropout():
    model = torch.nn.Sequential(nn.GRU(2, 2), nn.GRU(2, 2, recurrent_dropout=0.5))
    with pytest.raises(ValueError, match="recurrent_dropout"):
        rnnlg_cuda.unfuse(model)
    assert type(model[0]) is nn.GRU


def test_our_classes_are_not_torchs_and_a_subclass_stays_ours():
    class Abstract(nn.LSTM, ABC):
        pass

    assert len({*TORCHS, *(getattr(nn, kind) for kind in KINDS)}) == 2 * len(KINDS)
    assert type(rnnlg_cuda.unfuse(Abstract(1, 1))) is Abstract


@pytest.mark.parametrize("order", [1, -1])
def test_fully_shard_keeps_our_layer_and_torchs_apart(order):
    ours, theirs, x = nn.LSTM(3, 4, recurrent_dropout=0.5), torch.nn.LSTM(3, 4), torch.randn(5, 8, 3)
    with one_process_group():
        for layer in (ours, theirs)[::order]:
            fully_shard(layer, mesh=init_device_mesh("cpu", (1,)))
        assert not isinstance(theirs, nn.LSTM)
        assert not torch.equal(ours(x)[0], ours(x)[0])


def test_quantisation_does_not_drop_recurrent_dropout_from_a_layer_in_training():
    layer = nn.GRU(2, 2, recurrent_dropout=0.5)
    with pytest.raises(ValueError, match="set it to 0"):
        layer.qconfig = DYNAMIC
    assert "quantized" in type(quantization.quantize_dynamic(torch.nn.Sequential(layer))[0]).__module__


def test_a_table_in_which_quantisation_would_miss_our_class_is_refused():
    with pytest.raises(ValueError, match=r"name torch\.nn\.GRU"):
        mapping = {nn.GRU: torch.ao.nn.quantized.dynamic.GRU}
        quantization.quantize_dynamic(rnnlg_cuda.fuse(model_of("GRU")), mapping=mapping)
    with pytest.raises(ValueError, match=r"name torch\.nn\.GRU"):
        mapping = quantization.QConfigMapping().set_object_type(nn.GRU, DYNAMIC)
        through_fx(rnnlg_cuda.fuse(model_of("GRU")), lambda model: mapping)


def test_fusing_touches_nothing_else_and_compiles_whole_in_any_thread():
    program = """
import sys, threading, torch
finders = list(sys.meta_path)
import rnnlg_cuda
layer, x, found = rnnlg_cuda.nn.LSTM(2, 3), torch.ones(2, 2, 2), []
rnnlg_cuda.freeze(rnnlg_cuda.fuse(torch.nn.GRU(2, 3)))(x)
assert "torch._dynamo" not in sys.modules and sys.meta_path == finders
def work():
    found.append(torch.compile(layer, backend="eager", fullgraph=True)(x)[0])
    found.append(torch._dynamo.config.allow_rnn)
(thread := threading.Thread(target=work)).start(), thread.join()
torch.testing.assert_close(found[0], layer(x)[0])
assert found[1] is False and torch._dynamo.config.allow_rnn is False
"""
    subprocess.run([sys.executable, "-c", program], check=True)
