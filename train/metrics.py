"""Scoring of sentences for dialogue acts, for programs."""

from train.families.acts.metrics import score
from train.families.acts.outputs import read_outputs
from train.scoring.bleu import References, sentence_bleu

__all__ = ["References", "read_outputs", "score", "sentence_bleu"]
