"""From a dialogue act to finished sentences."""

from collections.abc import Sequence
from typing import Any, ClassVar

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.core.family import Candidate, Family
from rnnlg_cuda.core.system import Baseline
from rnnlg_cuda.families.acts.backward import BackwardModel
from rnnlg_cuda.families.acts.classifier import Classifier
from rnnlg_cuda.families.acts.encdec import EncoderDecoder
from rnnlg_cuda.families.acts.hlstm import HeuristicLstm
from rnnlg_cuda.families.acts.options import ActDecoding
from rnnlg_cuda.families.acts.parts import related_type, split, unsayable
from rnnlg_cuda.families.acts.ranking import COMPOSED, EDITED
from rnnlg_cuda.families.acts.sclstm import ScLstm
from rnnlg_cuda.families.acts.support.table import table_of
from rnnlg_cuda.families.acts.text.codec import Codec, unknown
from rnnlg_cuda.families.acts.text.notation import Act, format_act
from rnnlg_cuda.families.acts.text.objects import read_act
from rnnlg_cuda.families.acts.writing import Writer

ActBundle = Bundle[Codec, ActDecoding]

NO_EVIDENCE = (
    "this run keeps no evidence from its corpus, so it may print a sentence that is not supported; "
    "training it again, without --no-checker, makes it safer"
)


class ActFamily(Family[Codec, ActDecoding]):
    networks: ClassVar = {
        "sclstm": ScLstm,
        "hlstm": HeuristicLstm,
        "encdec": EncoderDecoder,
        "backward": BackwardModel,
        "classifier": Classifier,
    }
    codec, decoding = Codec, ActDecoding

    def read(self, codec: Codec, text: Any) -> Act:
        """A run with a checker refuses only what nothing that it knows could stand for."""
        act = read_act(text, slots=codec.slots)
        if not codec.checker:
            codec.meaning(act, strict=True)
            return act
        for name in act.type.split("@"):
            if name not in codec.ontology.types and not related_type(codec, name):
                raise unknown(f"the act type {name!r}", codec.ontology.types)
        for item in act.items:
            if item.slot not in codec.slots:
                raise unknown(f"the slot {item.slot!r}", codec.slots)
        return act

    def unknown(self, codec: Codec, read: Act) -> list[str]:
        return unsayable(codec, read)

    def generate(
        self, bundle: ActBundle, inputs: Sequence[Act], n: int, cuda_graphs: bool
    ) -> list[list[str]]:
        return [[one.text for one in found] for found in self.candidates(bundle, inputs, n, cuda_graphs)]

    def candidates(
        self, bundle: ActBundle, inputs: Sequence[Act], n: int, cuda_graphs: bool
    ) -> list[list[Candidate]]:
        written = Writer(bundle, True, cuda_graphs).write(inputs, n)
        return [
            [Candidate(text, score, list(dict.fromkeys(map(str, found)))) for text, score, found in one]
            for one in written
        ]

    def faults(self, codec: Codec, candidate: Candidate) -> list[str]:
        harmless = "unchecked", COMPOSED, EDITED
        return [
            problem for problem in candidate.problems if codec.checker and not problem.startswith(harmless)
        ]

    def refusal(self, codec: Codec, read: Act, candidate: Candidate) -> str | None:
        if not codec.evidence or not (faults := self.faults(codec, candidate)):
            return None
        table, parts = table_of(codec), split(codec, read, ()) if "@" in read.type else [read]
        lacking = [part for part in parts if not (table.own(part) or table.composed(part))] or [read]
        rows = " and for ".join(format_act(part.type, part.items) for part in lacking)
        # With few wordings, the faults of the model's attempt are not why the act cannot be said.
        causes = [f"it does not know {part}" for part in unsayable(codec, read)]
        causes = causes or faults * codec.evidence.is_fluent(read.type)
        why = f" ({'; '.join(causes)})" if causes else ""
        return f"the corpus supports no sentence for this act{why}; add a row for {rows}"

    def baseline(self, config: dict[str, Any]) -> Baseline[Codec, ActDecoding]:
        from rnnlg_cuda.families.acts.baselines import knn, template  # which import this module

        return (knn.Knn if config["model"] == "knn" else template.Template).from_json(config.get("baseline"))

    def notices(self, codec: Codec) -> list[str]:
        return [] if codec.evidence else [NO_EVIDENCE]

    def ontology(self, codec: Codec) -> tuple[list[str], list[str]]:
        return sorted(codec.ontology.types), sorted(codec.slots)

    def generate_for_scoring(
        self, bundle: ActBundle, inputs: Sequence[Act], n: int, cuda_graphs: bool
    ) -> list[list[str]]:
        """The benchmark's scorer wants neither capitals nor closing punctuation."""
        written = Writer(bundle, False, cuda_graphs).write(inputs, n)
        return [[sentence.text for sentence in one] for one in written]


FAMILY = ActFamily()
