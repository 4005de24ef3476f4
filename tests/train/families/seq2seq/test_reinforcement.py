import json

import numpy as np
import pytest
import torch

from rnnlg_cuda.loading import load_bundle
from train.families.seq2seq import reinforcement
from train.families.seq2seq.simulation import lasted


@pytest.fixture(scope="module")
def start(trained):
    return trained(
        "hred",
        "--hidden",
        32,
        "--batch-size",
        32,
        "--learning-rate",
        0.02,
        "--epochs",
        4,
        "--decode",
        "greedy",
    )


def test_a_conversation_ends_at_a_dull_or_repeated_reply():
    assert lasted(("Seen any films?", "Only Jaws.", "I don't know.", "Sharks!")) == 1
    assert lasted(("Seen any films?", "Only Jaws.", "Sharks scare me.", "only JAWS")) == 2
    assert lasted(("Seen any films?", "Only Jaws.")) == 1


def test_returns_look_ahead_and_are_measured_against_the_other_rollouts():
    gained = np.array([[[1.0, 1.0, 1.0]], [[4.0, 0.0, 2.0]]])
    assert reinforcement.advantages(gained).tolist() == [[[1.5, -1.5, 0]], [[3, -3, 0]]]


def test_each_reward_prefers_what_it_is_for(start):
    bundle = load_bundle(start)

    def rewards(*turns):
        ids = tuple(map(bundle.codec.target.encode, turns))
        dull = [bundle.codec.target.encode("Goodbye!")]
        return reinforcement.rewards(bundle.networks[0], dull, [ids])[:, 0]

    before = "I like jazz.", "What should I do today?"
    fitting, closing, again = (
        rewards(*before, a) for a in ("Why not enjoy some jazz?", "Thanks, goodbye.", before[0])
    )
    assert fitting[0] > closing[0]
    asked = "Shall we talk about music?", "Yes, I love music. What kind do you like?"
    assert rewards(*asked, "Mostly jazz.")[2] > max(0, rewards(*asked, "Thanks, goodbye.")[2])
    assert again[1] == pytest.approx(0, abs=1e-5) and fitting[1] > 0.01
    assert rewards(*before, before[1])[1] == pytest.approx(0, abs=1e-5)  # an echo of the other speaker


def test_no_reward_wins_by_its_scale_and_a_reply_that_is_cut_off_gets_the_worst():
    parts = np.array([[0, 0, 900.0, 900], [0, 2, 0, 2], [0.02, 0, 0, 0.02]])
    replies = [(5,), (5,), (5,), (5,) * (reinforcement.LONGEST_REPLY - 1)]
    assert reinforcement.combined(parts, replies) == pytest.approx([1, 0.8, 0.2, 0.2], abs=1e-3)


def test_the_policy_follows_its_reward(start, rnnlg, tmp_path, monkeypatch):
    """With a reward for one word, and the last epoch kept, that word is soon said where it never was."""
    before = load_bundle(start)
    (word,) = before.codec.target.encode("jazz")
    figures = iter(range(0, -99, -1))
    monkeypatch.setattr(
        reinforcement,
        "rewards",
        lambda _, dull, said: np.array([[1.0 * (word in h[-1]) for h in said]] * 3),
    )
    monkeypatch.setattr(reinforcement.Reinforcement, "validate", lambda self: next(figures))
    flags = "--epochs", 20, "--learning-rate", 0.03, "--device", "cpu"
    rnnlg("hred", "--init", start, "--reinforce", *flags, "--out", tmp_path)
    counts = [(run / "test.outputs.jsonl").read_text() for run in (start, tmp_path)]
    old, new = (
        sum("jazz" in json.loads(line)["outputs"][0] for line in text.splitlines()) for text in counts
    )
    assert new > 2 * old + 10


def test_it_runs_with_the_real_rewards_and_never_ends_worse(start, rnnlg, tmp_path):
    rnnlg("hred", "--init", start, "--reinforce", "--epochs", 2, "--device", "cpu", "--out", tmp_path)
    old, new = (
        json.loads(rnnlg("evaluate", run, "--split", "valid", "--json").out) for run in (start, tmp_path)
    )
    assert new["simulated_turns"] >= old["simulated_turns"] > 0
    assert all(torch.isfinite(p).all() for p in load_bundle(tmp_path).weights().values())
    assert rnnlg("hred", "--reinforce", check=False).fails_with("name it with --init")
