"""Every model in the registry, against its NumPy reference."""

from importlib import import_module

import numpy as np
import pytest
import torch

from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.core.tokens import TokenGenerator, TokenNetwork
from rnnlg_cuda.families.lm.recurrent import LanguageModel
from rnnlg_cuda.text import Sizes
from tests.support import tiny
from tests.support.differences import assert_gradients_match
from tests.support.parity import assert_close
from train.engine.numpy_losses import numpy_batch

every_variant = pytest.mark.parametrize(("name", "layout"), tiny.VARIANTS, ids=tiny.label)


def three_rows(name, network, split):
    rows = [0, 5, 11]
    if not isinstance(network, TokenNetwork):
        return tiny.task(name).dataset(network, [split[row] for row in rows])
    (conditions, sentences), streams = split, isinstance(network, LanguageModel)
    shortened = [
        sentences[row][: None if name == "tracker" else size]
        for row, size in zip(rows, (6, 1, 4), strict=True)
    ]
    return Sentences(network, [() if streams else conditions[row] for row in rows], shortened)


def problem(name, layout, device="cpu", noisy=True):
    """A network, a ragged batch with all its noise, and the reference's view of both."""
    bundle, (split, _) = tiny.learner(name, dropout=0.3, **layout)
    network = bundle.networks[0].train(noisy)
    prepared = three_rows(name, network, split)
    batch = prepared.batch(torch.arange(3), *prepared.shape(np.arange(3)))
    if isinstance(network, LanguageModel):
        batch = batch._replace(
            inputs={f"state{i}": torch.randn_like(s) for i, s in enumerate(network.blank(3))}
        )
    network.progress.fill_(0.3)
    batch = network.with_noise(batch)
    arrays = {key: a.astype(float) if a.dtype.kind == "f" else a for key, a in numpy_batch(batch).items()}
    weights = {key: value.double().numpy() for key, value in network.state_dict().items()}
    moved = type(batch)(
        *(t.to(device) for t in batch[:3]), {k: t.to(device) for k, t in batch.inputs.items()}
    )
    return network.to(device), moved, import_module(f"rnnlg_cuda.reference.models.{name}"), weights, arrays


REACH_EVERY_KERNEL = ("sclstm", "hlstm", "encdec", "lm", "seq2seq", "selective")
DOUTS = {"nll": np.array([1.0, -0.5, 2.0]), "extra": np.array([0.3, 1.0, -2.0])}


@every_variant
def test_the_reference_matches_finite_differences(name, layout):
    *_, reference, weights, arrays = problem(name, layout)
    gradients = reference.backward(reference.forward(weights, arrays)[1], DOUTS)
    assert gradients.keys() == weights.keys()

    def objective():
        results, _ = reference.forward(weights, arrays)
        return sum(results[key] @ DOUTS[key] for key in DOUTS)

    assert_gradients_match(objective, weights, gradients)


@every_variant
def test_losses_and_gradients_equal_the_reference(backend, name, layout):
    if backend.name == "interpreted" and (name not in REACH_EVERY_KERNEL or layout):
        pytest.skip("other networks take the same operations through Triton's slow interpreter")
    network, batch, reference, weights, arrays = problem(name, layout, backend.device)
    expected, cache = reference.forward(weights, arrays)
    total, losses = 0, network.losses(batch)
    if "state" in expected and expected["state"].size:
        assert_close(torch.stack(losses.state), expected["state"])
    for key, found in zip(DOUTS, losses, strict=False):
        assert_close(np.zeros(3) if found is None else found, expected[key], name=key)
        total += 0 if found is None else found @ found.new_tensor(DOUTS[key])
    total.backward()
    gradients = reference.backward(cache, DOUTS)
    for key, parameter in network.named_parameters():
        assert_close(parameter.grad, gradients[key], name=key, floor=1e-3)


@pytest.mark.parametrize(
    ("name", "layout"),
    [v for v in tiny.VARIANTS if issubclass(tiny.NETWORKS[v[0]], TokenGenerator)],
    ids=tiny.label,
)
def test_stepping_gives_the_whole_sentences_logits(name, layout):
    network, batch, reference, weights, arrays = problem(name, layout, noisy=False)
    expected = reference.forward(weights, arrays)[0]["logits"]
    if name == "vhred":
        state, context = network.conditioned(network.inferred(batch)[0], batch.inputs)
    else:
        state, context = network.start_search(batch.inputs)
    for t, words in enumerate(batch.words):
        logits, state = network.step(words, state, *context)
        logits = torch.cat(logits, dim=1) if isinstance(logits, tuple) else logits
        live = (t < batch.lengths).numpy()
        assert_close(logits[live], expected[t, live])


def test_heuristic_gates_close_one_value_at_each_mention():
    from rnnlg_cuda.families.acts.text.meaning import Meaning

    network = tiny.bundle("hlstm").networks[0]
    meaning = Meaning(0, (0, 1, 2), (0, 0, 1), (0, 1, 2), ((7, 2),), closes=((7, 1), (7, 2), (-1, 0)))
    gates = network.read(Sentences(network, [meaning], [[7, 5, 7]]).batch(torch.tensor([0]), 4)).trace
    assert gates[:, 0].tolist() == [[1, 1, 1], [0, 1, 1], [0, 1, 1], [0, 0, 1]]


@pytest.mark.parametrize("name", tiny.task("sclstm").family.networks)
def test_a_grown_network_keeps_what_it_learnt(name):
    small = tiny.bundle(name).networks[0]
    grown = tiny.NETWORKS[name](
        Sizes(*(size + 3 for size in small.sizes)), small.ARCHITECTURE(small.hidden, 0)
    ).eval()
    grown.adopt(small)
    for key, bias in grown.named_parameters():
        if key in ("output.bias", "to_type.bias", "to_features.bias"):
            bias.data[-3:] = -1e4  # leave the new outputs out of the comparison
    before, after = (Sentences(network, *tiny.demo()[2][1]).nll(network) for network in (small, grown))
    assert_close(after, before)


def test_the_backward_model_reads_from_the_end():
    network, meaning = tiny.bundle("backward").networks[0], tiny.demo()[2][0].conditions[0]
    batch = Sentences(network, [meaning] * 2, [[4, 5, 6], [9]]).batch(torch.arange(2), 4)
    assert batch.targets.T.tolist() == [[6, 5, 4, 1], [9, 1, -1, -1]]
