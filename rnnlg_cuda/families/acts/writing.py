"""From acts to finished sentences, each with its problems. What cannot be said whole is said in parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.families.acts import parts
from rnnlg_cuda.families.acts.checker.verdict import Finding
from rnnlg_cuda.families.acts.generation import rankings
from rnnlg_cuda.families.acts.options import ActDecoding
from rnnlg_cuda.families.acts.ranking import COMPOSED, EDITED, NO_SUPPORT, SENSE_CHANGED, Ranking, faults
from rnnlg_cuda.families.acts.support.grammar import QUESTION_MARKS, STOPS
from rnnlg_cuda.families.acts.support.table import table_of
from rnnlg_cuda.families.acts.support.wordings import Wording, is_value
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Act
from rnnlg_cuda.families.acts.text.verbatim import find_values
from rnnlg_cuda.text.articles import before_value


class Sentence(NamedTuple):
    text: str
    score: float | None  # none for a sentence from the corpus that the search did not find
    problems: tuple[Finding | str, ...]


@dataclass(frozen=True)
class Writer:
    bundle: Bundle[Codec, ActDecoding]
    readable: bool  # otherwise as the scorer wants them
    cuda_graphs: bool

    def write(self, acts: Sequence[Act], n: int) -> list[list[Sentence]]:
        """From one to n distinct sentences for each act. With no checker, what is unknown is left out."""
        codec, distinct = self.bundle.codec, list(dict.fromkeys(acts))
        if not codec.checker:
            written = dict(zip(distinct, self._whole(distinct, n), strict=True))
            return [list(written[act]) for act in acts]
        nearest = [parts.adapted(codec, act) for act in distinct]
        wanted = self.bundle.decoding.candidates if any(one.stand_ins for one in nearest) else n
        found = self._composed([one.act for one in nearest], wanted)
        written = {
            act: self._restored(one, sentences)[:n]
            for act, one, sentences in zip(distinct, nearest, found, strict=True)
        }
        return [list(written[act]) for act in acts]

    def _whole(self, acts: Sequence[Act], n: int) -> list[list[Sentence]]:
        """Acts that differ only in their values are decoded once."""
        if not acts:
            return []
        codec, networks, options = self.bundle.codec, self.bundle.networks, self.bundle.decoding
        meanings = [codec.meaning(act, strict=False) for act in acts]
        distinct = list(dict.fromkeys(meanings))
        ranked = dict(
            zip(distinct, rankings(networks, codec, distinct, options, self.cuda_graphs), strict=True)
        )
        return [self._first(act, ranked[meaning], n) for act, meaning in zip(acts, meanings, strict=True)]

    def _first(self, act: Act, ranking: Ranking, n: int) -> list[Sentence]:
        codec, sentences = self.bundle.codec, dict[str, Sentence]()
        for tokens, score, problems in ranking:
            text = codec.written(act, *codec.filled(act, tokens, self.readable), self.readable)
            sentences.setdefault(text, Sentence(text, score, problems))
            if len(sentences) == n:
                break
        return list(sentences.values())

    def _composed(self, acts: Sequence[Act], n: int) -> list[list[Sentence]]:
        """Each act whole; and before that its parts joined, where they have fewer faults."""
        codec, options = self.bundle.codec, self.bundle.decoding
        mends = (options.rerank, options.constraint) == ("all", "slots")
        tried = [act for act in acts if parts.fits(codec, act) or not parts.split(codec, act, ())]
        found = dict(zip(tried, self._whole(tried, n), strict=True))
        for act in acts if codec.evidence else ():
            if backed := self._backed(act, found.get(act, []), mends)[:n]:
                found[act] = backed
        pieces = {act: parts.split(codec, act, ()) for act in acts if act not in found}
        for act, (best, *_) in found.items() if mends else ():
            if faults(best.problems):
                failing = [problem.fact for problem in best.problems if isinstance(problem, Finding)]
                pieces[act] = parts.split(codec, act, failing)
        smaller = list(dict.fromkeys(part for some in pieces.values() for part in some))
        said = dict(zip(smaller, self._composed(smaller, 1), strict=True)) if smaller else {}
        for act, some in pieces.items():
            whole, joined = found.get(act, []), None
            if some:
                doubt = () if parts.keeps_sense(codec, act, some) else (SENSE_CHANGED,)
                joined = self._joined([said[part][0] for part in some], "@" in act.type, doubt)
            if (
                codec.evidence
                and codec.evidence.is_fluent(act.type)
                and (not joined or faults(joined.problems))
            ):
                joined = self._from_pieces(act) or joined
            if joined and (not whole or faults(joined.problems) < faults(whole[0].problems)):
                found[act] = [joined, *(one for one in whole if one.text != joined.text)][:n]
        return [found[act] for act in acts]

    def _backed(self, act: Act, written: list[Sentence], mends: bool) -> list[Sentence]:
        """The model's sentences that the corpus supports, then the corpus's own, then the model's others.

        Where a type has few wordings, the model only chooses among them.
        """
        codec = self.bundle.codec
        assert codec.evidence
        fluent = codec.evidence.is_fluent(act.type) and not table_of(codec).is_corrected(act)
        if fluent and written and not faults(written[0].problems):
            return written
        own = [Sentence(self._text(act, wording), None, ()) for wording in table_of(codec).own(act)]
        if not own and not fluent and (composed := self._from_pieces(act)):
            own = [composed]
        supported = {one.text: one for one in own}
        chosen = [
            supported.pop(one.text)._replace(score=one.score) for one in written if one.text in supported
        ]
        texts = {one.text for one in chosen}
        others = [
            one if fluent else one._replace(problems=(*one.problems, NO_SUPPORT))
            for one in written
            if one.text not in texts
        ]
        if mends:
            return [*chosen, *supported.values(), *others]
        judged = {one.text: one for one in (*chosen, *others)}
        return [judged[one.text] for one in written]

    def _text(self, act: Act, wording: Wording) -> str:
        codec = self.bundle.codec
        return codec.written(act, *table_of(codec).filled(act, wording), self.readable)

    def _from_pieces(self, act: Act) -> Sentence | None:
        """A question that closes a part, such as "Shall I book that?", closes the whole, once."""
        table = table_of(self.bundle.codec)
        if "@" in act.type or not (pieces := table.composed(act)):
            return None
        notes = (EDITED,) * any(piece.edited for piece in pieces)
        if len(pieces) == 1:
            return Sentence(self._text(act, pieces[0].wording), None, notes)
        sentences = [
            (self._text(act, one), any(map(is_value, one.tokens)))
            for piece in pieces
            for one in table.sentences(piece.wording)
        ]
        sentences.sort(key=lambda pair: pair[0][-1] in QUESTION_MARKS and not pair[1])
        return self._joined([Sentence(text, None, ()) for text, _ in sentences], False, notes)

    def _joined(self, sentences: list[Sentence], questions_last: bool, notes: tuple[str, ...]) -> Sentence:
        if questions_last:
            sentences = sorted(sentences, key=lambda sentence: sentence.text[-1:] in QUESTION_MARKS)
        texts = list(dict.fromkeys(sentence.text for sentence in sentences))
        # A sentence that is to be scored may lack its full stop.
        stop = " . " if self.bundle.codec.style == "benchmark" else ". "
        text = "".join(
            one + ("" if one[-1] in "。？！" else " " if one[-1] in STOPS else stop) for one in texts[:-1]
        )
        problems = [problem for sentence in sentences for problem in sentence.problems if problem != COMPOSED]
        scores = [sentence.score for sentence in sentences if sentence.score is not None]
        score = fmean(scores) if len(scores) == len(sentences) else None
        return Sentence(text + texts[-1], score, (COMPOSED, *problems, *notes))

    def _restored(self, nearest: parts.Adapted, sentences: list[Sentence]) -> list[Sentence]:
        """With the act's own values in place of their stand-ins."""
        if not nearest.problems and not nearest.stand_ins:
            return sentences
        restored = {}
        # The act's other values are looked for too, so that a stand-in inside a name is left alone.
        values = [value for value, _ in nearest.stand_ins]
        values += [v for slot, v, _ in nearest.act.items if slot in self.bundle.codec.verbatim]
        for text, score, problems in sentences:
            spans = [span for span in find_values(text, values) if span[2] < len(nearest.stand_ins)]
            for start, end, index in reversed(spans):
                value, (head, space, last) = (
                    nearest.stand_ins[index][1].value,
                    text[:start].rstrip().rpartition(" "),
                )
                article = before_value(last, value) if self.bundle.codec.english else last
                before = text[:start] if article == last else head + space + (article and article + " ")
                text = before + value + text[end:]
            unsaid = [item for i, (_, item) in enumerate(nearest.stand_ins) if all(i != s[2] for s in spans)]
            wrong = [Finding("wrong", (item.slot, item.value)) for item in unsaid]
            restored[text] = Sentence(text, score, (*nearest.problems, *problems, *wrong))
        return sorted(restored.values(), key=lambda sentence: faults(sentence.problems))
