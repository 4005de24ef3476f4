import json

import pytest


@pytest.fixture(scope="module")
def trained(rnnlg, tmp_path_factory):
    """Trains a small model on the CPU, and gives its folder."""

    def train(*command):
        run = tmp_path_factory.mktemp(command[0]) / "run"
        rnnlg(*command, "--device", "cpu", "--out", run)
        return run

    return train


@pytest.fixture(scope="session")
def figures():
    return lambda run: json.loads((run / "metrics.json").read_text())["test"]
