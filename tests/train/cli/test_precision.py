import json

import pytest
import torch
from safetensors.torch import load_file

from rnnlg_cuda import Generator, InputError
from rnnlg_cuda.core.tokens import TokenGenerator
from tests.support.searching import plainly

SMALL = "--hidden", 8, "--epochs", 1, "--share", 0.1, "--beam", 2, "--max-length", 34, "--device", "cpu"
ACT = "inform(name=Luigi;area=Soho)"


def saved(run, name):
    return json.loads((run / f"{name}.json").read_text())


@pytest.mark.parametrize(
    "command",
    [
        "sclstm --rerankers backward classifier --ensemble 2",
        "hlstm --no-fused",
        "encdec",
        "lm",
        "lm --kind feedforward --no-fused",
        "seq2seq",
        "poetry",
        "hred --mmi 0.2",
        "vhred",
        "ndm --consensus 4",
    ],
)
def test_bfloat16_learns_nearly_what_float32_does(rnnlg, tmp_path, command):
    for precision in ("float32", "bfloat16"):
        rnnlg(*command.split(), *SMALL, "--precision", precision, "--out", tmp_path / precision)
        assert saved(tmp_path / precision, "config")["precision"] == precision
    exact, rounded = (saved(tmp_path / run, "metrics")["history"][0] for run in ("float32", "bfloat16"))
    assert exact != rounded == pytest.approx(exact, rel=5e-3)
    assert {t.dtype for t in load_file(tmp_path / "bfloat16/model.safetensors").values()} == {torch.float32}


@plainly()  # a compiled search is float32, and calls no `step`
def test_a_run_resumes_and_decodes_in_its_own_precision(rnnlg, tmp_path, monkeypatch):
    run, lowered, step = tmp_path / "run", set(), TokenGenerator.step
    monkeypatch.setattr(
        TokenGenerator, "step", lambda *a: lowered.add(torch.is_autocast_enabled("cpu")) or step(*a)
    )
    rnnlg("hlstm", *SMALL, "--precision", "bfloat16", "--out", run)
    weights = (run / "model.safetensors").read_bytes()
    (run / "checkpoint.safetensors").unlink()
    resume = "hlstm", "--resume", "--device", "cpu", "--out", run
    assert rnnlg(*resume, "--precision", "float32", check=False).fails_with("--precision bfloat16")
    rnnlg(*resume)
    assert (run / "model.safetensors").read_bytes() == weights
    rnnlg("generate", run, ACT, "--device", "cpu")
    Generator.load(run).generate([ACT])
    assert lowered == {True}
    lowered.clear()
    rnnlg("generate", run, ACT, "--device", "cpu", "--precision", "float32")
    rnnlg("generate", run, ACT, "--reference")
    Generator.load(run, precision="float32").generate([ACT])
    assert lowered == {False}
    with pytest.raises(InputError, match="precision must be one of"):
        Generator.load(run, precision="float16")


def test_a_run_that_names_no_precision_is_float32(rnnlg, tmp_path):
    rnnlg("sclstm", *SMALL, "--out", tmp_path)
    config, weights = saved(tmp_path, "config"), (tmp_path / "model.safetensors").read_bytes()
    resume = "sclstm", "--resume", "--device", "cpu", "--out", tmp_path
    (tmp_path / "config.json").write_text(json.dumps(config | {"precision": 16}, indent=1))
    assert rnnlg("generate", tmp_path, ACT, check=False).fails_with("config.json: damaged (precision must")
    del config["precision"]  # as version 1 allowed
    config["format_version"] = 1
    (tmp_path / "config.json").write_text(json.dumps(config, indent=1))
    assert rnnlg(*resume, "--precision", "tf32", check=False).fails_with("--precision float32")
    rnnlg(*resume)
    assert (tmp_path / "model.safetensors").read_bytes() == weights
