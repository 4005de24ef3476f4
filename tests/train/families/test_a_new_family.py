"""The family in `tests/toy` has no words and writes real numbers. Only its registration is added."""

import ast
import json
from pathlib import Path

import numpy as np
import pytest

import rnnlg_cuda.families
import train.families
from rnnlg_cuda import Generator, InputError
from train.engine import training

TOY = Path(__file__).parents[2] / "toy"


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        for package, half in ((rnnlg_cuda.families, "library"), (train.families, "train")):
            patch.setattr(package, "__path__", [*package.__path__, str(TOY / half)])
        patch.setitem(rnnlg_cuda.families.FAMILIES, "curves", ("line",))
        yield


@pytest.fixture(scope="module")
def run(trained):
    return trained("line")


def points(line):
    return np.array(line.split(), float)


def test_it_learns_and_is_evaluated(rnnlg, run, figures):
    assert figures(run)["miss"] < 0.3  # an untrained network misses by about 7
    assert json.loads(rnnlg("evaluate", run, "--json", "--device", "cpu").out) == figures(run)
    assert "mean miss" in rnnlg("evaluate", run, "--device", "cpu").out
    assert "vocabulary" not in json.loads((run / "config.json").read_text())


def test_generate_and_generator_take_its_inputs_and_options(rnnlg, run):
    result = rnnlg("generate", run, "--points", 4, "--device", "cpu", stdin="2\n\nsteep\n", check=False)
    line, *others = result.out.splitlines()
    assert points(line) == pytest.approx([2, 4, 6, 8], abs=0.5) and others == ["", ""]
    assert result.fails_with("line 3: 'steep' is not a slope")
    assert Generator.load(run).generate(["2", " "], points=4) == [line, ""]
    with pytest.raises(InputError, match="not a slope"):
        Generator.load(run).generate(["steep"])
    larger = rnnlg("generate", run, 2, "--points", 4, "--magnify", 10, "--device", "cpu").out
    assert points(larger) == pytest.approx(10 * points(line), abs=0.01)


def test_each_family_keeps_to_its_own_flags(rnnlg, run, trained):
    assert rnnlg("generate", run, 1, "--beam", 3, check=False).fails_with("line takes no --beam")
    assert rnnlg("generate", run, 1, "--points", 0, check=False).fails_with("points must be a whole number")
    assert rnnlg("line", "--min-count", 1, check=False).fails_with("--min-count")
    assert rnnlg("chat", run, check=False).fails_with("not trained on dialogues")
    other = trained("lm", "--kind", "ngram", "--share", 0.1)
    for flag in ("--points", "--magnify"):
        assert rnnlg("generate", other, "The", flag, 3, check=False).fails_with(f"lm takes no {flag}")
    assert "Train a drawer of straight lines." in rnnlg("--help").out


def test_it_resumes_to_the_same_weights(rnnlg, run, tmp_path, monkeypatch):
    epoch, seen = training.Trainer.epoch, []

    def interrupted_once(trainer, number, seed):
        seen.append(number)
        if seen == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return epoch(trainer, number, seed)

    monkeypatch.setattr(training.Trainer, "epoch", interrupted_once)
    assert rnnlg("line", "--out", tmp_path, "--device", "cpu", check=False).status == 130
    rnnlg("line", "--out", tmp_path, "--resume", "--device", "cpu")
    assert seen == [0, 1, 2, 3, *range(3, 12)]
    assert (tmp_path / "model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()


def test_it_is_continued_joined_plotted_and_overwritten(rnnlg, run, trained):
    second = trained("line", "--init", run, "--epochs", 1, "--learning-rate", 1e-3)
    one, other, both = (
        points(Generator.load(*runs).generate(["1"])[0]) for runs in ([run], [second], [run, second])
    )
    assert other == pytest.approx(one, abs=0.5) and both == pytest.approx((one + other) / 2, abs=2e-3)
    assert rnnlg("plot", second).out.split() == [str(second / "line.png"), str(second / "learning.png")]
    rnnlg("line", "--out", second, "--overwrite", "--epochs", 1, "--device", "cpu")
    assert not list(second.glob("*.png"))


def test_the_two_halves_of_every_family_agree():
    for name, models in rnnlg_cuda.families.FAMILIES.items():
        interface = train.families.interfaces()[name]
        for model in models:
            family, options = rnnlg_cuda.families.family_of(model), interface.commands[model].options()
            assert train.families.task_of(model).family is family
            assert type(options.decoding) is interface.decoding is family.decoding
            assert type(options.architecture) is family.networks[model].ARCHITECTURE


def test_shared_code_holds_no_name_of_a_family_a_model_or_a_network():
    """The import contracts keep their classes out. `doctor` names the kernel that it checks, and one
    corpus shares its name with a model. Migrations name the models that earlier formats had."""
    names = set(rnnlg_cuda.families.FAMILIES)
    for name, models in rnnlg_cuda.families.FAMILIES.items():
        names |= {
            *train.families.interfaces()[name].commands,
            *rnnlg_cuda.families.family_of(models[0]).networks,
        }
    names -= {"line", "report", "counterfeit"}  # an ordinary word, and two public functions
    root = TOY.parents[1]
    shared = ["rnnlg_cuda/*.py", "rnnlg_cuda/core/*.py", "rnnlg_cuda/decoding/*.py", "rnnlg_cuda/text/*.py"]
    paths = [path for pattern in (*shared, "train/**/*.py") for path in root.glob(pattern)]
    found = {
        (path.name, node.value)
        for path in paths
        if "families" not in path.relative_to(root).parts and path.name != "migrations.py"
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in names
    }
    assert found == {("self_check.py", "sclstm"), ("self_check.py", "acts"), ("manifest.py", "bagel")}
