"""Following an automaton: both searches, against the reference's with the rule written out."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rnnlg_cuda.core.ensemble import Ensemble
from rnnlg_cuda.decoding import SlotComplete, beam_search
from rnnlg_cuda.decoding.facts import FORBIDDEN, Automaton, FactComplete
from rnnlg_cuda.families.acts.options import ActArchitecture
from rnnlg_cuda.families.acts.sclstm import ScLstm
from rnnlg_cuda.families.acts.text.meaning import Meaning
from rnnlg_cuda.reference import beam_search as reference
from rnnlg_cuda.reference.models.sclstm import forward
from rnnlg_cuda.text import EOS, Sizes
from tests.support.searching import as_one_kernel, plainly

V, STATES, READINGS, OWED = 12, 6, 5, {2: 1}


@given(st.integers(0, 10**6), st.integers(1, 5), st.integers(3, 7))
def test_both_searches_equal_the_reference(seed, beam, max_length):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    network = ScLstm(Sizes(V, 1, 2, 1, 1), ActArchitecture(5, 0)).requires_grad_(False)
    network.output.weight *= 8
    columns, moves = np.r_[0, 0, 0, rng.integers(4, size=V - 3)], rng.integers(STATES, size=(STATES, 4))
    moves[:, 0], readings = 0, np.r_[0, rng.integers(READINGS, size=STATES - 1)]
    pays, owed = rng.choice([FORBIDDEN, 0, 1, 2, 3], size=(2, READINGS)), rng.integers(4, size=2)
    pays[:, 0] = 0

    slots = SlotComplete([OWED] * 2, [0], V, EOS)
    constraint = FactComplete(slots, Automaton(columns, moves, readings), pays.tolist(), owed.tolist())
    model = Ensemble([network], [Meaning(0, (row,), (), (), (), ()) for row in range(2)])
    shared = {"start": EOS, "end": EOS, "beam": beam, "max_length": max_length, "context": model.context}
    searches = []
    for path in (as_one_kernel, plainly):
        with path():
            searches.append(beam_search(model.step, model.state, constraint=constraint, **shared))
    weights = {name: value.double().numpy() for name, value in network.state_dict().items()}
    for row in range(2):

        def next_logits(prefix, row=row):
            words = np.array([EOS, *prefix])[:, None]
            batch = {"words": words, "targets": words, "lengths": np.array([len(words)])}
            return forward(weights, batch | {"type": np.array([1]), "d0": np.eye(2)[[row]]})[0]["logits"][
                -1, 0
            ]

        def banned(prefix, row=row):
            state, left = 0, [bit for bit in (1, 2) if owed[row] & bit]
            for token in prefix:
                state = moves[state, columns[token]]
                paid = [bit for bit in left if pays[row, readings[state]] & bit][:1]
                left = [bit for bit in left if bit not in paid]
            bans = reference.slot_complete(prefix, V, EOS, max_length, OWED, [0, 2])
            bans |= pays[row, readings[moves[state, columns]]] == FORBIDDEN
            bans[EOS] |= bool(left) and len(prefix) + 1 < max_length
            return bans

        expected = reference.beam_search(next_logits, EOS, beam, beam, max_length, banned)
        for found in searches:
            assert [h.tokens for h in found[row]] == [tokens for tokens, _ in expected]
            assert [h.log_probability for h in found[row]] == pytest.approx(
                [p for _, p in expected], abs=1e-4
            )
