import re
from dataclasses import replace

import numpy as np
import pytest
import torch

from rnnlg_cuda import ops
from rnnlg_cuda.families.acts.options import ActDecoding
from rnnlg_cuda.ops.fused import FusedOp
from rnnlg_cuda.precision import computing_on
from tests.support import tape, tiny
from tests.support.parity import assert_close
from train.engine.loop import one_cycle
from train.engine.objectives import batches_by_length
from train.engine.placement import Placement
from train.engine.training import make_trainer


def trained(name, backend, graphs=False, rate=0.02, **recipe):
    placement = Placement(backend, torch.device("cuda" if backend == "cuda" else "cpu"), graphs)
    bundle, splits = tiny.learner(name, **{"window": 9} if tiny.COMMAND_OF[name] == "lm" else {})
    bundle.to(placement.device, placement.dtype).decoding = ActDecoding(beam=3, candidates=3, max_length=34)
    if name == "vhred":  # back ends draw different numbers, so the same ones are imposed
        network = bundle.networks[0]
        network.with_noise = lambda batch: batch._replace(
            inputs=batch.inputs
            | {
                "epsilon": torch.ones_like(network.words[0, 0]).expand(len(batch.lengths), 32),
                "kl_weight": network.progress,
            }
        )
    options, usual = tiny.options(name), {"epochs": 3, "batch_size": 32, "learning_rate": rate}
    options = replace(options, recipe=replace(options.recipe, **usual | recipe))
    with ops.use_backend("fused" if backend in ("cpu", "cuda") else "eager"):
        trainer = make_trainer(tiny.task(name), bundle, 0, splits, options, placement)
        return [trainer.epoch(epoch, (1,)) for epoch in range(3)], bundle.networks[0]


@pytest.mark.parametrize("name", tiny.NETWORKS)
def test_fused_eager_and_numpy_losses_track_each_other(name):
    fused, eager, numpy = (trained(name, backend)[0] for backend in ("cpu", "eager", "reference"))
    assert fused == pytest.approx(numpy, rel=1e-4) and eager == pytest.approx(numpy, rel=1e-4)
    assert numpy[-1] < 0.97 * numpy[0]


@pytest.mark.parametrize("name", tiny.NETWORKS)
def test_replayed_steps_train_as_ordinary_ones(monkeypatch, name):
    expected, network = trained(name, "cpu")
    tapes = tape.install(monkeypatch)
    found, replayed = trained(name, "cpu", graphs=True)
    assert found == pytest.approx(expected, rel=1e-5)
    assert_close(next(replayed.parameters()), next(network.parameters()), 1e-4)
    assert 1 <= len(tapes) <= 8  # a few buckets, and the last, short batch


def test_replayed_steps_give_the_output_layer_little_padding(monkeypatch):
    tape.install(monkeypatch)
    seen, call = [], FusedOp.__call__

    def recording(op, inputs, *rest):
        if op.name == "output_loss":
            seen.append((len(inputs.targets), int((inputs.targets.numpy() < 0).sum())))
        return call(op, inputs, *rest)

    monkeypatch.setattr(FusedOp, "__call__", recording)
    trained("sclstm", "cpu", graphs=True)
    rows, padding = np.sum(seen, axis=0)
    assert padding < 0.1 * rows


@pytest.mark.parametrize("name", ["sclstm", "lm"])
def test_replayed_steps_see_new_weights_in_bfloat16(monkeypatch, name):
    exact = trained(name, "cpu")[0]
    with computing_on(torch.device("cpu"), "bfloat16"):
        expected = trained(name, "cpu")[0]
        tape.install(monkeypatch)
        found = trained(name, "cpu", graphs=True)[0]
    assert found == pytest.approx(expected, rel=1e-3)
    assert exact != expected == pytest.approx(exact, rel=1e-2)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("graphs", [False, True])
@pytest.mark.parametrize("name", tiny.NETWORKS)
def test_a_gpu_trains_as_the_reference_does(name, graphs):
    assert trained(name, "cuda", graphs)[0] == pytest.approx(trained(name, "reference")[0], rel=1e-3)


def test_the_discriminative_objective_is_the_same_in_numpy():
    options = {"objective": "discriminative", "init": "unused", "rate": 1e-5}
    assert trained("sclstm", "cpu", **options)[0][0] == pytest.approx(
        trained("sclstm", "reference", **options)[0][0], abs=1e-3
    )


def test_the_rate_rises_to_its_peak_and_falls_to_zero():
    assert [one_cycle(1, progress) for progress in (0, 0.15, 0.3, 0.65, 1)] == pytest.approx(
        [0.04, 0.52, 1, 0.5, 0]
    )


def test_batches_hold_every_row_once_with_little_padding():
    lengths = np.random.default_rng(0).integers(1, 40, 3001)
    batches = batches_by_length(lengths, 32, np.random.default_rng(1))
    assert sorted(np.concatenate(batches)) == list(range(3001))
    assert all(lengths[rows[-1]] == lengths[rows].max() for rows in batches)
    assert sum(len(rows) * lengths[rows].max() for rows in batches) < 1.05 * lengths.sum()


@pytest.mark.parametrize("model", ["lm", "seq2seq"])
def test_progress_gives_both_costs_in_one_unit(rnnlg, tmp_path, model):
    """An untrained network is as unsure of one split as of the other."""
    still = "--hidden", 4, "--epochs", 1, "--learning-rate", 1e-9, "--dropout", 0, "--max-length", 2
    err = rnnlg(model, *still, "--device", "cpu", "--out", tmp_path / "run").err
    training, validation = re.search(r"training (\S+), validation (\S+) nats a token", err).groups()
    assert float(training) == pytest.approx(float(validation), rel=0.02)
