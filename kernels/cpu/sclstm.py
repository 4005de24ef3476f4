"""Describes a call of sclstm.cpp."""

from rnnlg_cuda.kernels.cpu.frozen import Layout, cell_layouts
from rnnlg_cuda.kernels.cpu.launcher import padded, records
from rnnlg_cuda.kernels.signatures.sclstm import Inputs, Options


def integers(inputs: Inputs, options: Options) -> tuple[int, ...]:
    return *inputs.x.shape, *inputs.weight_dc.shape, options.dense


def workspace_size(inputs: Inputs, options: Options) -> int:
    # Room for a dense act. A sparse one never touches most of it, so the system never supplies those pages.
    (T, B, I), (H, D) = inputs.x.shape, inputs.weight_dc.shape
    return records(T * B, I + padded(H), 7 * padded(H), 2 * padded(D))


def layouts(options: Options) -> dict[str, Layout]:
    """The reading gate's are left as they are, since a call reads only the rows of its act's features."""
    return cell_layouts("lstm")
