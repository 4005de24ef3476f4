"""LSTM, GRU and Elman layers of any size: the step kernels of `unroll`, one launch a step."""

from torch import Tensor

from rnnlg_cuda.kernels.gpu.layer import Layer, LayerGradients, Tape
from rnnlg_cuda.kernels.signatures.recurrence import Outputs
from rnnlg_cuda.kernels.triton import tabled, unroll


def forward(layer: Layer, from_x: Tensor, outputs: Outputs, tape: Tape | None) -> None:
    step, _ = unroll.start_forward(layer, from_x, outputs, tape)
    tabled.run([step], layer.x, layer.reverse, backward=False)


def backward(layer: Layer, tape: Tape, grads: Outputs, found: LayerGradients) -> None:
    step = unroll.start_backward(layer, tape, grads, found)
    tabled.run([step], layer.x, layer.reverse, backward=True)
