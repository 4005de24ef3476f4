"""One step of beam pruning, in CUDA C++."""

from torch import Tensor

from rnnlg_cuda.kernels.cuda import beam_topk as kernels
from rnnlg_cuda.kernels.signatures.beam_topk import Inputs, Options, Outputs, empty_outputs


def workspace_size(inputs: Inputs, options: Options) -> int:
    return 0


def forward(inputs: Inputs, options: Options, workspace: Tensor | None) -> Outputs:
    outputs = empty_outputs(inputs, options)
    kernels.forward(inputs, outputs)
    return outputs
