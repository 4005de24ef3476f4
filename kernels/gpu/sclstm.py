"""The SC-LSTM: one CUDA launch where the weights fit a block, else two Triton launches a step."""

from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

from rnnlg_cuda.kernels.cuda import sclstm as resident
from rnnlg_cuda.kernels.cuda.unroll import crowded
from rnnlg_cuda.kernels.gpu import layer as layers
from rnnlg_cuda.kernels.gpu.layer import Layer, Tape, bias_gradient, weight_gradient
from rnnlg_cuda.kernels.gpu.sides import Act, ActGradients, ActTape, act_sections
from rnnlg_cuda.kernels.gpu.workspace import Section, carve, size
from rnnlg_cuda.kernels.signatures.sclstm import Inputs, Options, Outputs, empty_outputs
from rnnlg_cuda.kernels.triton import sclstm as stepped

# Every block reads a dense act's weights at every step, so a wide one is better off as a matrix product.
# A wide sparse act is not, however many sequences there are, because the products skip no zeros.
MAX_DENSE_FEATURES = 256


def _layer(p: Inputs) -> Layer:
    return Layer("lstm", False, p.x, p.weight_hh, p.bias, None, p.h0, p.c0, p.mask, p.lengths)


def _kernels(inputs: Inputs, options: Options) -> ModuleType:
    as_products = options.dense if inputs.d0.shape[1] > MAX_DENSE_FEATURES else crowded(inputs.x)
    return resident if not as_products and resident.plan(inputs).fits(inputs.x.device) else stepped


def _sections(inputs: Inputs) -> list[Section]:
    return layers.tape_sections("lstm", inputs.x, inputs.weight_hh) + act_sections(inputs)


def _tapes(inputs: Inputs, workspace: Tensor) -> tuple[Tape, ActTape]:
    seen, kept, *rest = carve(workspace, _sections(inputs))
    return Tape(seen, kept), ActTape(*rest)


def workspace_size(inputs: Inputs, options: Options) -> int:
    return size(_sections(inputs))


def forward(inputs: Inputs, options: Options, workspace: Tensor | None) -> Outputs:
    projected = layers.project(inputs.x, inputs.weight_ih), layers.project(inputs.x, inputs.weight_ir)
    tape, act_tape = (None, None) if workspace is None else _tapes(inputs, workspace)
    outputs = empty_outputs(inputs, options)
    act = Act(inputs, options.dense, act_tape)
    _kernels(inputs, options).forward(_layer(inputs), act, projected, outputs, tape)
    return outputs


def backward(inputs: Inputs, options: Options, workspace: Tensor, grads: Outputs, needs: Inputs) -> Inputs:
    if needs.d0 and not options.dense:
        raise ValueError("d0 has a gradient only with Options.dense")
    layer, (tape, act_tape) = _layer(inputs), _tapes(inputs, workspace)
    found = layers.empty_gradients(layer, needs, reads_x=bool(needs.weight_ih or needs.weight_ir))
    own = ActGradients(
        inputs.x.new_empty(act_tape.gates.shape),
        inputs.x.new_empty(act_tape.fed.shape),
        torch.empty_like(inputs.d0) if needs.d0 else None,
    )
    _kernels(inputs, options).backward(layer, Act(inputs, options.dense, act_tape), tape, grads, (found, own))

    x, gates, history = layers.real_x(layer, found), found.from_x, act_tape.history.to(inputs.x.dtype)
    recipes: dict[str, Callable[[], Tensor | None]] = {
        "x": lambda: layers.input_gradient(x, (gates, inputs.weight_ih), (own.reading, inputs.weight_ir)),
        "d0": lambda: own.d0,
        "weight_ih": lambda: weight_gradient(gates, x),
        "weight_hh": lambda: weight_gradient(gates, tape.seen),
        "weight_ir": lambda: weight_gradient(own.reading, x),
        "weight_hr": lambda: weight_gradient(own.reading, tape.seen),
        "weight_dc": lambda: weight_gradient(own.fed, history[1:]),
        "bias": lambda: bias_gradient(gates),
        "bias_r": lambda: bias_gradient(own.reading),
        "weight_dg": lambda: weight_gradient(gates, history[:-1]),
        "weight_dr": lambda: weight_gradient(own.reading, history[:-1]),
        "act_bias": lambda: own.fed.sum(dim=0, dtype=torch.float32),
        "h0": lambda: found.h0,
        "c0": lambda: found.c0,
    }
    wanted = zip(Inputs._fields, needs, strict=True)
    return Inputs._make(recipes[name]() if need and name in recipes else None for name, need in wanted)
