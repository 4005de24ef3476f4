"""The benchmarks' machinery. Nothing here depends on how long anything takes."""

import json
import math
import re
from pathlib import Path

import pytest
import torch

from bench import attention_decoder, gpu_tests, recurrence, sclstm, speed
from bench.measure import OURS, Case, check, peak_bytes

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
        sclstm.case(CPU, "sclstm", 3, 2, 8, 9),
        recurrence.layer_case(CPU, "GRU", 3, 4, 8, ragged=True),
        recurrence.cell_case(CPU, "LSTMCell", 2, 8),
        attention_decoder.case(CPU, 3, 2, 8, 4),
    ]
    monkeypatch.setattr(sclstm, "cases", lambda device: small)
    monkeypatch.setattr(recurrence, "cases", lambda device: 1 / 0)
    assert not speed.run(["recurrence", "sclstm"], CPU, [1], tmp_path / "out.json", math.inf)
    found = json.loads((tmp_path / "out.json").read_text())
    assert (
        found["environment"]["torch"].startswith(torch.__version__[:4])
        and found["ceilings"]["1"]["float32"] > 0
    )
    assert [list(result["ms"]) for result in found["results"]] == [list(case.runs) for case in small]
    assert found["unfinished"] == ["recurrence: ZeroDivisionError: division by zero"]


def test_the_generated_pages_are_up_to_date(tmp_path):
    from bench import pages

    pages.write_all(ROOT / "bench/results", tmp_path)
    for name in ("performance.md", "results.md"):
        assert (tmp_path / name).read_text() == (ROOT / "docs" / name).read_text(), "run python -m bench docs"


def test_the_gpu_tests_are_shared_out_and_a_failure_counts(tmp_path, monkeypatch, capsys):
    (tmp_path / "tests").mkdir()
    source = (
        "import pytest\n@pytest.mark.gpu\n@pytest.mark.parametrize('n', range(5))\ndef test(n): assert n != 3"
    )
    (tmp_path / "tests/test_some.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p tests.conftest --noconftest")
    monkeypatch.setattr(gpu_tests, "MOST_PROCESSES", 2)
    assert not gpu_tests.run(tmp_path, 300)
    printed = capsys.readouterr().out
    assert sum(map(int, re.findall(r"(\d) passed", printed))) == 4 and printed.count("1 failed") == 1
