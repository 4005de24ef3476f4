"""The backward language model is the SC-LSTM generator; only its sentences are reversed."""

from rnnlg_cuda.reference.models.sclstm import backward, forward

__all__ = ["backward", "forward"]
