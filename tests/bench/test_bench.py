"""The benchmarks' machinery. Nothing here depends on how long anything takes."""

import json
import math
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

from bench import __main__ as command
from bench import measure, speed
from bench.kernels import attention_decoder, drop_in, no_kernels, peers, recurrence, sclstm
from bench.measure import AUTO, OURS, Case, check, peak_bytes
from bench.pages import speed_tables, summaries
from bench.pages.other_models import NOT_MEASURED, other_model_tables, other_projects
from bench.pages.timings import Timings
from rnnlg_cuda import InputError
from rnnlg_cuda.ops import backends

ROOT, CPU = Path(__file__).parents[2], torch.device("cpu")


def test_contenders_that_disagree_are_not_timed():
    runs = {OURS: lambda: [torch.ones(3)], "peer": lambda: [torch.ones(3) * 1.001]}
    with pytest.raises(AssertionError, match="peer and ours give different results"):
        check(Case("work", {}, runs))


def test_peak_memory_counts_what_is_held_at_once():
    def run():
        for _ in range(3):
            (torch.zeros(250_000) + 1).sum()

    assert peak_bytes(run, CPU) == pytest.approx(2e6, rel=0.01)


def test_a_run_writes_versions_hardware_and_each_contender(tmp_path, monkeypatch):
    small = [
        partial(sclstm.case, CPU, "sclstm", 3, 2, 8, 9),
        partial(recurrence.layer_case, CPU, "GRU", 3, 4, 8, ragged=True),
        partial(recurrence.cell_case, CPU, "LSTMCell", 2, 8),
        partial(attention_decoder.case, CPU, 3, 2, 8, 4),
    ]
    monkeypatch.setattr(sclstm, "cases", lambda device: small)
    assert speed.run(["sclstm"], CPU, [1], tmp_path / "out.json", math.inf)
    found = json.loads((tmp_path / "out.json").read_text())
    assert found["environment"]["torch"].startswith(torch.__version__[:4])
    assert found["ceilings"]["1"]["float32"] > 0
    assert [list(result["ms"]) for result in found["results"]] == [list(case().runs) for case in small]
    assert [result.get("handed_over") for result in found["results"]] == [None, False, False, None]
    assert found["unfinished"] == []


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Runs two suites of cases that are not timed. `faults` holds what building a case raises."""

    def case(n):
        run.built.append(n)
        if n in run.faults:
            raise run.faults[n]
        return Case("work", {"n": n}, {})

    def run(counts=(1, 2), deadline=math.inf, resume=False):
        run.built = []
        return speed.run(["sclstm", "recurrence"], CPU, counts, tmp_path / "out.json", deadline, resume)

    def timed(case, device):
        return {"work": case.work, "shape": case.shape, "threads": 1, "ms": {OURS: [1, 1, 1]}}

    case.__module__, run.faults = "bench.toy", {}
    run.saved = lambda: json.loads((tmp_path / "out.json").read_text())
    run.kept = lambda: [result["shape"]["n"] for result in run.saved()["results"]]
    monkeypatch.setattr(sclstm, "cases", lambda device: [partial(case, 0), partial(case, 1)])
    monkeypatch.setattr(recurrence, "cases", lambda device: [partial(case, 2), partial(case, 3)])
    monkeypatch.setattr(speed, "ceilings", lambda device: {})
    monkeypatch.setattr(speed, "measure", timed)
    return run


def test_an_interrupted_run_keeps_its_cases_and_is_continued(toy):
    toy.faults = {1: KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        toy()
    assert toy.built == [0, 1] and toy.kept() == [0, 0]
    assert toy.saved()["unfinished"] == ["toy.case n=1", "toy.case n=2", "toy.case n=3"]
    toy.faults = {}
    assert not toy(deadline=0, resume=True) and toy.built == [] and toy.kept() == [0, 0]
    with pytest.raises(InputError, match=r"cannot be continued: it has the threads \[1, 2\], not \[1\]"):
        toy(counts=[1], resume=True)
    assert toy(resume=True) and toy.built == [1, 2, 3] and toy.kept() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert toy() and toy.built == [0, 1, 2, 3]


def test_a_broken_case_spares_the_others_and_is_tried_again_last(toy):
    toy.faults = {0: ValueError("broken"), 2: KeyboardInterrupt()}
    with pytest.raises(KeyboardInterrupt):
        toy()
    assert toy.kept() == [1, 1] and toy.saved()["failed"] == {"toy.case n=0": "ValueError: broken"}
    del toy.faults[2]
    assert not toy(resume=True) and toy.built == [2, 3, 0]
    toy.faults = {}
    assert toy(resume=True) and toy.saved()["failed"] == {}


def test_cudnn_runs_with_and_without_tf32_in_both_passes(monkeypatch):
    def note(*_):
        seen.append(torch.backends.cudnn.allow_tf32)

    def noting(layer, *arguments):
        note()
        output, state = forward(layer, *arguments)
        (output if isinstance(output, torch.Tensor) else output.data).register_hook(note)
        return output, state

    forward, seen = torch.nn.GRU.forward, []
    monkeypatch.setattr(torch.nn.GRU, "forward", noting)
    for module in (peers, recurrence):
        monkeypatch.setattr(module, "uses_cudnn", lambda x: True)
    case = recurrence.layer_case(CPU, "GRU", 3, 4, 8, ragged=True)
    theirs = ["torch.nn", "torch.nn, tf32", "torch.nn, packed", "torch.nn, packed, tf32"]
    assert list(case.runs) == [OURS, AUTO, *theirs]
    with measure.cudnn_tf32(False):
        check(case)
    assert seen == [False, False, True, True] * 2
    assert sclstm.case(CPU, "sclstm", 3, 2, 8, 9).unlike == ("torch.nn.LSTM", "torch.nn.LSTM, tf32")


def test_a_tf32_peer_may_round_its_operands_but_not_be_wrong():
    def lstm(change):
        torch.manual_seed(0)
        layer, x = torch.nn.LSTM(64, 64), torch.randn(20, 4, 64, requires_grad=True)
        inputs = [x, *layer.parameters()]
        for tensor in inputs:
            change(tensor.data)
        return measure.with_gradients(lambda: layer(x)[0], inputs)

    exact = lstm(lambda tensor: tensor)
    rounded = lstm(lambda tensor: tensor.view(torch.int32).bitwise_and_(-(1 << 13)))
    check(Case("work", {}, {OURS: exact, "peer, tf32": rounded}))
    for name, run in [("peer", rounded), ("peer, tf32", lstm(lambda tensor: tensor.mul_(1.005)))]:
        with pytest.raises(AssertionError, match="different results"):
            check(Case("work", {}, {OURS: exact, name: run}))


def test_the_gpu_figures_are_against_the_fastest_cudnn_and_credit_only_our_kernels():
    def result(dtype, H, ms):
        shape = {"T": 20, "B": 64, "H": H, "rows": "padded", "dtype": dtype}
        times = {name: [value] * 3 for name, value in ms.items()}
        return {"work": "LSTM", "shape": shape, "threads": 1, "ms": times, "unlike": [], "bytes": 0}

    ours = {OURS: 9, "ours, graph": 5, AUTO: 10, f"{AUTO}, graph": 4}
    theirs = {"torch.nn": 12, "torch.nn, tf32": 9, "torch.nn, graph": 10, "torch.nn, tf32, graph": 6}
    results = [
        result("float32", 256, ours | theirs),
        result("float16", 512, {OURS: 1, AUTO: 1, "torch.nn": 1}),
    ]
    timings = Timings({"environment": {}, "ceilings": {"1": {}}, "results": results, "unfinished": []})
    table = summaries.on_gpu(timings)
    assert "LSTM, H = 200 and 256, against cuDNN | 1.20× |" in table
    assert "LSTM, H = 200 and 256, against cuDNN without tf32 | 2.00× |" in table
    assert "GRU" not in table.replace("LSTM, GRU and RNN", "")
    assert "at every shape, against cuDNN | 0.90× to 1.50× |" in table
    assert "torch.nn, tf32, graph | 1.20× | 2.00× | 0.90× |" in speed_tables.every_work(timings)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind, packed", [("LSTM", False), ("GRU", True)])
def test_the_case_with_no_kernels_launches_none(kind, packed, monkeypatch):
    monkeypatch.setattr(backends, "launcher", lambda *_: pytest.fail("a kernel was asked for"))
    check(no_kernels.case(kind, 3, 4, 8, packed))
    assert backends.problem("cpu") is None


@pytest.mark.filterwarnings("ignore")
def test_the_layers_grid_is_summarised_only_once_it_is_whole(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime", reason="needs the test extra")
    builders = drop_in.inference, drop_in.training, drop_in.float32, drop_in.int8, drop_in.autocast
    monkeypatch.setattr(
        drop_in, "cases", lambda device: [partial(build, "GRU", 2, 3, 16) for build in builders]
    )
    monkeypatch.setattr(measure, "ROUND_SECONDS", 1e-9)
    shutil.copy(ROOT / "bench/results/weights.json", tmp_path)
    assert not speed.run(["drop_in"], CPU, [1], tmp_path / "cpu-drop-in.json", 0)
    assert other_model_tables(tmp_path)["layer_grid"] == NOT_MEASURED
    assert speed.run(["drop_in"], CPU, [1], tmp_path / "cpu-drop-in.json", math.inf, resume=True)
    assert "against ONNX Runtime | 1 |" in other_model_tables(tmp_path)["layer_grid"]


def test_other_projects_are_compared_with_their_own_unfused_models():
    ms = {"ours": 4, "ours, frozen": 2, "ours, int8": 1, "torch.nn": 3}
    times = {name: [value] * 3 for name, value in ms.items()}
    results = [{"work": "their generation", "shape": {"model": "Tacotron 2"}, "threads": 1, "ms": times}]
    timings = Timings({"environment": {}, "ceilings": {"1": {}}, "results": results, "unfinished": []})
    assert "| Tacotron 2 |  | **0.75×** | 1.50× | 3.00× |" in other_projects(timings)


def test_cuda_is_the_current_device(monkeypatch):
    waited = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="needs a GPU"):
        command._device("cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)
    monkeypatch.setattr(torch.cuda, "synchronize", waited.append)
    measure.seconds(lambda: None, command._device("cuda"))
    assert waited == [torch.device("cuda:3")] * 2


def test_the_generated_pages_are_up_to_date(tmp_path):
    from bench.pages import write

    write.write_all(ROOT / "bench/results", tmp_path)
    for name in (template.name for template in write.TEMPLATES.iterdir()):
        assert (tmp_path / name).read_text() == (ROOT / "docs" / name).read_text(), "run python -m bench docs"
