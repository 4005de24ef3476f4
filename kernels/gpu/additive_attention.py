"""Additive attention, in Triton. Only the (B,Q,S) weights are kept for the backward."""

import torch
from torch import Tensor

from rnnlg_cuda.kernels.gpu import on_card
from rnnlg_cuda.kernels.signatures.additive_attention import Inputs, Options, Outputs, empty_outputs
from rnnlg_cuda.kernels.triton import additive_attention as kernels
from rnnlg_cuda.kernels.triton.additive_attention import Attended, Gradients, Sources


def _sources(inputs: Inputs) -> Sources:
    return Sources(inputs.query, inputs.keys, inputs.v, inputs.values, inputs.lengths)


def workspace_size(inputs: Inputs, options: Options) -> int:
    B, Q, _ = inputs.query.shape
    return B * Q * inputs.keys.shape[1]


def forward(inputs: Inputs, options: Options, workspace: Tensor | None) -> Outputs:
    outputs = empty_outputs(inputs, options)
    attended = Attended(torch.empty_like(outputs.weights), outputs.weights, outputs.context, workspace)
    with on_card(inputs.query):
        kernels.attend(_sources(inputs), attended)
    return outputs


def backward(inputs: Inputs, options: Options, workspace: Tensor, grads: Outputs, needs: Inputs) -> Inputs:
    (B, Q, A), (_, S, E) = inputs.query.shape, inputs.values.shape
    found = Gradients(
        weights=workspace,
        dcontext=inputs.query.new_zeros((B, Q, E)) if grads.context is None else grads.context,
        dweights=grads.weights,
        scratch=torch.empty_like(workspace),
        dscores=torch.empty_like(workspace),
        dquery=torch.empty_like(inputs.query),
        dkeys=torch.empty_like(inputs.keys),
        dvalues=torch.empty_like(inputs.values),
        dv=inputs.v.new_empty((B * S, A)),
    )
    with on_card(inputs.query):
        kernels.to_queries(_sources(inputs), found)
        if needs.keys or needs.v or needs.values:
            kernels.to_sources(_sources(inputs), found)
    results = found.dquery, found.dkeys, found.dv.sum(dim=0) if needs.v else None, found.dvalues, None
    return Inputs._make(result if need else None for result, need in zip(results, needs, strict=True))
