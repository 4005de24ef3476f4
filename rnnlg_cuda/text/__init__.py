"""Tokens and vocabularies, for the families that read or write text. Nothing here needs torch."""

from rnnlg_cuda.text.vocabulary import EOS, UNK, Ids, Sizes, Vocabulary

__all__ = ["EOS", "UNK", "Ids", "Sizes", "Vocabulary"]
