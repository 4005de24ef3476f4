"""Translates a sentence, or replies to a dialogue. An input is the one sentence, or the turns so far."""

from collections.abc import Sequence
from typing import Any, ClassVar

from rnnlg_cuda.core.family import Family, marked
from rnnlg_cuda.families.seq2seq.generation import PairBundle, best_ids, conditioner, conditions_of
from rnnlg_cuda.families.seq2seq.hred import Hred
from rnnlg_cuda.families.seq2seq.options import ReplyDecoding
from rnnlg_cuda.families.seq2seq.persona import Persona
from rnnlg_cuda.families.seq2seq.pointer import Pointer
from rnnlg_cuda.families.seq2seq.seq2seq import Seq2seq
from rnnlg_cuda.families.seq2seq.vhred import Vhred
from rnnlg_cuda.text.lexicon import TextCodec, check_input
from rnnlg_cuda.text.turns import Turns, split_turns


class Seq2seqFamily(Family[TextCodec, ReplyDecoding]):
    networks: ClassVar = {
        "seq2seq": Seq2seq,
        "hred": Hred,
        "vhred": Vhred,
        "pointer": Pointer,
        "persona": Persona,
    }
    codec, decoding = TextCodec, ReplyDecoding

    def read(self, codec: TextCodec, text: Any) -> Turns:
        turns = (text,) if codec.foreign else split_turns(text)
        for turn in turns:
            check_input(len(codec.source.encode(turn)))
        return turns

    def unknown(self, codec: TextCodec, read: Turns) -> list[str]:
        if codec.name_ends is not None:  # such words are what it copies
            return []
        return [word for turn in read for word in codec.source.unknown(turn)]

    def generate(
        self, bundle: PairBundle, inputs: Sequence[Turns], n: int, cuda_graphs: bool
    ) -> list[list[str]]:
        return self.generate_for_scoring(bundle, conditions_of(bundle, inputs), n, cuda_graphs)

    def generate_for_scoring(
        self, bundle: PairBundle, inputs: Sequence[Any], n: int, cuda_graphs: bool
    ) -> list[list[str]]:
        """Evaluation makes the conditions itself, since each reply has a speaker of its own."""
        tokens, found = conditioner(bundle).tokens, best_ids(bundle, inputs, n, cuda_graphs)
        return [
            list(
                dict.fromkeys(
                    marked("".join(tokens(condition, ids)).strip(), ids, bundle.decoding.max_length)
                    for ids in one
                )
            )
            for condition, one in zip(inputs, found, strict=True)
        ]

    def model_of(self, names: Sequence[str]) -> str:
        return {"pointer": "seq2seq", "persona": "hred"}.get(names[0], names[0])

    def converses(self, codec: TextCodec) -> bool:
        return not codec.foreign


FAMILY = Seq2seqFamily()
