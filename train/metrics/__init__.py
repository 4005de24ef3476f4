"""BLEU and slot error rate."""

from train.metrics.bleu import References, sentence_bleu
from train.metrics.outputs import read_outputs
from train.metrics.scoring import score

__all__ = ["References", "read_outputs", "score", "sentence_bleu"]
