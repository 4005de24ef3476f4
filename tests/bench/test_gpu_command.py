"""`python -m bench gpu`, with no card."""

import json
import math
import signal
import sys
import time
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

from bench import measure
from bench.gpu import command, headlines, kernels, main_job, processes, sanitizer, suite, timer, timings
from bench.gpu.part import Part
from bench.gpu.processes import Job, run_jobs
from bench.gpu.results import Results
from bench.gpu.timer import Step
from bench.kernels import peers, recurrence, wide_scan
from bench.measure import AUTO, OURS, Case
from bench.pages import speed_tables, summaries
from bench.pages.timings import Timings
from rnnlg_cuda import InputError

CPU = torch.device("cpu")
GATE_COST = "gate_cost D=139 float32"
SOME_TESTS = """
import pytest

pytestmark = pytest.mark.gpu

@pytest.mark.parametrize("n", range(2))
def test_many(n):
    assert n == 0, "not this one"

def test_one():
    pass
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """The command, kept from changing this process."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(command.resource, "setrlimit", lambda *_: None)
    return lambda *flags: command.main(["--out", str(tmp_path / "out"), *flags], time.monotonic())


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a shell script in the place of compute-sanitizer."""

    def install(script):
        (tmp_path / sanitizer.PROGRAM).write_text(f"#!/bin/sh\n{script}")
        (tmp_path / sanitizer.PROGRAM).chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    return install


def statuses(folder, part):
    return {one["name"]: one["status"] for one in Results(folder).latest() if one["part"] == part}


def test_a_rehearsal_survives_a_crash_and_a_hang_in_each_part(run, tmp_path, monkeypatch):
    case = next(name for name in headlines.ranked()[0] if name.startswith("wide_scan.case H=256"))
    (tmp_path / "test_some.py").write_text(SOME_TESTS)
    monkeypatch.delenv("RNNLG_DATA", raising=False)
    monkeypatch.setattr(kernels, "checks", lambda device: [GATE_COST])
    monkeypatch.setattr(
        main_job, "python", lambda *words: processes.python(*words, "--epochs", 1, "--share", 0.2)
    )
    monkeypatch.setattr(headlines, "ranked", lambda: ([case], []))
    monkeypatch.setattr(suite, "PATHS", [str(tmp_path / "test_some.py"), "--rootdir=."])
    monkeypatch.setattr(suite, "LANES", 1)
    assert run("--rehearse", "--minutes", "60") == 1  # for test_many[1]

    out = tmp_path / "out"
    assert {file.name for file in out.iterdir()} == {"summary.md", "results.jsonl", "log.txt", "cuda.json"}
    results = Results(out).latest()
    assert list(dict.fromkeys(one["part"] for one in results)) == command.USUAL
    assert statuses(out, "kernels") == {
        "planted-crash": "crashed",
        "planted-hang": "hung",
        GATE_COST: "passed",
    }
    assert statuses(out, "train") == {"python -m train sclstm --fused --data demo": "passed"}
    assert statuses(out, "timings") == {
        **dict.fromkeys([*timer.CEILINGS, case], "passed"),
        **{"planted-crash": "partial", "planted-crash: ours": "crashed"},
        **{"planted-hang": "partial", "planted-hang: ours": "hung"},
    }
    assert statuses(out, "sanitizer") == {sanitizer.PROGRAM: "skipped"}
    assert [(name.rpartition("::")[2], status) for name, status in statuses(out, "tests").items()] == [
        ("test_a_crash", "crashed"),
        ("test_a_hang", "crashed"),
        ("test_many[0]", "passed"),
        ("test_one", "passed"),
        ("test_many[1]", "failed"),
    ]
    log, summary = (out / "log.txt").read_text(), (out / "summary.md").read_text()
    assert log.count(" in crash\n") == log.count(" in hang\n") == 3  # a stack from each part
    assert "not this one" in results[-1]["output"] and "back end cpu, median epoch" in summary

    saved = json.loads((out / "cuda.json").read_text())
    assert [list(one["ms"]) for one in saved["results"]] == [
        ["peer"],
        ["peer"],
        [OURS, "loop", wide_scan.CUDNN],
    ]
    assert "| LayerNormLSTM | 4 | 2 | 256 | bfloat16 |" in speed_tables.every_work(Timings(saved))
    assert "its loop in a graph" not in summaries.on_gpu(Timings(saved))


def test_resuming_keeps_what_passed_and_a_broken_part_spares_the_next(run, tmp_path, monkeypatch):
    def toy(part):
        asked.append(part.to_do("ab"))
        for name in asked[-1]:
            part.results.add(part.name, name, "failed" if name in broken else "passed")

    asked, broken = [], "b"
    monkeypatch.setitem(command.PARTS, "kernels", command.Share(lambda part: 1 / 0, 1))
    monkeypatch.setitem(command.PARTS, "train", command.Share(toy, 1))
    assert run("--rehearse", "--only", "train", "kernels") == 1
    assert "ZeroDivisionError" in (tmp_path / "out/summary.md").read_text()
    broken = ""
    assert run("--rehearse", "--only", "train", "--resume") == run("--rehearse", "--only", "train") == 0
    assert asked == [["a", "b"], ["b"], ["a", "b"]]
    monkeypatch.setattr(command, "environment", lambda: {"gpu": "another"})
    with pytest.raises(InputError, match="another machine"):
        run("--rehearse")


def test_with_no_card_it_says_so_and_writes_nothing(run, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match="--rehearse runs without one"):
        run()
    assert not (tmp_path / "out").exists()


def test_the_deadline_stops_a_job_and_keeps_its_stack(tmp_path, monkeypatch):
    started = tmp_path / "started"
    program = f"import time\ndef stuck(): open({str(started)!r}, 'w'); time.sleep(600)\nstuck()"
    clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 600 * started.exists(), sleep=time.sleep)
    monkeypatch.setattr(processes, "time", clock)
    monkeypatch.chdir(tmp_path)
    jobs = [Job(name, [sys.executable, "-c", program]) for name in ("first", "second")]
    (outcome,) = run_jobs(jobs, time.monotonic() + 300)
    assert outcome[:2] == ("first", "out of time") and "in stuck" in outcome.output


def test_without_tyro_the_main_job_has_the_command_lines_options(monkeypatch):
    cli = pytest.importorskip("train.cli")  # a machine with a card collects this file, and may lack tyro
    monkeypatch.setattr(main_job, "make_run", make_run := mock.Mock())
    monkeypatch.setattr("train.cli.commands.make_run.make_run", make_run)
    with_tyro = main_job._job("restaurant", "cuda", "folder").command
    monkeypatch.setattr(main_job, "find_spec", lambda name: None)
    main_job.main(*main_job._job("restaurant", "cuda", "folder").command[3:])
    assert cli._dispatch(with_tyro[3:]) == 0
    direct, parsed = make_run.call_args_list
    assert direct == parsed


@pytest.mark.parametrize(
    ("faulty", "timed"),
    [
        (OURS, ["peer", "peer, graph"]),
        (AUTO, [OURS, "peer", "peer, graph"]),
        ("peer, graph", [OURS, AUTO, "peer"]),
    ],
)
@pytest.mark.parametrize("fault", [lambda: [torch.zeros(1)], lambda: 1 / 0], ids=["wrong", "raises"])
def test_a_contender_that_fails_is_not_timed_and_the_others_are(faulty, timed, fault, tmp_path, monkeypatch):
    runs = dict.fromkeys([OURS, AUTO, "peer", "peer, graph"], lambda: [torch.ones(1)])
    runs |= {faulty: fault, "torch.compile": lambda: pytest.fail("it must wait until the end")}
    cases = {"toy": partial(Case, "work", {}, runs, memory=False)}
    monkeypatch.setattr(headlines, "every_case", lambda device: cases)
    monkeypatch.setattr(measure, "ROUND_SECONDS", 1e-9)
    timer.Timer("timings", CPU, command._opened(tmp_path, "cpu"), tmp_path).run([Step("toy")])
    assert statuses(tmp_path, "timings") == {f"toy: {faulty}": "failed", "toy": "partial"}
    saved = json.loads((tmp_path / "cuda.json").read_text())
    assert list(saved["results"][0]["ms"]) == timed and saved["unfinished"] == ["toy"] * (faulty == OURS)


def test_after_a_crash_like_cases_time_their_peers_first_and_ours_last():
    later = timings._after(Step("f 1"), OURS, [Step("f 2"), Step("g 1")])
    assert [(step.case, step.without) for step in later] == [
        ("f 1", [OURS]),
        ("f 2", [OURS]),
        ("g 1", []),
        ("f 2", []),
    ]
    assert timings._after(Step("f 0"), OURS, later[1:])[1:] == later[1:]  # and only once


def test_building_a_case_runs_none_of_our_kernels(monkeypatch):
    monkeypatch.setattr("rnnlg_cuda.ops.backends.launcher", lambda *_: pytest.fail("a kernel was asked for"))
    for module in (peers, recurrence, wide_scan):
        monkeypatch.setattr(module, "uses_cudnn", lambda x: True)
    cases = headlines.every_case(CPU)
    for name in headlines.ranked()[0]:
        if name.startswith(("sclstm", "recurrence", "wide_scan.case")) and not (
            "H=512" in name or "H=1024" in name
        ):
            assert any(peer.startswith("torch.nn") for peer in cases[name]().runs)


def test_the_headlines():
    first, others = headlines.ranked()
    assert first[0].startswith("sclstm.case work=sclstm T=32 B=64 H=80 D=139") and len(first) < len(others)
    for start in (
        "sclstm.case",
        "recurrence.layer_case",
        *(f"wide_scan.case H={H}" for H in (256, 512, 1024)),
    ):
        for dtype in ("float32", "bfloat16"):
            assert any(name.startswith(start) and f"dtype=torch.{dtype}" in name for name in first)


def test_a_sanitizer_that_warns_or_sees_no_planted_fault_has_failed(stand_in, tmp_path, monkeypatch):
    stand_in(
        """case "$*" in
        *memcheck*bench.gpu.sanitizer*) echo Invalid __global__ read; exit 1;;
        *racecheck*bad) echo RACECHECK SUMMARY: 1 hazard displayed;;
        *memcheck*bad) echo ERROR SUMMARY: 3 errors; exit 1;;
        *) echo ERROR SUMMARY: 0 errors;;
        esac"""
    )
    monkeypatch.setattr(kernels, "jobs", lambda device: [Job(name, [name]) for name in ("good", "bad")])
    results = Results(tmp_path)
    results.add("kernels", "bad", "crashed")
    sanitizer.run(Part("sanitizer", "cuda", results, tmp_path, math.inf))
    found = statuses(tmp_path, "sanitizer")
    assert list(found)[2:4] == ["memcheck: bad", "memcheck: good"]
    failed = {f"racecheck: {sanitizer.CONTROL}", "memcheck: bad", "racecheck: bad"}
    assert found == {name: "failed" if name in failed else "passed" for name in found} and len(found) == 8


def test_a_sanitizer_that_refuses_the_card_is_not_tried_again(stand_in, tmp_path, monkeypatch):
    stand_in("echo Error: Device not supported; exit 1")
    monkeypatch.setattr(kernels, "jobs", lambda device: [Job("kernel", ["kernel"])])
    sanitizer.run(Part("sanitizer", "cuda", Results(tmp_path), tmp_path, math.inf))
    assert sorted(statuses(tmp_path, "sanitizer").values()) == ["not run"] * 4 + ["skipped"]
