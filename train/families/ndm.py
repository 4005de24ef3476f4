"""The task-oriented system. Its generator learns from the true beliefs, and is tested with tracked ones."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from random import Random

from rnnlg_cuda.models.bundle import Bundle
from rnnlg_cuda.models.ndm import Ndm
from rnnlg_cuda.text.domain import ANOTHER, Domain
from rnnlg_cuda.text.lexicon import TURN_END
from rnnlg_cuda.text.situation import Exchange, Situation, Update
from rnnlg_cuda.writing import ndm as writing
from train import runs
from train.corpora.tasks import Dialogue, TaskCorpus, load_tasks
from train.encoding import Encoded, perplexity
from train.families import Evaluation, Lessons, Pictures, Source
from train.metrics.tasks import Reply, task_figures
from train.recipe import Recipe
from train.systems import Neural
from train.training_options import Train

HIDDEN = 2  # one dialogue in so many is also learnt with some of its words hidden
PLOTTED = 600


def load(source: Source, model: str) -> TaskCorpus:
    return load_tasks(source["data"], source.get("database"))


def parts(model: str, corpus: TaskCorpus, options: Train, earlier: Bundle | None) -> tuple[list[str], Domain]:
    if earlier:
        return earlier.names, replace(earlier.codec, rows=corpus.domain.rows)
    turns = [turn for dialogue in corpus.train for turn in dialogue.turns]
    domain = corpus.domain.fitted(
        [t.user for t in turns], [t.system for t in turns], options.recipe.min_count
    )
    return ["ndm"] * options.recipe.ensemble + ["tracker"] * options.recipe.ensemble, domain


def _truths(domain: Domain, dialogue: Dialogue) -> Iterator[tuple[Situation, Update, Situation]]:
    """For each turn of the user's: the situation before it, what it tells, and the situation after.

    Corpora do not mark a request for another entity. It shows in a reply that names a different one, though
    the user wants nothing new and named none.
    """
    before = Situation(domain)
    for turn in dialogue.turns:
        update = Update(
            {s: v for s, v in turn.informed.items() if s in domain.informable}, frozenset(turn.requested)
        )
        after = before.after_user(turn.user, update)
        same = before.offered and after.wanted == before.wanted and not domain.named(turn.user)
        if (
            same
            and len(set(domain.named(turn.system))) == 1
            and after.after_system(turn.system).row != before.row
        ):
            update = update._replace(requested=update.requested | {ANOTHER})
            after = before.after_user(turn.user, update)
        yield before, update, after
        before = after.after_system(turn.system)


def _replies(domain: Domain, dialogues: Sequence[Dialogue]) -> Encoded:
    cues, sentences = [], []
    for dialogue in dialogues:
        for system, turn, (_, _, situation) in zip(
            dialogue.heard, dialogue.turns, _truths(domain, dialogue), strict=True
        ):
            cues.append(situation.cue(system, turn.user))
            sentences.append(
                list(map(domain.vocabulary.lookup, domain.reply_tokens(turn.system, len(situation.matches))))
            )
    return Encoded(cues, sentences)


def _exchanges(domain: Domain, dialogues: Sequence[Dialogue], hiding: bool) -> Encoded:
    choices, sentences = [], []
    for number, dialogue in enumerate(dialogues):
        ways = [None, Random(number)] if hiding and number % HIDDEN == 0 else [None]
        for system, turn, (before, update, _) in zip(
            dialogue.heard, dialogue.turns, _truths(domain, dialogue), strict=True
        ):
            versions = [Exchange.of(domain, system, turn.user, way) for way in ways]
            for exchange in {version.ids: version for version in versions}.values():
                choices.append(exchange.choices(before.wanted, update))
                sentences.append(exchange.ids)
    return Encoded(choices, sentences)


def lessons(bundle: Bundle, corpus: TaskCorpus, recipe: Recipe) -> Lessons:
    domain = bundle.codec
    return {
        "ndm": (_replies(domain, corpus.train), _replies(domain, corpus.valid)),
        "tracker": (_exchanges(domain, corpus.train, True), _exchanges(domain, corpus.valid, False)),
    }


def evaluate(system: Neural, corpus: TaskCorpus, split: str, n_best: int) -> Evaluation:
    """The networks read the corpus's own previous reply. The row in hand follows only the system's own."""
    bundle, dialogues = system.bundle, corpus.splits[split]
    domain = bundle.codec
    texts = [tuple(text for turn in d.turns for text in (turn.user, turn.system)) for d in dialogues]
    started = time.perf_counter()
    updates = writing.tracked(bundle, [turns[:-1] for turns in texts])
    situations, replies = [Situation(domain)] * len(dialogues), [list[Reply]() for _ in dialogues]
    for t in count():
        if not (live := [i for i, dialogue in enumerate(dialogues) if t < len(dialogue.turns)]):
            break
        moments = []
        for i in live:
            situation = situations[i].after_user(user := dialogues[i].turns[t].user, updates[i][t])
            moments.append(writing.Moment(situation, situation.cue(dialogues[i].heard[t], user)))
        found = writing.best_ids(bundle, moments, n_best, system.graphs)
        for i, (situation, _), best in zip(live, moments, found, strict=True):
            written = [domain.realise(ids, situation.values()) for ids in best]
            replies[i].append(Reply(written, situation))
            situations[i] = situation.after_system(written[0])
    seconds = time.perf_counter() - started
    figures = task_figures(domain, dialogues, replies)
    figures["perplexity"] = perplexity(bundle.networks[0], _replies(domain, dialogues))
    inputs = [f" {TURN_END} ".join(turns[:end]) for turns in texts for end in range(1, len(turns), 2)]
    shown = [(turn.user, reply.texts[0]) for turn, reply in zip(dialogues[0].turns, replies[0], strict=True)]
    return Evaluation(
        inputs, [r.texts for one in replies for r in one], figures, seconds, [("user", "system"), *shown]
    )


def pictures(bundle: Bundle, run: Path, text: str | None) -> Pictures:
    from train import plots

    domain, network = bundle.codec, bundle.networks[0]
    assert isinstance(network, Ndm)
    moments = writing.moments_of(
        bundle, [writing.read(bundle, line) for line in runs.read_inputs(run)[:PLOTTED]]
    )
    replies = [
        "".join(domain.vocabulary.tokens[i] for i in ids).strip()
        for (ids,) in writing.best_ids(bundle, moments, 1, False)
    ]
    vectors = network.encoding(network.given([moment.cue for moment in moments])).numpy()
    groups = [" ".join(reply.split()[:3]) for reply in replies]
    return {
        "actions.png": plots.projection(
            "Action vectors, by the reply that each gives", vectors, replies, groups
        )
    }
