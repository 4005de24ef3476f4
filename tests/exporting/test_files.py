"""What `export` refuses, and what it leaves on disk."""

import re
from pathlib import Path

import pytest
import torch

from rnnlg_cuda import ExportError, export, nn
from rnnlg_cuda.scan.emitters import c

X, H = torch.zeros(1, 2), torch.zeros(1, 2)


def leaky(x, h):
    return (h + x).tanh()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    "name",
    ["", "2fast", "my-cell", "cell.c", "naïve", "_cell", "a\n", "a */ b", "int", "class", "Math", "a" * 300],
)
def test_a_bad_name(tmp_path, name):
    with pytest.raises(ExportError, match=r"identifier|keyword|header"):
        export(leaky, (X, H), f"{tmp_path}/{name}")
    assert not contents(tmp_path)


def by_item(x, h):
    return h + x.sum().item()


def on_the_context(x, h, sources):
    return h + torch.fft.rfft(sources).abs().sum(1)


@pytest.mark.parametrize(
    ("cell", "example", "message"),
    [
        (by_item, (X, H), r"by_item cannot be exported.*test_files.py:\d+, `return h \+ x.sum\(\).item"),
        (on_the_context, (X, H, torch.ones(1, 4, 2)), r"test_files.py:\d+, `return h \+ torch.fft"),
        (lambda x, s: (s[0] + x if s[1] < 5 else s[0], s[1] + 1), (X, (H, 0)), "branches on a number"),
        (lambda x, h: h[:, x[0]], (torch.tensor([[0, 2]]), H), "fails on its example, with IndexError"),
        (torch.nn.GRUCell(3, 2), (X, H), "inconsistent input_size: got 2 expected 3"),
        (nn.Scan(leaky, reverse=True), (X, H), "no direction"),
        (leaky, (torch.zeros(5, 1, 2), H), "one step of one row"),
        (leaky, (X, torch.zeros(3, 2)), "with one row"),
        (leaky, (X.double(), H.double()), "use float32"),
        (torch.nn.GRU(2, 2, bidirectional=True), (X, None), "bidirectional"),
    ],
)
def test_what_cannot_be_exported(tmp_path, cell, example, message):
    with pytest.raises(ExportError, match=message):
        export(cell, example, tmp_path / "cell")
    assert not contents(tmp_path)


def test_only_an_earlier_export_is_replaced_and_only_by_a_right_one(tmp_path, monkeypatch):
    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    with pytest.raises(ExportError, match=r"main\.c exists"):
        export(leaky, (X, H), tmp_path / "main")
    assert export(nn.Scan(leaky), (X, H), tmp_path / "cell").difference < 1e-6
    before, wider, replace = contents(tmp_path), (torch.zeros(1, 3), torch.zeros(1, 3)), Path.replace
    assert sorted(before) == ["cell.c", "cell.h", "main.c"]

    with monkeypatch.context() as patch, pytest.raises(ExportError, match="differs from the cell"):
        patch.setitem(c.OF_THE_LIBRARY, "tanh", "atanf")
        export(leaky, wider, tmp_path / "cell")
    assert contents(tmp_path) == before

    def failing(old, new):
        if new.suffix == ".c":
            raise OSError(28, "No space left on device")
        return replace(old, new)

    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.warns(UserWarning, match="not built and compared"):
        with monkeypatch.context() as patch, pytest.raises(ExportError, match="No space"):
            patch.setattr(Path, "replace", failing)
            export(leaky, wider, tmp_path / "cell")
        assert contents(tmp_path) == before
        assert export(leaky, wider, tmp_path / "cell").difference is None
    assert re.search(r"float s0\[3\]", (tmp_path / "cell.h").read_text())


def test_a_length_that_cannot_vary_is_reported(tmp_path):
    with pytest.warns(UserWarning, match=r"length is fixed.*test_files.py:\d+"):
        made = export(
            lambda x, h, sources: h + sources[:, -1], (X, H, torch.ones(1, 4, 2)), tmp_path / "cell"
        )
    assert "cell_context(cell_state *state, const float *c);" in made.header.read_text()
