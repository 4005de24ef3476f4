"""Steps that come from packages. An adapter only arranges arguments and results."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear
from torch.nn.functional import normalize

from bench.steps.problem import Problem, Sizes, randn, zeros

HEADS = 4
State = tuple[Tensor, ...]


def highway(sizes: Sizes) -> Problem:
    from labml_nn.recurrent_highway_networks import RHNCell

    T, B, H = sizes
    return Problem(RHNCell(H, H, depth=3), randn(T, B, H), randn(B, H), returns_output=False)


def hyper_lstm(sizes: Sizes) -> Problem:
    from labml_nn.hypernetworks.hyper_lstm import HyperLSTMCell

    T, B, H = sizes
    cell = HyperLSTMCell(H, H, hyper_size=H // 2, n_z=H // 4)
    for weight in (*cell.w_h, *cell.w_x):  # they start at zero, which would hide their products
        torch.nn.init.normal_(weight, std=H**-0.5)
    state = randn(B, H), randn(B, H), randn(B, H // 2), randn(B, H // 2)
    return Problem(lambda x, s: cell(x, *s), randn(T, B, H), state, weights=cell, returns_output=False)


def closed_form(sizes: Sizes) -> Problem:
    from ncps.torch import CfCCell

    T, B, H = sizes
    return Problem(CfCCell(H, H), randn(T, B, H), randn(B, H), (1.0,))


def liquid(sizes: Sizes) -> Problem:
    from ncps.torch import LTCCell
    from ncps.wirings import FullyConnected

    T, B, H = sizes
    return Problem(LTCCell(FullyConnected(H), in_features=H), randn(T, B, H), randn(B, H, scale=0.1))


def matrix_lstm(sizes: Sizes) -> Problem:
    from xlstm.blocks.mlstm.backends import recurrent_step_stabilized_simple

    T, B, H = sizes
    D = H // HEADS

    def step(x: State, state: State) -> Any:
        q, k, v = (t.clone() for t in x[:3])  # the step reshapes them in place
        return recurrent_step_stabilized_simple(*state, q, k, v, *x[3:])

    x = *(randn(T, B, HEADS, 1, D) for _ in "qkv"), *(randn(T, B, HEADS, 1, 1) for _ in "if")
    state = zeros(B, HEADS, D, D), zeros(B, HEADS, D, 1), zeros(B, HEADS, 1, 1)
    return Problem(step, x, state, weights=[])


def scalar_lstm(sizes: Sizes) -> Problem:
    from xlstm.blocks.slstm.src.vanilla.slstm import slstm_forward_pointwise

    T, B, H = sizes
    recurrent = Linear(H, 4 * H, bias=False)
    bias = randn(4 * H)

    def step(x: Tensor, state: State) -> State:
        return slstm_forward_pointwise(x, recurrent(state[0]), bias, torch.stack(state), {})[0].unbind()

    state = tuple(torch.zeros(B, H) for _ in "ycnm")
    return Problem(step, randn(T, B, 4 * H), state, weights=[recurrent.weight, bias], returns_output=False)


def _mamba_block(H: int) -> Any:
    from mambapy.mamba import MambaBlock, MambaConfig

    return MambaBlock(MambaConfig(d_model=H, n_layers=1))


def mamba_ssm(sizes: Sizes) -> Problem:
    T, B, H = sizes
    block = _mamba_block(H)
    return Problem(block.ssm_step, randn(T, B, 2 * H), randn(B, 2 * H, 16), weights=block)


def mamba(sizes: Sizes) -> Problem:
    T, B, H = sizes
    block = _mamba_block(H)
    return Problem(block.step, randn(T, B, H), (randn(B, 2 * H, 16), randn(B, 2 * H, 3)), weights=block)


def rwkv(sizes: Sizes) -> Problem:
    from transformers.models.rwkv.modeling_rwkv import rwkv_linear_attention_cpu

    T, B, H = sizes
    decay, first = randn(H), randn(H)

    def step(x: State, state: list[Tensor]) -> Any:
        return rwkv_linear_attention_cpu(decay, first, *x, state)

    state = [zeros(B, H), zeros(B, H), torch.full((B, H), -1e38)]
    return Problem(step, (randn(T, B, 1, H), randn(T, B, 1, H)), state, weights=[decay, first])


def delta_rule(sizes: Sizes) -> Problem:
    from fla.ops.delta_rule.naive import delta_rule_recurrence

    T, B, H = sizes
    shape = T, B, HEADS, 1, H // HEADS
    keys = normalize(torch.randn(shape), dim=-1).requires_grad_()
    x = randn(*shape), keys, randn(*shape), torch.rand(shape[:-1], requires_grad=True)
    state = randn(B, HEADS, H // HEADS, H // HEADS)
    return Problem(lambda x, state: delta_rule_recurrence(*x, state), x, state, weights=[])


def min_gru(sizes: Sizes) -> Problem:
    from minGRU_pytorch import minGRU

    T, B, H = sizes
    return Problem(minGRU(H), randn(T, B, 1, H), randn(B, 1, H), returns_output=False)


def entity_aware_lstm(sizes: Sizes) -> Problem:
    from neuralhydrology.modelzoo.ealstm import EALSTM
    from neuralhydrology.utils.config import Config

    T, B, H = sizes
    inputs = {"dynamic_inputs": [f"x{i}" for i in range(H)], "static_attributes": ["area"]}
    shape = {"model": "ealstm", "hidden_size": H, "head": "regression", "target_variables": ["flow"]}
    model = EALSTM(Config(inputs | shape))
    return Problem(
        lambda x, state, gate: model._cell(x, gate, state),
        randn(T, B, H),
        (randn(B, H), randn(B, H)),
        (torch.rand(B, H, requires_grad=True),),
        weights=model.dynamic_gates,
        returns_output=False,
    )


def mass_conserving_lstm(sizes: Sizes) -> Problem:
    from neuralhydrology.modelzoo.mclstm import _MCLSTMCell

    T, B, H = sizes
    cell = _MCLSTMCell(1, H, H, SimpleNamespace(initial_forget_bias=None))
    x = torch.rand(T, B, 1, requires_grad=True), randn(T, B, H)
    return Problem(lambda x, c: cell._step(*x, c), x, torch.rand(B, H, requires_grad=True), weights=cell)


def runge_kutta(sizes: Sizes) -> Problem:
    from torchdiffeq._impl.rk_common import rk4_alt_step_func

    T, B, H = sizes
    field = torch.nn.Sequential(Linear(H, H), torch.nn.Tanh(), Linear(H, H))

    def step(force: Tensor, y: Tensor) -> Tensor:
        return y + rk4_alt_step_func(lambda t, y, **_: field(y) + force, 0.0, 0.1, 0.1, y)

    return Problem(step, randn(T, B, H), randn(B, H), weights=field, returns_output=False)


def _tagging(sizes: Sizes) -> tuple[Any, State, Tensor]:
    """pytorch-crf has no step to call, only whole loops. So the next two are written over its weights."""
    from torchcrf import CRF

    T, B, H = sizes
    mask = torch.arange(T)[:, None] < torch.randint(T // 2, T + 1, (B,))
    return CRF(H), (randn(T, B, H), mask), randn(B, H)


def crf_forward(sizes: Sizes) -> Problem:
    crf, x, first = _tagging(sizes)

    def step(x: State, score: Tensor) -> Tensor:
        emission, real = x
        paths = score[:, :, None] + crf.transitions + emission[:, None]
        return torch.where(real[:, None], paths.logsumexp(dim=1), score)

    return Problem(step, x, first, weights=crf, returns_output=False)


def crf_viterbi(sizes: Sizes) -> Problem:
    crf, x, first = _tagging(sizes)

    def step(x: State, state: State) -> State:
        (emission, real), (_, score) = x, state
        best, came_from = (score[:, :, None] + crf.transitions + emission[:, None]).max(dim=1)
        return came_from, torch.where(real[:, None], best, score)

    state = torch.zeros(first.shape, dtype=torch.long), first
    return Problem(step, x, state, weights=crf, returns_output=False)


def snntorch_leaky(sizes: Sizes) -> Problem:
    from snntorch import Leaky

    T, B, H = sizes
    return Problem(Leaky(beta=0.9, learn_beta=True), randn(T, B, H), zeros(B, H))


def snntorch_synaptic(sizes: Sizes) -> Problem:
    from snntorch import Synaptic

    T, B, H = sizes
    neuron = Synaptic(alpha=0.8, beta=0.9, learn_alpha=True, learn_beta=True)

    def step(x: Tensor, state: State) -> Any:
        spikes, *new = neuron(x, *state)
        return spikes, new

    return Problem(step, randn(T, B, H), (zeros(B, H), zeros(B, H)), weights=neuron)


def snntorch_recurrent(sizes: Sizes) -> Problem:
    from snntorch import RLeaky

    T, B, H = sizes
    neuron, state = RLeaky(beta=0.9, linear_features=H), (zeros(B, H), zeros(B, H))
    return Problem(lambda x, s: neuron(x, *s), randn(T, B, H), state, weights=neuron, returns_output=False)


def norse_lif(sizes: Sizes) -> Problem:
    from norse.torch import LIFCell, LIFFeedForwardState

    T, B, H = sizes
    return Problem(LIFCell(), randn(T, B, H, scale=2), LIFFeedForwardState(zeros(B, H), zeros(B, H)))


def norse_recurrent(sizes: Sizes) -> Problem:
    from norse.torch import LIFRecurrentCell, LIFState

    T, B, H = sizes
    return Problem(LIFRecurrentCell(H, H), randn(T, B, H), LIFState(*(zeros(B, H) for _ in "zvi")))


def spikingjelly_lif(sizes: Sizes) -> Problem:
    from spikingjelly.activation_based.neuron import LIFNode

    T, B, H = sizes
    neuron = LIFNode()

    def step(x: Tensor, v: Tensor) -> Any:
        neuron.v = v
        return neuron(x), neuron.v

    return Problem(step, randn(T, B, H, scale=2), zeros(B, H), weights=neuron)


def light_gru(sizes: Sizes) -> Problem:
    from speechbrain.nnet.RNN import LiGRU_Layer

    T, B, H = sizes
    layer = LiGRU_Layer(H, H, 1, B, dropout=0.1, normalization="layernorm")
    return Problem(
        lambda x, h: layer(x, h)[:, 0], randn(T, B, 1, H), randn(B, H), weights=layer, returns_output=False
    )


def kalman(sizes: Sizes) -> Problem:
    """It follows a point in space at nearly constant speed, so H plays no part."""
    from torch_kf import GaussianState, KalmanFilter

    T, B, _ = sizes
    motion = torch.eye(6) + 0.1 * torch.ones(3).diag(3)
    matrices = [m.requires_grad_() for m in (motion, torch.eye(3, 6), 0.1 * torch.eye(6), torch.eye(3))]
    tracker = KalmanFilter(*matrices)

    def step(measure: Tensor, state: Any) -> Any:
        state = tracker.update(tracker.predict(state), measure)
        return state.mean, state

    first = GaussianState(randn(B, 6, 1), torch.eye(6).repeat(B, 1, 1).requires_grad_())
    return Problem(step, randn(T, B, 3, 1), first, weights=matrices)
