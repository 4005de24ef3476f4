"""`lm --cell`, with the gallery's cells and a person's own."""

import json

import pytest
from safetensors.torch import load_file

from rnnlg_cuda import Generator, InputError

SMALL = "--hidden", 24, "--epochs", 12, "--learning-rate", 0.02, "--fused"
OWN = """
import pathlib, torch
pathlib.Path(__file__).with_suffix(".ran").touch()

class Averaged(torch.nn.Module):
    def __init__(self, inputs, H):
        super().__init__()
        self.gru, self.start = torch.nn.GRUCell(inputs, H), torch.nn.Parameter(torch.zeros(H))
        self.unused = torch.nn.Parameter(torch.ones(2))

    def initial_state(self, x):
        return self.start.expand(len(x), -1), x.new_ones(len(x))

    def forward(self, x, state):
        h, weight = state  # a weight of zero would give NaN
        return self.gru(x, h) * (weight / weight)[:, None], weight
"""


@pytest.mark.parametrize("cell", ["LayerNormGRU", "projectedlstm"])
def test_a_gallery_cell_learns_the_grammar(trained, figures, rnnlg, cell):
    run = trained("lm", "--cell", cell, *SMALL)
    assert 1.5 < figures(run)["perplexity"] < 3.2
    (line,) = Generator.load(run).generate(["Now the ball"], decode="beam")
    assert line.startswith("Now the ball belongs to the ")


def test_a_run_executes_a_file_only_when_it_is_named_again(rnnlg, figures, tmp_path):
    file, run, ran = tmp_path / "mine.py", tmp_path / "run", tmp_path / "mine.ran"
    file.write_text(OWN)
    named = "--cell", f"{file}:Averaged"
    rnnlg("lm", *named, "--layers", 1, *SMALL, "--out", run)
    assert 1.5 < figures(run)["perplexity"] < 3.2
    (start,) = (t for name, t in load_file(next(run.glob("*.safetensors"))).items() if name.endswith("start"))
    assert start.abs().mean() > 0.01
    ran.unlink()
    commands = [("generate", run, "The"), ("evaluate", run), ("plot", run), ("lm", "--resume", "--out", run)]
    commands.append(("lm", "--init", run, "--epochs", 1, "--out", tmp_path / "next"))
    for command in commands:
        assert rnnlg(*command, check=False).fails_with(f"name it again: --cell {file}:Averaged")
    with pytest.raises(InputError, match="name it again"):
        Generator.load(run)
    assert not ran.exists()
    for command in commands:
        rnnlg(*command, *named)
    moved = f"{file.rename(tmp_path / 'moved.py')}:Averaged"
    again = json.loads(rnnlg("evaluate", run, "--json", "--cell", moved).out)
    assert again["perplexity"] == pytest.approx(figures(run)["perplexity"], rel=1e-5)
    assert Generator.load(run, cell=moved).generate(["The"])[0].startswith("The ")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["Mogrifier"], "or one of"),
        (["AttentionLSTM"], "must be built from"),
        (["SLSTM", "--kind", "gru"], "either --kind"),
        (["SLSTM", "--reference"], "--reference takes no --cell"),
        (["absent.py:Cell"], "cannot run absent.py"),
        (["mine.py:Other"], "defines no class 'Other'"),
        (["broken.py:Cell"], "SyntaxError"),
    ],
)
def test_a_cell_that_cannot_be_used(rnnlg, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(OWN)
    (tmp_path / "broken.py").write_text("class")
    assert rnnlg("lm", "--cell", *flags, check=False).fails_with(cause)
    assert not (tmp_path / "runs").exists()
