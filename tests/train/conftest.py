import io
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def fails_with(self, cause):
        """One line that names the cause, after any notices."""
        errors = [line for line in self.err.splitlines() if line.startswith("error: ")]
        return self.status == 1 and errors == self.err.splitlines()[-1:] and cause in errors[0]


@pytest.fixture(scope="session")
def rnnlg():
    """Runs a command in this process. It must succeed, unless `check=False`."""
    from train.cli import main
    from train.families.acts import coverage

    coverage.MOST_WORK = 300  # most tests train on a small table, and do not read its coverage

    def run(*arguments, stdin="", check=True):
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), pytest.MonkeyPatch.context() as patch:
            patch.setattr("sys.stdin", io.StringIO(stdin))
            status = main([str(argument) for argument in arguments])
        assert status == 0 or not check, err.getvalue()
        return Result(status, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def demo_run(rnnlg, tmp_path_factory):
    """The README's run. Tests must not change it."""
    run = tmp_path_factory.mktemp("demo") / "run"
    rnnlg("sclstm", "--fused", "--device", "cpu", "--out", run)
    return run
