"""The generators, and the rerankers that score their candidates."""

from rnnlg_cuda.models.backward import BackwardModel
from rnnlg_cuda.models.classifier import Classifier
from rnnlg_cuda.models.encdec import EncoderDecoder
from rnnlg_cuda.models.hlstm import HeuristicLstm
from rnnlg_cuda.models.network import Network
from rnnlg_cuda.models.sclstm import ScLstm

# Each name is also a module of `reference.models`.
MODELS: dict[str, type[Network]] = {
    "sclstm": ScLstm,
    "hlstm": HeuristicLstm,
    "encdec": EncoderDecoder,
    "backward": BackwardModel,
    "classifier": Classifier,
}
