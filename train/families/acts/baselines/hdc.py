"""The handcrafted baseline: the sentences of the rule-based system that come with a corpus."""

from collections.abc import Sequence
from typing import Any, Self

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.baselines.memory import MemoryBaseline, Sentence, file_sentences
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.families.acts.text.notation import Example
from train.families.acts.corpus import Corpus
from train.families.acts.options import HdcOptions


class Hdc(MemoryBaseline):
    @classmethod
    def fit(cls, corpus: Corpus, options: HdcOptions, seed: int) -> Self:
        """Keep the first handcrafted sentence of each delexicalised act.

        These are a system's outputs, not references, so the test split's own are used, as in the benchmark.
        """
        examples = [
            Example(example.act, example.handcrafted)
            for example in corpus.test + corpus.valid + corpus.train
            if example.handcrafted
        ]
        if not examples:
            raise InputError(f"{corpus.name} has no handcrafted sentences: a third column, 'handcrafted'")
        several = len({example.act.domain for example in examples}) > 1
        # The published figure fills repeated slots left to right, as the toolkit does.
        empty = Codec(corpus.style, marks_domain=several, toolkit=corpus.style == "benchmark")
        codec = empty.extended(examples, min_count=1)
        return cls(codec, {key: group[:1] for key, group in file_sentences(codec, examples).items()})

    def _candidates(self, meanings: Sequence[Meaning], n: int) -> list[list[Sentence]]:
        return [self.groups[self.nearest(meaning)] for meaning in meanings]

    @classmethod
    def _restore(cls, data: Any) -> Self:
        return cls(*cls._restore_memory(data))
