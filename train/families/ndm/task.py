"""The task-oriented system. Its generator learns from the true beliefs, and is tested with tracked ones."""

import time
from dataclasses import replace
from itertools import count
from pathlib import Path

from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.families.ndm.codec import Domain
from rnnlg_cuda.families.ndm.family import FAMILY
from rnnlg_cuda.families.ndm.generation import DialogueState, NdmBundle, best_ids, states_of, tracked
from rnnlg_cuda.families.ndm.options import NdmDecoding
from rnnlg_cuda.families.ndm.situation import Situation
from rnnlg_cuda.text.turns import TURN_END
from train.console import notice
from train.engine import runs
from train.engine.task import Evaluation, Examples, Pictures, Source
from train.engine.tokens import TokenTask, perplexity
from train.families.ndm.corpus import NdmCorpus, check_columns, load_dialogues, read_database, under_slots
from train.families.ndm.examples import reply_examples, tracker_examples
from train.families.ndm.metrics import LABELS, Reply, dialogue_figures
from train.families.ndm.options import ChatFlags, TrainNdm

PLOTTED = 600

NdmSystem = Neural[Domain, NdmDecoding]


class NdmTask(TokenTask[NdmCorpus, Domain, TrainNdm]):
    family, labels = FAMILY, LABELS

    def load(self, source: Source, model: str) -> NdmCorpus:
        return load_dialogues(source["data"], source.get("database"))

    def codec(self, model: str, corpus: NdmCorpus, options: TrainNdm, earlier: Domain | None) -> Domain:
        if earlier:
            return replace(earlier, rows=corpus.domain.rows)
        turns = [turn for dialogue in corpus.train for turn in dialogue.turns]
        heard, said = [turn.user for turn in turns], [turn.system for turn in turns]
        return corpus.domain.fitted(heard, said, options.recipe.min_count)

    def networks(self, model: str, options: TrainNdm, earlier: list[str] | None) -> list[str]:
        return earlier or ["ndm"] * options.recipe.ensemble + ["tracker"] * options.recipe.ensemble

    def examples(self, bundle: NdmBundle, corpus: NdmCorpus, options: TrainNdm) -> Examples:
        domain = bundle.codec
        return {
            "ndm": (reply_examples(domain, corpus.train), reply_examples(domain, corpus.valid)),
            "tracker": (
                tracker_examples(domain, corpus.train, True),
                tracker_examples(domain, corpus.valid, False),
            ),
        }

    def evaluate(self, system: NdmSystem, corpus: NdmCorpus, split: str, n_best: int) -> Evaluation:
        """The networks read the corpus's own previous reply. The row in hand follows the system's own."""
        bundle, dialogues = system.bundle, corpus.splits[split]
        domain = bundle.codec
        texts = [tuple(text for turn in d.turns for text in (turn.user, turn.system)) for d in dialogues]
        started = time.perf_counter()
        updates = tracked(bundle, [turns[:-1] for turns in texts])
        situations, replies = [Situation(domain)] * len(dialogues), [list[Reply]() for _ in dialogues]
        for t in count():
            if not (live := [i for i, dialogue in enumerate(dialogues) if t < len(dialogue.turns)]):
                break
            states = []
            for i in live:
                situation = situations[i].after_user(user := dialogues[i].turns[t].user, updates[i][t])
                states.append(DialogueState(situation, situation.cue(dialogues[i].heard[t], user)))
            found = system.generate(states, n_best, for_scoring=True)
            for i, (situation, _), outputs in zip(live, states, found, strict=True):
                replies[i].append(Reply(outputs, situation))
                situations[i] = situation.after_system(outputs[0])
        seconds = time.perf_counter() - started
        figures = dialogue_figures(domain, dialogues, replies)
        figures["perplexity"] = perplexity(bundle.networks[0], reply_examples(domain, dialogues))
        inputs = [f" {TURN_END} ".join(turns[:end]) for turns in texts for end in range(1, len(turns), 2)]
        shown = [
            (turn.user, reply.texts[0]) for turn, reply in zip(dialogues[0].turns, replies[0], strict=True)
        ]
        return Evaluation(
            inputs, [r.texts for one in replies for r in one], figures, seconds, [("user", "system"), *shown]
        )

    def references(self, corpus: NdmCorpus, split: str) -> list[list[str]]:
        return [[turn.system] for dialogue in corpus.splits[split] for turn in dialogue.turns]

    def configure(self, system: NdmSystem, flags: ChatFlags) -> NdmSystem:
        if flags.database is None:
            return system
        slots = [*system.codec.requestable, *system.codec.informable]
        rows = under_slots(read_database(flags.database, notices := list[str]()), slots)
        notice(*notices)
        check_columns(rows, system.codec.informable, flags.database)
        return Neural(replace(system.bundle, codec=replace(system.codec, rows=rows)), system.cuda_graphs)

    def pictures(self, bundle: NdmBundle, run: Path, text: str | None) -> Pictures:
        from train.engine import plots

        domain, network = bundle.codec, bundle.networks[0]
        states = states_of(bundle, [FAMILY.read(domain, line) for line in runs.read_inputs(run)[:PLOTTED]])
        replies = [
            "".join(domain.vocabulary.tokens[i] for i in ids).strip()
            for (ids,) in best_ids(bundle, states, 1, False)
        ]
        vectors = network.encoding(network.inputs([state.cue for state in states])).numpy()
        groups = [" ".join(reply.split()[:3]) for reply in replies]
        return {
            "actions.png": plots.projection(
                "Action vectors, by the reply that each gives", vectors, replies, groups
            )
        }


TASK = NdmTask()
