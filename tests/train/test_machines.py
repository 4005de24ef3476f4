"""Long inputs among short ones, too little memory, and a run's files after an editor has saved them."""

import json

import numpy as np
import pytest
import torch

from rnnlg_cuda import Generator
from rnnlg_cuda.core.dataset import SCORING_STEPS, spans
from rnnlg_cuda.core.network import Losses
from rnnlg_cuda.core.search import SOURCE_STEPS
from rnnlg_cuda.core.sentences import Sentences
from rnnlg_cuda.families.seq2seq import generation
from rnnlg_cuda.loading import load_bundle
from train.engine.loop import Trainer
from train.engine.objectives import LONG, Likelihood

SMALL = "--hidden", 8, "--epochs", 2, "--share", 0.1, "--max-length", 34, "--device", "cpu"


def test_spans():
    assert spans([1, 1, 1, 1, 5, 9, 20], 3, 10) == [slice(0, 3), slice(3, 5), slice(5, 6), slice(6, 7)]
    assert spans([], 3, 10) == []


@pytest.fixture(scope="module")
def translator(rnnlg, tmp_path_factory):
    rnnlg("seq2seq", *SMALL, "--out", run := tmp_path_factory.mktemp("translator") / "run")
    return run


def test_one_long_line_does_not_pad_the_short_ones_in_decoding(translator, monkeypatch):
    generator, search, padded = Generator.load(translator), generation._search, []
    words = [token.strip() for token in generator._bundle.codec.source.vocabulary.tokens[2:22]]
    lines = [f"{a} {b}" for a in words for b in words] + [" ".join(words * 50)]

    def watched(bundle, n, graphs, conditions):
        padded.append(len(conditions) * bundle.decoding.beam * max(len(turn) for (turn,) in conditions))
        return search(bundle, n, graphs, conditions)

    monkeypatch.setattr(generation, "_search", watched)
    outputs = generator.generate(lines)
    assert max(padded) <= SOURCE_STEPS["cpu"] and len(padded) == 2
    assert outputs[-2:] == [*generator.generate(lines[-2:-1]), *generator.generate(lines[-1:])]


@pytest.mark.parametrize(("source", "target"), [(1000, 3), (3, 1000)])
def test_nor_in_training_or_scoring(translator, source, target):
    network, padded = load_bundle(translator).networks[0], []
    data = Sentences(network, [((2, 3),)] * 499 + [((2,) * source,)], [(2, 3)] * 499 + [(2,) * target])
    plan = Likelihood(network, data, data, 64).plan(np.random.default_rng(0))
    assert sorted(np.concatenate([rows for rows, _ in plan])) == list(range(500))
    assert max(len(rows) * max(shape) for rows, shape in plan) <= 64 * LONG

    def lengths(batch):
        padded.append(max(batch.words.numel(), batch.inputs["sources"].numel()))
        return Losses(batch.lengths)

    assert data.nll(lengths).tolist() == [3] * 499 + [target + 1] and max(padded) <= SCORING_STEPS


def exhaust_torch():
    torch.empty(1 << 60, dtype=torch.uint8)


def exhaust_numpy():
    np.empty(1 << 60, np.uint8)


def exhaust_a_card():
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("exhaust", [exhaust_torch, exhaust_numpy, exhaust_a_card])
def test_running_out_of_memory_names_the_flag_and_keeps_the_checkpoint(rnnlg, tmp_path, monkeypatch, exhaust):
    epoch = Trainer.epoch
    with monkeypatch.context() as patch:
        patch.setattr(
            Trainer, "epoch", lambda self, number, seed: exhaust() if number else epoch(self, 0, seed)
        )
        assert rnnlg("seq2seq", *SMALL, "--out", tmp_path, check=False).fails_with("lower --batch-size")
    again = rnnlg("seq2seq", "--out", tmp_path, "--resume", "--batch-size", 4, "--device", "cpu").err
    assert "2/2" in again and "1/2" not in again
    monkeypatch.setattr(generation, "_search", lambda *_: exhaust())
    assert rnnlg("generate", tmp_path, "a", check=False).fails_with("out of memory in decoding; lower --beam")


@pytest.mark.parametrize("model", ["sclstm", "lm", "ndm", "selective"])
def test_a_configuration_that_an_editor_has_saved(rnnlg, tmp_path, model):
    rnnlg(model, *SMALL, "--beam", 2, *["--consensus", 0] * (model == "ndm"), "--out", tmp_path)
    before = {name: (tmp_path / name).read_bytes() for name in ("model.safetensors", "test.outputs.jsonl")}
    figures = rnnlg("evaluate", tmp_path, "--json").out
    edited = json.dumps(json.loads((tmp_path / "config.json").read_bytes()), indent="\t", sort_keys=True)
    (tmp_path / "config.json").write_text(edited, "utf-8-sig", newline="\r\n")
    assert rnnlg("evaluate", tmp_path, "--json").out == figures
    rnnlg(model, "--out", tmp_path, "--resume", "--device", "cpu")
    assert before == {name: (tmp_path / name).read_bytes() for name in before}


def test_a_run_resumes_with_the_tokens_that_it_began_with(rnnlg, tmp_path):
    (tmp_path / "a.txt").write_text("it costs £20 today\n" * 400)
    rnnlg("lm", "--data", tmp_path / "a.txt", *SMALL[:4], "--device", "cpu", "--out", run := tmp_path / "run")
    older = (run / "config.json").read_text().replace('"format_version": 2', '"format_version": 1')
    (run / "config.json").write_text(older.replace('" £"', '" £20"'))
    rnnlg("lm", "--out", run, "--resume", "--device", "cpu")
    assert " £20" in load_bundle(run).codec.vocabulary
