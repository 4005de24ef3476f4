"""Every model in the registry, against its NumPy reference."""

from importlib import import_module

import numpy as np
import pytest
import torch

from rnnlg_cuda.models import MODELS
from rnnlg_cuda.models.acts import Sizes
from rnnlg_cuda.models.sentences import Sentences
from rnnlg_cuda.options import Architecture
from tests.support import tiny
from tests.support.differences import assert_gradients_match
from tests.support.parity import assert_close
from train.numpy_losses import numpy_batch

VARIANTS = [*[(name, False) for name in MODELS], ("sclstm", True)]


def problem(name, toolkit, device="cpu"):
    """A network in training, a ragged batch with dropout masks, and the reference's view of both."""
    network = tiny.bundle(name, dropout=0.3, gates_see_act=toolkit).networks[0].train()
    meanings, sentences = tiny.demo()[2][0]
    rows = sorted(range(60), key=lambda row: len(sentences[row]))[:24:8]
    chosen = [meanings[row] for row in rows], [sentences[row] for row in rows]

    def batch():
        prepared = Sentences(network, *chosen)
        return prepared.batch(torch.arange(3, device=network.words.device), prepared.host_lengths.max())

    masks = network.dropout_masks(batch())
    arrays = numpy_batch(batch(), masks.double())
    weights = {key: value.double().numpy() for key, value in network.state_dict().items()}
    network.to(device)
    return (
        network,
        batch(),
        masks.to(device),
        import_module(f"rnnlg_cuda.reference.models.{name}"),
        weights,
        arrays,
    )


DOUTS = {"nll": np.array([1.0, -0.5, 2.0]), "extra": np.array([0.3, 1.0, -2.0])}


@pytest.mark.parametrize(("name", "toolkit"), VARIANTS)
def test_the_reference_matches_finite_differences(name, toolkit):
    *_, reference, weights, arrays = problem(name, toolkit)
    gradients = reference.backward(reference.forward(weights, arrays)[1], DOUTS)
    assert gradients.keys() == weights.keys()

    def objective():
        results, _ = reference.forward(weights, arrays)
        return sum(results[key] @ DOUTS[key] for key in DOUTS)

    assert_gradients_match(objective, weights, gradients)


@pytest.mark.parametrize(("name", "toolkit"), VARIANTS)
def test_losses_and_gradients_equal_the_reference(backend, name, toolkit):
    network, batch, masks, reference, weights, arrays = problem(name, toolkit, backend.device)
    expected, cache = reference.forward(weights, arrays)
    total = 0
    for key, found in network.losses(batch, masks)._asdict().items():
        assert_close(np.zeros(3) if found is None else found, expected[key], name=key)
        total += 0 if found is None else found @ found.new_tensor(DOUTS[key])
    total.backward()
    gradients = reference.backward(cache, DOUTS)
    for key, parameter in network.named_parameters():
        assert_close(parameter.grad, gradients[key], name=key, floor=1e-3)


@pytest.mark.parametrize("name", ["sclstm", "hlstm", "encdec"])
def test_stepping_gives_the_whole_sentences_logits(name):
    network, batch, _, reference, weights, arrays = problem(name, False)
    expected = reference.forward(weights, {k: v for k, v in arrays.items() if "mask" not in k})[0]["logits"]
    state, context = network.start(batch.acts)
    for t, words in enumerate(batch.words):
        logits, state = network.step(words, state, *context)
        live = (t < batch.lengths).numpy()
        assert_close(logits[live], expected[t, live])


def test_heuristic_gates_close_one_value_at_each_mention():
    from rnnlg_cuda.text import Meaning

    network = tiny.bundle("hlstm").networks[0]
    meaning = Meaning(0, (0, 1, 2), (0, 0, 1), (0, 1, 2), ((7, 2),), closes=((7, 1), (7, 2), (-1, 0)))
    gates = network.read(Sentences(network, [meaning], [[7, 5, 7]]).batch(torch.tensor([0]), 4)).trace
    assert gates[:, 0].tolist() == [[1, 1, 1], [0, 1, 1], [0, 1, 1], [0, 0, 1]]


@pytest.mark.parametrize("name", MODELS)
def test_a_grown_network_keeps_what_it_learnt(name):
    small = tiny.bundle(name).networks[0]
    grown = MODELS[name](Sizes(*(size + 3 for size in small.sizes)), Architecture(small.hidden, 0)).eval()
    grown.adopt(small)
    for key, bias in grown.named_parameters():
        if key in ("output.bias", "to_type.bias", "to_features.bias"):
            bias.data[-3:] = -1e4  # leave the new outputs out of the comparison
    before, after = (Sentences(network, *tiny.demo()[2][1]).nll(network) for network in (small, grown))
    assert_close(after, before)


def test_the_backward_model_reads_from_the_end():
    network, meaning = tiny.bundle("backward").networks[0], tiny.demo()[2][0].meanings[0]
    batch = Sentences(network, [meaning] * 2, [[4, 5, 6], [9]]).batch(torch.arange(2), 4)
    assert batch.targets.T.tolist() == [[6, 5, 4, 1], [9, 1, -1, -1]]
