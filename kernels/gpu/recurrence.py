"""LSTM, GRU and Elman layers: one CUDA launch where the weights fit a block, else a Triton launch a step."""

from types import ModuleType

from torch import Tensor

from rnnlg_cuda.kernels.cuda import recurrence as resident
from rnnlg_cuda.kernels.cuda.unroll import crowded
from rnnlg_cuda.kernels.gpu import layer as layers
from rnnlg_cuda.kernels.gpu.layer import Layer, Tape
from rnnlg_cuda.kernels.gpu.workspace import Section, carve, size
from rnnlg_cuda.kernels.signatures.recurrence import Inputs, Options, Outputs, empty_outputs
from rnnlg_cuda.kernels.triton import recurrence as stepped


def _layer(p: Inputs, options: Options) -> Layer:
    return Layer(
        options.cell, options.reverse, p.x, p.weight_hh, p.bias_ih, p.bias_hh, p.h0, p.c0, p.mask, p.lengths
    )


def _kernels(layer: Layer) -> ModuleType:
    return resident if not crowded(layer.x) and resident.plan(layer).fits(layer.x.device) else stepped


def _sections(inputs: Inputs, options: Options) -> list[Section]:
    return layers.tape_sections(options.cell, inputs.x, inputs.weight_hh)


def workspace_size(inputs: Inputs, options: Options) -> int:
    return size(_sections(inputs, options))


def forward(inputs: Inputs, options: Options, workspace: Tensor | None) -> Outputs:
    layer, from_x = _layer(inputs, options), layers.project(inputs.x, inputs.weight_ih)
    tape = None if workspace is None else Tape(*carve(workspace, _sections(inputs, options)))
    outputs = empty_outputs(inputs, options)
    _kernels(layer).forward(layer, from_x, outputs, tape)
    return outputs


def backward(inputs: Inputs, options: Options, workspace: Tensor, grads: Outputs, needs: Inputs) -> Inputs:
    layer, tape = _layer(inputs, options), Tape(*carve(workspace, _sections(inputs, options)))
    found = layers.empty_gradients(layer, needs, reads_x=bool(needs.weight_ih))
    _kernels(layer).backward(layer, tape, grads, found)
    results = layers.plain_gradients(layer, tape, found, needs)
    if needs.x:
        results["x"] = layers.input_gradient(inputs.x, (found.from_x, inputs.weight_ih))
    return Inputs._make(results.get(name) for name in Inputs._fields)
