"""Describes a call of attention_decoder.cpp."""

from rnnlg_cuda.kernels.cpu.frozen import INPUT, Layout, cell_layouts
from rnnlg_cuda.kernels.cpu.launcher import padded, records
from rnnlg_cuda.kernels.cpu.recurrence import KEPT
from rnnlg_cuda.kernels.signatures.attention_decoder import Inputs, Options


def integers(inputs: Inputs, options: Options) -> tuple[int, ...]:
    return (
        *inputs.x.shape,
        inputs.weight_hh.shape[1],
        *inputs.keys.shape[1:],
        inputs.values.shape[2],
        options.cell == "gru",
    )


def workspace_size(inputs: Inputs, options: Options) -> int:
    (T, B, I), Hp = inputs.x.shape, padded(inputs.weight_hh.shape[1])
    return records(T * B, I + Hp, KEPT[options.cell] * Hp, *inputs.keys.shape[1:], inputs.values.shape[2])


def layouts(options: Options) -> dict[str, Layout]:
    others = {"weight_zh": INPUT[options.cell], "weight_hq": Layout(), "weight_iq": Layout()}
    return cell_layouts(options.cell) | others
