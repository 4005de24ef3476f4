"""The README's command, and `lm`, through all of the GPU code with no GPU: the CUDA kernels emulated, the
Triton kernels interpreted, each checked at its first use, and a strict stand-in for cuDNN."""

import json
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

from rnnlg_cuda.core.run_format import WEIGHTS
from rnnlg_cuda.kernels.cuda import launch
from rnnlg_cuda.ops import small_cases
from tests.support import card, cudnn, interpreter

pytestmark = pytest.mark.skipif(not interpreter.ACTIVE, reason="runs in the process of Triton's interpreter")

# The two back ends draw different dropout masks.
BRIEF = "--device", "cpu", "--epochs", 1, "--dropout", 0, "--min-count", 1


@pytest.fixture
def both(rnnlg, tmp_path, monkeypatch):
    """Trains and generates on the CPU's kernels and on the GPU's, and compares all that they give."""
    monkeypatch.setitem(small_cases.SMALL, "B", 4)
    # The test split would take minutes to decode here.
    monkeypatch.setattr("train.engine.fitting.close_run", lambda *_: None)

    def train_and_generate(folder, command, text):
        rnnlg(*command, *BRIEF, "--out", folder)
        written = rnnlg("generate", folder, text, "--device", "cpu", "--best-attempt").out
        return load_file(folder / WEIGHTS), written

    def compare(*command, text, kernel):
        expected = train_and_generate(tmp_path / "cpu", command, text)
        with (
            card.new_card(tmp_path / "cache", kernel),
            interpreter.bounds_checked(),
            cudnn.standing_in() as handed_over,
            mock.patch.object(launch, "submit", wraps=launch.submit) as submit,
        ):
            found = train_and_generate(tmp_path / "gpu", command, text)
        torch.testing.assert_close(found[0], expected[0], atol=2e-4, rtol=0)
        assert found[1] == expected[1] and found[1].strip()
        verdicts = [json.loads(file.read_text())["fault"] for file in (tmp_path / "cache").rglob("*.json")]
        assert set(verdicts) == {None}
        return [call.args[0].name for call in submit.call_args_list] + ["cudnn"] * len(handed_over)

    return compare


def test_the_sclstm_interpreted(both):
    command = (
        "sclstm",
        "--fused",
        "--share",
        0.01,
        "--batch-size",
        4,
        "--beam",
        3,
        "--candidates",
        3,
        "--n-best",
        1,
        "--max-length",
        34,
    )
    launched = both(*command, text="inform(name='Blue Door';food=thai)", kernel="fixed")
    assert launched.count("sclstm_backward") >= 4
    assert {"gate_cost_backward", "search"} <= set(launched)


@pytest.mark.parametrize(("kernel", "trainer"), [("cluster", "clustered_backward"), ("cudnn", "cudnn")])
def test_the_language_model_interpreted(both, kernel, trainer):
    """At its default width. cuDNN gets lengths in training, and slices of the carried state in decoding."""
    command = (
        "lm",
        "--share",
        0.01,
        "--batch-size",
        3,
        "--window",
        6,
        "--decode",
        "greedy",
        "--max-length",
        5,
    )
    launched = both(*command, text="The old", kernel=kernel)
    assert launched.count(trainer) >= 4
