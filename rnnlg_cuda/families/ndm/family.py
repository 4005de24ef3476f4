"""An input is the turns so far: the user's and the system's in alternation, the user's first and last."""

from collections.abc import Sequence
from typing import ClassVar

from rnnlg_cuda.core.family import Family
from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.ndm import truth
from rnnlg_cuda.families.ndm.codec import Domain
from rnnlg_cuda.families.ndm.generation import DialogueState, NdmBundle, best_ids, states_of
from rnnlg_cuda.families.ndm.network import Ndm
from rnnlg_cuda.families.ndm.options import NdmDecoding
from rnnlg_cuda.families.ndm.tracker import Tracker
from rnnlg_cuda.text.lexicon import check_input, tokenise
from rnnlg_cuda.text.turns import Turns, split_turns


class NdmFamily(Family[Domain, NdmDecoding]):
    networks: ClassVar = {"ndm": Ndm, "tracker": Tracker}
    codec, decoding = Domain, NdmDecoding

    def read(self, codec: Domain, text: str | Turns) -> Turns:
        turns = split_turns(text)
        if len(turns) % 2 == 0:
            raise InputError("the turns must start and end with the user's, so there must be an odd number")
        for turn in turns:
            check_input(len(tokenise(turn, "words")))
        return turns

    def generate(
        self, bundle: NdmBundle, inputs: Sequence[Turns], n: int, cuda_graphs: bool
    ) -> list[list[str]]:
        replies = self.generate_for_scoring(bundle, states_of(bundle, inputs), n, cuda_graphs)
        return [list(dict.fromkeys(texts)) for texts in replies]

    def generate_for_scoring(
        self, bundle: NdmBundle, inputs: Sequence[DialogueState], n: int, cuda_graphs: bool
    ) -> list[list[str]]:
        """Evaluation tracks each dialogue itself, since its states follow the system's own replies."""
        found = zip(inputs, best_ids(bundle, inputs, n, cuda_graphs), strict=True)
        checked = bundle.decoding.contradictions == "banned"
        return [
            truth.replies(state.situation, one, checked, bundle.decoding.max_length) for state, one in found
        ]

    def converses(self, codec: Domain) -> bool:
        return True


FAMILY = NdmFamily()
