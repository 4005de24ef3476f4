"""The generators, and the rerankers and trackers that serve them."""

from rnnlg_cuda.models.backward import BackwardModel
from rnnlg_cuda.models.classifier import Classifier
from rnnlg_cuda.models.encdec import EncoderDecoder
from rnnlg_cuda.models.feedforward import FeedForwardLm
from rnnlg_cuda.models.hlstm import HeuristicLstm
from rnnlg_cuda.models.hred import Hred
from rnnlg_cuda.models.lm import RecurrentLm
from rnnlg_cuda.models.ndm import Ndm
from rnnlg_cuda.models.network import Network
from rnnlg_cuda.models.poetry import Poet
from rnnlg_cuda.models.sclstm import ScLstm
from rnnlg_cuda.models.seq2seq import Seq2seq
from rnnlg_cuda.models.tracker import Tracker
from rnnlg_cuda.models.vhred import Vhred

# Each name is also a module of `reference.models`.
MODELS: dict[str, type[Network]] = {
    "sclstm": ScLstm,
    "hlstm": HeuristicLstm,
    "encdec": EncoderDecoder,
    "backward": BackwardModel,
    "classifier": Classifier,
    "lm": RecurrentLm,
    "feedforward": FeedForwardLm,
    "seq2seq": Seq2seq,
    "poetry": Poet,
    "hred": Hred,
    "vhred": Vhred,
    "ndm": Ndm,
    "tracker": Tracker,
}
