"""Beam search and sampling over anyone's step function, for a whole batch of inputs at once."""

from rnnlg_cuda.decoding.beam import beam_search
from rnnlg_cuda.decoding.constraints import Constraint, SlotComplete
from rnnlg_cuda.decoding.hypotheses import Hypothesis
from rnnlg_cuda.decoding.sampling import Chunk, sample, stream
from rnnlg_cuda.decoding.search import explain

__all__ = ["Chunk", "Constraint", "Hypothesis", "SlotComplete", "beam_search", "explain", "sample", "stream"]
