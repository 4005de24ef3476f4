import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from rnnlg_cuda import Generator, InputError
from rnnlg_cuda.ops import frozen

ACT = "inform(name='Seven Days';food=Chinese)"


def test_generate_writes_one_line_for_each_act(rnnlg, demo_run):
    lines = rnnlg("generate", demo_run, stdin=f"{ACT}\r\n\n?request(food)\n{ACT}").out.splitlines()
    assert lines[0] == lines[3] == Generator.load(demo_run).generate([ACT])[0]
    assert (
        lines[0].startswith("Seven Days ")
        and "Chinese" in lines[0]
        and lines[1] == ""
        and lines[2].endswith("?")
    )
    several = rnnlg("generate", demo_run, ACT, "--n-best", 4).out.removesuffix("\n").split("\t")
    assert len(set(several)) == 4 and several[0] == lines[0]


def test_narrower_weights_are_a_choice_where_the_cpu_kernels_run(rnnlg, demo_run):
    def scores(weights):
        network = Generator.load(demo_run, weights=weights)._bundle.networks[0]
        with pytest.raises(RuntimeError, match="frozen"):
            network.train().layer(torch.zeros(1, 1, network.hidden), torch.zeros(1, network.sizes.features))
        with torch.no_grad():
            return network.logits(network.words)

    assert 1e-4 < (scores("int8") - scores("float32")).norm() / scores("float32").norm() < 0.03
    with mock.patch.object(frozen, "pack", wraps=frozen.pack) as pack:
        line = rnnlg("generate", demo_run, ACT, "--weights", "int8", "--device", "cpu").out
    assert {call.args[2] for call in pack.call_args_list} == {frozen.FORMATS["int8"]}
    assert line == Generator.load(demo_run, weights="int8").generate([ACT])[0] + "\n" and "Chinese" in line
    assert rnnlg("generate", demo_run, ACT, "--weights", "int8", "--no-fused", check=False).fails_with(
        "fused kernels"
    )
    with pytest.raises(InputError, match="float32, bfloat16, int8"):
        Generator.load(demo_run, weights="int4")


@pytest.mark.parametrize(
    "value", ["café Lumière", "A&W", "x=y", "Joe (the elder) [2]", "SLOT_FOOD", "[bold]B[/bold]"]
)
def test_values_come_back_exactly(rnnlg, demo_run, value):
    line = rnnlg("generate", demo_run, f"inform(name='{value}';food=tHai)").out
    assert line.count(value) == 1 and line.count("tHai") == 1


def test_each_compared_item_keeps_its_own_attributes(demo_run):
    act = "?compare(name=Alpha;pricerange=cheap;name=Beta;pricerange=dear)"
    for sentence in Generator.load(demo_run).generate_n_best([act], 3)[0]:
        order = sorted(["Alpha", "cheap", "Beta", "dear"], key=sentence.index)
        assert {frozenset(order[:2]), frozenset(order[2:])} == {
            frozenset(["Alpha", "cheap"]),
            frozenset(["Beta", "dear"]),
        }


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        ("inform(name=x;wifi=yes)", "the slot 'wifi'"),
        ("inform(name=", "inform(name="),
        ("shout()", "act type"),
    ],
)
def test_a_bad_act_is_named_and_earlier_ones_are_kept(rnnlg, demo_run, act, cause):
    result = rnnlg("generate", demo_run, stdin=f"{ACT}\n{act}\n", check=False)
    assert result.fails_with(cause) and "line 2" in result.err and result.out.endswith(".\n\n")
    with pytest.raises(InputError):
        Generator.load(demo_run).generate([act])


def test_decoding_options_and_ensembles(rnnlg, demo_run):
    generator = Generator.load(demo_run)
    drawn = [
        generator.generate_n_best([ACT], 5, decode="sample", candidates=3, sample_seed=seed)
        for seed in (1, 1, 2)
    ]
    assert drawn[0] == drawn[1] != drawn[2]
    assert len(generator.generate_n_best([ACT], 5, decode="greedy")[0]) == 1 and generator.generate([]) == []
    assert (
        rnnlg("generate", demo_run, ACT, "--together-with", demo_run).out
        == generator.generate([ACT])[0] + "\n"
    )
    with pytest.raises(TypeError, match="a list"):
        generator.generate(ACT)


def test_loading_leaves_the_callers_random_numbers_alone(demo_run):
    before = torch.get_rng_state()
    Generator.load(demo_run).generate([ACT])
    assert torch.equal(torch.get_rng_state(), before)


def test_evaluate_and_score_repeat_the_runs_figures(rnnlg, demo_run, tmp_path):
    saved = json.loads((demo_run / "metrics.json").read_text())["test"]
    again = rnnlg("evaluate", demo_run, "--json", "--device", "cpu", "--save", tmp_path / "outputs.jsonl")
    assert json.loads(again.out) == pytest.approx(saved)
    scored = json.loads(rnnlg("score", tmp_path / "outputs.jsonl", "--data", "demo", "--json").out)
    shared = scored.keys() & saved.keys()
    assert {"bleu", "slot_error_percent"} < shared and all(scored[key] == saved[key] for key in shared)


def test_a_split_with_unseen_parts_evaluates_with_a_notice(rnnlg, demo_run, tmp_path):
    for split in ("train", "valid", "test"):
        (tmp_path / f"{split}.tsv").write_text("boast(name=Aroma;stars=5)\tAroma is the best.\n")
    result = rnnlg("evaluate", demo_run, "--data", tmp_path, "--save", tmp_path / "out/outputs.jsonl")
    assert "'boast'" in result.err and "'stars'" in result.err
    assert "Aroma" in json.loads((tmp_path / "out/outputs.jsonl").read_text())["outputs"][0]


def edited(**changes):
    return lambda data: json.dumps(json.loads(data) | changes).encode()


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("model.safetensors", lambda data: data[: len(data) // 2], "model.safetensors: truncated"),
        ("model.safetensors", lambda data: b"", "model.safetensors: truncated"),
        ("model.safetensors", lambda data: data[:-4] + b"\xff" * 4, "not finite"),
        ("model.safetensors", None, "--resume"),
        ("config.json", lambda data: data[:500], "config.json: truncated"),
        ("config.json", None, "not a run folder"),
        ("config.json", edited(format_version=3), "format version is 3"),
        ("config.json", edited(architecture={"hidden": 7}), "does not match"),
        ("config.json", edited(networks=["sclstm", "gpt"]), "damaged"),
        ("config.json", edited(vocabulary=None), "damaged"),
        ("config.json", edited(decoding={"beam": "wide"}), "beam must be"),
    ],
)
def test_a_damaged_run_gets_one_line(rnnlg, demo_run, tmp_path, file, damage, cause):
    path = shutil.copytree(demo_run, tmp_path / "run") / file
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    assert rnnlg("generate", tmp_path / "run", ACT, check=False).fails_with(cause)


def test_a_truncated_corpus_gets_one_line(rnnlg, tmp_path):
    (tmp_path / "cut.json").write_text('[["goodbye()", "Bye."],\n["goodbye()", "By')
    assert rnnlg("sclstm", "--data", tmp_path / "cut.json", check=False).fails_with("cut.json")


@pytest.mark.parametrize("name", ["knn", "ngram", "template"])
def test_a_baseline_writes_a_run_that_generates(rnnlg, tmp_path, name):
    (tmp_path / "rules.txt").write_text("inform(name=$N;food=$F) -> $N serves $F food.\n")
    rnnlg(
        name, "--out", tmp_path / "run", *(["--rules", tmp_path / "rules.txt"] if name == "template" else [])
    )
    (tmp_path / "rules.txt").unlink()
    assert "Seven Days" in rnnlg("generate", tmp_path / "run", ACT).out
    saved = json.loads((tmp_path / "run/metrics.json").read_text())["test"]
    assert json.loads(rnnlg("evaluate", tmp_path / "run", "--json").out) == saved


def test_plot_draws_gates_or_attention_and_learning_curves(rnnlg, demo_run, tmp_path):
    from matplotlib.image import imread

    rnnlg(
        "encdec", "--hidden", 8, "--epochs", 1, "--beam", 2, "--max-length", 34, "--out", tmp_path / "encdec"
    )
    gates = rnnlg(
        "plot", demo_run, "--out", tmp_path, "--input", r"inform(name=$\frac$;food=Thai)"
    ).out.split()
    attention = rnnlg("plot", tmp_path / "encdec").out.split()
    assert [Path(path).stem for path in gates + attention] == ["gates", "learning", "attention", "learning"]
    assert all(imread(path).std() > 0.02 for path in gates + attention)


def test_doctor_checks_each_kernel_and_notices_a_wrong_one(rnnlg, monkeypatch):
    from rnnlg_cuda.kernels.cpu.launcher import Launcher

    def spoilt(launcher, *arguments):
        outputs = forward(launcher, *arguments)
        return [outputs[0] * 1.01] if launcher.name == "gate_cost" else outputs

    found = rnnlg("doctor").out
    assert "sclstm, H = 80" in found and "the CPU kernel of sclstm" in found
    forward = Launcher.forward
    monkeypatch.setattr(Launcher, "forward", spoilt)
    result = rnnlg("doctor", check=False)
    assert result.status == 1 and result.out.count("WRONG") == 1


@pytest.mark.parametrize("arguments", [["--help"], ["sclstm", "--help"], ["generate", "--help"], ["report"]])
def test_help_and_reports_need_no_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "train", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[3])
    assert done.stdout and "torch" not in {
        line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
    }


@pytest.mark.parametrize(("space", "end"), [(" ", "\r"), ("\r", "\r\n")])
def test_acts_on_a_real_stdin_may_have_a_byte_order_mark_and_any_line_ends(demo_run, space, end):
    command = [sys.executable, "-m", "train", "generate", demo_run]
    typed = f"\ufeffinform(name=Café;{space}food=Thai){end}goodbye(){end}goodbye()".encode()
    done = subprocess.run(
        command, input=typed, capture_output=True, check=True, cwd=Path(__file__).parents[3]
    )
    first, second, third = done.stdout.decode().splitlines()
    assert first.startswith("Café ") and second == third
