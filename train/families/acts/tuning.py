"""Decides on the validation split whether a narrow search should go before the wide one.

A wide beam finds the likeliest sentence. Where one prolific writer used a template, that is the template,
which is unlike what most people wrote. A narrow beam passes over its rare opening.
"""

from dataclasses import replace

from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.families.acts.options import ActDecoding
from rnnlg_cuda.families.acts.text.codec import Codec
from train.console import notice
from train.families.acts.corpus import Corpus
from train.families.acts.metrics import score

NARROW = 3
FEWEST_ACTS, MOST_ACTS = 200, 1000
GAIN = 0.01  # in BLEU; less is within the noise


def with_first_beam(system: Neural[Codec, ActDecoding], corpus: Corpus) -> ActDecoding:
    """The benchmark scores five outputs, which a narrow beam does not have, so it is left as it is."""
    bundle, options = system.bundle, system.bundle.decoding
    acts = list(dict.fromkeys(example.act for example in corpus.valid))[:MOST_ACTS]
    open_to_choice = options.first_beam is None and options.decode == "beam" and options.beam > NARROW
    if not (open_to_choice and bundle.codec.checker and corpus.style == "plain" and len(acts) >= FEWEST_ACTS):
        return options

    def bleu(decoding: ActDecoding) -> float:
        tried = Neural(replace(bundle, decoding=decoding), system.cuda_graphs)
        outputs = dict(zip(acts, tried.lines(acts, 1, for_scoring=True), strict=True))
        examples = [example for example in corpus.valid if example.act in outputs]
        return score(corpus, examples, [outputs[example.act] for example in examples], bundle.codec)["bleu"]

    narrow = replace(options, first_beam=NARROW)
    if (after := bleu(narrow)) < (before := bleu(options)) + GAIN:
        return options
    notice(
        f"the run keeps --first-beam {NARROW}, which lifts validation BLEU from {before:.3f} to {after:.3f}"
    )
    return narrow
