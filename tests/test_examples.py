import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "printed"), [("drop_in", "accuracy 1.00\n"), ("own_decoder", "reversed is 9 5 1 4 1 3\n")]
)
def test_the_example_learns_its_task(capsys, name, printed):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert capsys.readouterr().out.endswith(printed)


def test_the_page_on_generating_runs(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(EXAMPLES.parent / "docs/generating.md")])
    runpy.run_path(str(EXAMPLES.parent / "tests/support/tutorial.py"))
    assert "One kernel" in capsys.readouterr().out
