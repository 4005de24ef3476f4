"""Every step, with where it comes from."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import NamedTuple

from bench.steps import imported, written
from bench.steps.problem import Problem, Sizes


class Step(NamedTuple):
    source: str
    title: str
    build: Callable[[Sizes], Problem]
    module: str = ""  # that it imports, if it comes from a package

    @property
    def is_installed(self) -> bool:
        return not self.module or find_spec(self.module) is not None


STEPS = {
    step.build.__name__: step
    for step in (
        Step("labml-nn", "`RHNCell`", imported.highway, "labml_nn"),
        Step("labml-nn", "`HyperLSTMCell`", imported.hyper_lstm, "labml_nn"),
        Step("ncps", "`CfCCell`", imported.closed_form, "ncps"),
        Step("ncps", "`LTCCell`", imported.liquid, "ncps"),
        Step("xlstm", "mLSTM", imported.matrix_lstm, "xlstm"),
        Step("xlstm", "sLSTM", imported.scalar_lstm, "xlstm"),
        Step("mambapy", "`ssm_step`", imported.mamba_ssm, "mambapy"),
        Step("mambapy", "`step`", imported.mamba, "mambapy"),
        Step("transformers", "RWKV's wkv", imported.rwkv, "transformers"),
        Step("fla-core", "`delta_rule_recurrence`", imported.delta_rule, "fla"),
        Step("minGRU-pytorch", "`minGRU`", imported.min_gru, "minGRU_pytorch"),
        Step("neuralhydrology", "EA-LSTM", imported.entity_aware_lstm, "neuralhydrology"),
        Step("neuralhydrology", "MC-LSTM", imported.mass_conserving_lstm, "neuralhydrology"),
        Step("torchdiffeq", "An RK4 step", imported.runge_kutta, "torchdiffeq"),
        Step("pytorch-crf", "The forward recursion", imported.crf_forward, "torchcrf"),
        Step("pytorch-crf", "Viterbi", imported.crf_viterbi, "torchcrf"),
        Step("snntorch", "`Leaky`", imported.snntorch_leaky, "snntorch"),
        Step("snntorch", "`Synaptic`", imported.snntorch_synaptic, "snntorch"),
        Step("snntorch", "`RLeaky`", imported.snntorch_recurrent, "snntorch"),
        Step("norse", "`LIFCell`", imported.norse_lif, "norse"),
        Step("norse", "`LIFRecurrentCell`", imported.norse_recurrent, "norse"),
        Step("spikingjelly", "`LIFNode`", imported.spikingjelly_lif, "spikingjelly"),
        Step("speechbrain", "LiGRU in training", imported.light_gru, "speechbrain"),
        Step("torch-kf", "A Kalman filter", imported.kalman, "torch_kf"),
        Step("After DreamerV3", "A world model", written.world_model),
        Step("After CleanRL", "`nn.LSTM` for one step", written.policy_lstm),
        Step("After ConvLSTM", "An LSTM over images", written.conv_lstm),
        Step("After Tacotron 2", "A speech decoder", written.speech_decoder),
    )
}
