"""Dialogue acts, delexicalisation and vocabularies. Nothing here needs torch."""

from rnnlg_cuda.text.acts import Act, Example, Item, format_act, parse_act
from rnnlg_cuda.text.codec import Codec, Style
from rnnlg_cuda.text.meaning import Meaning, SlotErrors
from rnnlg_cuda.text.vocabulary import EOS, UNK, Ids, Ontology, Sizes, Vocabulary

__all__ = [
    "EOS",
    "UNK",
    "Act",
    "Codec",
    "Example",
    "Ids",
    "Item",
    "Meaning",
    "Ontology",
    "Sizes",
    "SlotErrors",
    "Style",
    "Vocabulary",
    "format_act",
    "parse_act",
]
