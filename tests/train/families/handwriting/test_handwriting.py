import gzip
import json
import lzma
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from rnnlg_cuda import Generator, InputError, ops
from rnnlg_cuda.families.handwriting.generation import samples_of
from rnnlg_cuda.families.handwriting.ink import INK, TOLERANCE, line_of, strokes_of
from rnnlg_cuda.families.handwriting.mixture import draw, mixture_of
from rnnlg_cuda.loading import load_bundle
from train.families.handwriting.corpus import load_lines
from train.families.handwriting.demo import demo_lines

window_weights = pytest.importorskip("train.families.handwriting.plots").window_weights  # needs matplotlib

SMALL = ("handwriting", "--fused", "--hidden", 48, "--layers", 2, "--learning-rate", 0.015)


@pytest.fixture(scope="module")
def run(trained):
    return trained(*SMALL, "--epochs", 10)


def sampled(run, texts, n=1, **decoding):
    bundle = load_bundle(run)
    return samples_of(replace(bundle, decoding=replace(bundle.decoding, **decoding)), texts, n)


def test_the_text_helps_and_sampling_stops_by_itself(run, trained, figures):
    found, blind = figures(run), figures(trained(*SMALL, "--epochs", 10, "--text", "none"))
    assert found["nats_per_point"] < blind["nats_per_point"] - 0.1
    assert found["reached_percent"] >= 95 and found["stopped_percent"] >= 95


def test_it_draws_the_letters_that_it_is_given(run):
    """An l is twice as tall as an o, and only a t has two strokes."""
    tall, crossed = (
        [strokes_of(one.points) for one in row] for row in sampled(run, ["lol", "tot"], 15, bias=2)
    )
    assert np.median([np.ptp(one[0][:, 1]) / np.ptp(one[1][:, 1]) for one in tall]) > 1.4
    assert np.median(list(map(len, crossed))) > np.median(list(map(len, tall))) == 3


def test_the_window_moves_over_each_character_in_turn(run):
    ((sample,),) = sampled(run, ["tea nose"])
    with torch.no_grad():
        peaks = window_weights(load_bundle(run), sample).argmax(axis=1)
    assert list(dict.fromkeys(peaks))[:8] == list(range(8))


def test_the_kernel_writes_what_the_loop_does_whatever_the_batch(run):
    with ops.use_backend("fused"):
        (alone,), (_, together, _) = sampled(run, ["so"], 2), sampled(run, ["a", "so", "tea nose"], 2)
    with ops.use_backend("eager"):
        (looped,) = sampled(run, ["so"], 2)
    for first, second, third in zip(alone, together, looped, strict=True):
        assert np.array_equal(first.points, second.points)
        assert first.points == pytest.approx(third.points, abs=1e-3)
        assert first[2:] == second[2:] == third[2:] == (True, True)


def test_bias_makes_samples_more_alike(run):
    def variety(bias):
        return np.std([one.points[:4, :2] for one in sampled(run, ["so"], 20, bias=bias)[0]], axis=0).mean()

    assert variety(4) < 0.3 * variety(0)


def test_a_primed_sample_has_only_the_new_text_and_follows_the_writer(run, tmp_path):
    def slant(amount):
        line = next(line for line in demo_lines() if line["text"].count("l") >= 2)
        moves = [np.reshape(stroke, (-1, 2)) @ [[1, 0], [amount, 1]] for stroke in line["strokes"]]
        (path := tmp_path / "prime.json").write_text(
            json.dumps(line | {"strokes": [one.ravel().tolist() for one in moves]})
        )
        (found,) = sampled(run, ["ll"], 10, prime=str(path), bias=3)
        assert all(one.stopped and len(one.points) < 15 for one in found)
        return np.median(
            [strokes_of(one.points)[-1][0, 0] - strokes_of(one.points)[-1][1, 0] for one in found]
        )

    assert slant(0.2) > slant(-0.2)
    (tmp_path / "bad.json").write_text("[]")
    with pytest.raises(InputError, match=r"bad\.json: its first line is not JSON"):
        sampled(run, ["ll"], prime=str(tmp_path / "bad.json"))


def test_generate_prints_a_document_a_line_and_writes_files(rnnlg, run, tmp_path):
    command = "generate", run, "--svg-folder", tmp_path / "out", "--device", "cpu"
    result = rnnlg(*command, stdin="a hat\n\nhazel\nnote\n", check=False)
    first, blank, refused, last = result.out.splitlines()
    assert blank == refused == "" and result.fails_with("line 3: the model never saw 'z'")
    assert ElementTree.fromstring(first)[0].text == "a hat"
    assert Generator.load(run).generate(["a hat", "note"]) == [first, last]
    assert Generator.load(run).generate(["note"], sample_seed=1) != [last]
    rnnlg(*command, "note")
    files = sorted((tmp_path / "out").iterdir())
    assert [file.name for file in files] == ["0001-a-hat.svg", "0002-note.svg", "0003-note.svg"]
    assert files[0].read_text() == first + "\n"


def test_it_is_evaluated_joined_and_plotted(rnnlg, run, figures, tmp_path):
    assert json.loads(rnnlg("evaluate", run, "--json", "--device", "cpu").out) == figures(run)
    assert rnnlg("evaluate", run, "--metrics", "nist", check=False).fails_with("needs reference texts")
    assert Generator.load(run, run).generate(["to"])[0].startswith("<svg")
    rnnlg("plot", run, "--out", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"samples.png", "window.png", "learning.png"}


def test_it_resumes(resumes_exactly):
    assert resumes_exactly(*SMALL, "--share", 0.1)


def test_draws_have_the_mixtures_moments():
    outputs = torch.tensor([0, np.log(3), -9, 9, 0, 1, 0, 0, 0, np.log(2), 0, -1, 9, 0]).expand(40_000, -1)
    torch.manual_seed(0)
    noise = torch.cat([torch.rand(40_000, 2), torch.randn(40_000, 2)], dim=1)
    points = draw([mixture_of(outputs)], noise).numpy()
    second = points[points[:, 0] > 0]
    found = len(second) / len(points), *second.mean(axis=0), second[:, 1].std(), np.corrcoef(second.T)[0, 1]
    assert found == pytest.approx((0.75, 9, 1, 0.5, 2.02, 0.99 * np.tanh(-1)), abs=0.03)


def test_points_do_not_depend_on_the_tablets_scale_or_rate():
    def circle(radius, count):
        angles = np.linspace(0, 2 * np.pi, count)
        places = radius * np.column_stack([np.cos(angles), np.sin(angles)])
        return line_of("o", [np.diff(places, axis=0, prepend=0).ravel().tolist()]).points

    coarse, fine = circle(3, 65), circle(4000, 1025)
    assert coarse == pytest.approx(fine, abs=0.01) and fine[:, 2].tolist() == [0] * 8 + [1]
    radius = INK / (2 * np.pi)
    assert 0 < radius - np.sqrt(radius**2 - np.hypot(*fine[1, :2]) ** 2 / 4) < TOLERANCE


@pytest.mark.parametrize(("ending", "pack"), [("", bytes), (".gz", gzip.compress), (".xz", lzma.compress)])
def test_one_file_is_split_by_writer(tmp_path, ending, pack):
    lines = [line | {"text": f"{line['writer']:02} x"} for line in demo_lines()[::5]]
    (tmp_path / f"lines.jsonl{ending}").write_bytes(data := pack("\n".join(map(json.dumps, lines)).encode()))
    writers = [{line.text for line in split} for split in load_lines(str(tmp_path), 1).splits.values()]
    assert list(map(len, writers)) == [16, 2, 2] and len(set.union(*writers)) == 20
    (tmp_path / f"lines.jsonl{ending}").write_bytes(data[:-30])
    with pytest.raises(InputError, match="truncated"):
        load_lines(str(tmp_path), 1)


@pytest.mark.parametrize(
    ("strokes", "cause"),
    [
        (None, "a list of one or more lists"),
        ([[1, 2], [1, 2, 3]], "stroke 2 is not a flat list"),
        ([[[1, 2], [3, 4]]], "stroke 1 is not a flat list"),
        ([[0, 0, 1, float("nan")]], "NaN"),
        ([[0, 10**400]], "beyond"),
    ],
)
def test_bad_strokes_are_named(rnnlg, tmp_path, strokes, cause):
    (path := tmp_path / "bad.jsonl").write_text(json.dumps({"text": "a", "strokes": strokes}))
    result = rnnlg("handwriting", "--data", path, "--out", tmp_path / "run", check=False)
    assert result.fails_with("bad.jsonl, line 1") and result.fails_with(cause)
