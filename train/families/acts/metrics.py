"""Scores a system's outputs for one split, by the convention of the corpus's style."""

from collections import Counter, defaultdict
from collections.abc import Container, Sequence
from typing import Any

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.acts.checker.reading import COPIED
from rnnlg_cuda.families.acts.checker.verdict import findings
from rnnlg_cuda.families.acts.text import protocol
from rnnlg_cuda.families.acts.text.codec import TYPE_SLOT, Codec
from rnnlg_cuda.families.acts.text.entries import is_spoken
from rnnlg_cuda.families.acts.text.meaning import SlotErrors
from rnnlg_cuda.families.acts.text.normaliser import normalise
from rnnlg_cuda.families.acts.text.notation import Act, Example
from rnnlg_cuda.families.acts.text.verbatim import find_values, tidy
from train.console import Labels
from train.families.acts.corpus import Corpus
from train.families.acts.shared_references import SharedReferences
from train.scoring.bleu import corpus_bleu
from train.scoring.texts import tokeniser_for

Outputs = Sequence[Sequence[str]]

PERCENT = "{:.2f}%"
FACT_FIGURES = ("fact_error_percent", "unchecked_facts", "facts", "fact_errors")


def labels_of(figures: Container[str]) -> Labels:
    facts = {"fact_error_percent": ("fact error", PERCENT), "unchecked_facts": ("unchecked facts", "{:,}")}
    facts["refused_percent"] = "refused", PERCENT
    if "best_bleu" not in figures:
        return facts | {"slot_error_percent": ("copied slot error", PERCENT)}
    return facts | {
        "best_bleu": ("BLEU of the best", "{:.4f}"),
        "slot_error_percent": ("RNNLG slot error", PERCENT),
        "categorical_error_percent": ("categorical", PERCENT),
    }


def score(
    corpus: Corpus, examples: Sequence[Example], outputs: Outputs, codec: Codec | None = None
) -> dict[str, float]:
    """BLEU from 0 to 1, error rates and their counts, given each example's outputs, best first.

    Facts are judged by the checker of `codec`, or else by one learnt from the corpus's training split.
    """
    if len(outputs) != len(examples):
        raise InputError(
            f"there are outputs for {len(outputs):,} examples, but the split has {len(examples):,}"
        )
    if corpus.style == "benchmark":
        bleu, best, errors, hypotheses = _benchmark(examples, outputs)
        bleus: dict[str, Any] = {"bleu": bleu, "best_bleu": best}
        judged = Counter((e.act, text) for e, texts in zip(examples, outputs, strict=True) for text in texts)
    else:
        firsts = {(e.act.type, e.act.items): i for i, e in reversed(list(enumerate(examples)))}
        judged = Counter((examples[i].act, next(iter(outputs[i]), "")) for i in firsts.values())
        tokeniser = tokeniser_for(example.text for example in examples)
        bleu, errors, hypotheses = _plain(examples, outputs, corpus.verbatim, tokeniser)
        bleus = {"bleu": bleu, "bleu_tokeniser": tokeniser}
    slots, total, categorical = (sum(counts[column] for counts in errors) for column in range(3))
    return {
        **bleus,
        **_facts(codec or corpus.codec, judged),
        "slot_error_percent": 100 * total / max(1, slots),
        "categorical_error_percent": 100 * categorical / max(1, slots),
        "slots": slots,
        "total_errors": total,
        "categorical_errors": categorical,
        "hypotheses": hypotheses,
    }


def _facts(codec: Codec, judged: Counter[tuple[Act, str]]) -> dict[str, float]:
    """Every item of every act, each member of a list apart."""
    assert codec.checker
    facts = errors = unchecked = 0
    for (act, text), count in judged.items():
        words, compared = codec.folded(Example(act, text)), codec.meaning(act, strict=False).comparison
        claims = codec.claims(act)
        found = [one for one in findings(codec.checker, claims, words, compared) if one.fact[0] != TYPE_SLOT]
        copied = Counter(entry.token for entry in codec.entries(act) if entry.token)
        said = Counter(word for word in words if word in copied)
        unknown = sum(one.kind == "unchecked" for one in found)
        facts += count * (
            copied.total() + sum(s != TYPE_SLOT and v != COPIED for (s, v), _ in claims) - unknown
        )
        errors += count * (len(found) - unknown + (copied - said).total())
        unchecked += count * unknown
    rate = 100 * errors / max(1, facts)
    return {"fact_error_percent": rate, "unchecked_facts": unchecked, "facts": facts, "fact_errors": errors}


def reference_groups(examples: Sequence[Example]) -> list[tuple[list[int], list[str]]]:
    """For each delexicalised act of a benchmark split, its examples' indices and delexicalised sentences."""
    groups: dict[object, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
    for index, example in enumerate(examples):
        indices, sentences = groups[example.act.domain, protocol.features(example.act)]
        indices.append(index)
        sentences.append(
            protocol.delexicalise(normalise(example.text), protocol.ordinary_values(example.act))
        )
    return list(groups.values())


def _benchmark(examples: Sequence[Example], outputs: Outputs) -> tuple[float, float, list[SlotErrors], int]:
    """Every output counts, against the sentences of all examples with its features, given its values.
    The second BLEU counts only each example's best."""
    statistics, firsts, errors = [], [], []
    for indices, sentences in reference_groups(examples):
        shared = SharedReferences(sentences)
        by_act: dict[Act, list[str]] = defaultdict(list)
        bests = Counter((examples[index].act, best) for index in indices for best in outputs[index][:1])
        for index in indices:
            by_act[examples[index].act] += outputs[index]
        for act, hypotheses in by_act.items():
            references = shared.of(act)
            for hypothesis, count in Counter(hypotheses).items():
                one = references.statistics(hypothesis.split())
                statistics += [one] * count
                firsts += [one] * bests[act, hypothesis]
            errors.append(protocol.slot_errors(act, hypotheses))
    return corpus_bleu(statistics), corpus_bleu(firsts), errors, len(statistics)


def _plain(
    examples: Sequence[Example], outputs: Outputs, verbatim: Container[str], tokeniser: str
) -> tuple[float, list[SlotErrors], int]:
    """Each distinct act counts once, with its best output against all of its references, as in E2E."""
    from sacrebleu.metrics import BLEU

    groups: dict[object, list[int]] = defaultdict(list)
    for index, example in enumerate(examples):
        groups[example.act.type, example.act.items].append(index)
    metric = BLEU(lowercase=True, force=True, effective_order=True, tokenize=tokeniser)
    matches, totals, length, closest = [0] * 4, [0] * 4, 0, 0
    errors = []
    for indices in groups.values():
        best = tidy(next(iter(outputs[indices[0]]), ""))
        # Summed act by act: `corpus_score` would pad every act to the largest number of references.
        one = metric.sentence_score(
            best, list(dict.fromkeys(tidy(examples[index].text) for index in indices))
        )
        matches = [a + b for a, b in zip(matches, one.counts, strict=True)]
        totals = [a + b for a, b in zip(totals, one.totals, strict=True)]
        length, closest = length + one.sys_len, closest + one.ref_len

        values = [item.value for item in examples[indices[0]].act.items if is_spoken(item, verbatim)]
        found = Counter(index for _, _, index in find_values(best, values))
        wrong = sum(abs(found[index] - 1) for index in range(len(values)))
        errors.append(SlotErrors(len(values), wrong, wrong))
    bleu = BLEU.compute_bleu(matches, totals, length, closest, smooth_method="exp").score / 100
    return min(bleu, 1.0), errors, len(groups)
