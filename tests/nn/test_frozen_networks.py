"""The built-in networks, frozen as `Generator.load` leaves them."""

from unittest import mock

import numpy as np
import pytest
import torch

from rnnlg_cuda.core.ensemble import Ensemble
from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.decoding import beam_search
from rnnlg_cuda.kernels.cpu import frozen
from rnnlg_cuda.text import EOS
from tests.support import tiny


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", tiny.NETWORKS)
def test_freezing_one_is_quiet_even_if_it_has_no_recurrent_layer(name):
    bundle, _ = tiny.learner(name)
    assert bundle.freeze("int8") is bundle


@pytest.mark.parametrize("weights", ["float32", "int8"])
@torch.no_grad()
def test_a_word_table_that_is_also_the_output_layer_is_packed_again_only_after_a_write(weights):
    bundle, ((conditions, sentences), _) = tiny.learner("seq2seq", layers=1)
    network = bundle.freeze(weights).networks[0]
    prepared = Sentences(network, conditions[:2], sentences[:2])
    batch = prepared.batch(torch.arange(2), *prepared.shape(np.arange(2)))

    def scores():
        model = Ensemble([network], conditions[:2])
        found = beam_search(model.step, model.state, start=EOS, end=EOS, context=model.context, max_length=3)
        return found[0][0].score, network.losses(batch).nll.sum().item()

    before = scores()
    with mock.patch.object(frozen, "pack", side_effect=frozen.pack) as pack:
        assert scores() == before and pack.call_count == 0
        network.words.data[EOS] *= 3
        after = scores()
        assert pack.call_count == 1
    bundle.freeze(weights)
    assert after == scores() and after != before
