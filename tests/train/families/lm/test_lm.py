import json
import math
import re

import pytest
import torch

from rnnlg_cuda import Generator
from rnnlg_cuda.core.tokens import Batch
from rnnlg_cuda.text import EOS
from tests.support import tiny
from train.families.lm.objective import Lanes

SMALL = "--hidden", 24, "--epochs", 12, "--learning-rate", 0.02


@pytest.fixture(scope="module")
def run(trained):
    return trained("lm", *SMALL)


@pytest.mark.parametrize("kind", ["gru", "rnn", "feedforward", "ngram"])
def test_each_kind_learns_the_grammar_and_continues_a_prompt(trained, figures, rnnlg, kind):
    run = trained("lm", "--kind", kind, "--layers", 1, *SMALL)
    assert 1.5 < figures(run)["perplexity"] < 3.2  # the grammar's own is 1.59, and a unigram model's over 20
    again = json.loads(rnnlg("evaluate", run, "--json").out)
    assert again["perplexity"] == pytest.approx(figures(run)["perplexity"], rel=1e-5)
    assert rnnlg("generate", run, "Now the ball", "--decode", "greedy").out.startswith(
        "Now the ball belongs to the "
    )
    line = "Now the ball belongs to the fox."
    for decode in ("sample", "beam", "greedy"):
        assert rnnlg("generate", run, line, "--decode", decode).out == line + "\n"


@pytest.mark.parametrize("name", ["lm", "feedforward"])
@pytest.mark.parametrize("window", [1, 4, 7])
def test_windows_carry_the_state_and_score_each_token_once(name, window):
    bundle, (train, _) = tiny.learner(name)
    network, sentences = bundle.networks[0], train.sentences[:3]
    stream = torch.tensor([EOS, *(token for ids in sentences for token in (*ids, EOS))])[:, None]
    given = {f"state{i}": tensor for i, tensor in enumerate(network.blank(1))}
    whole = network(Batch(stream[:-1], stream[1:], torch.tensor([len(stream) - 1]), given)).nll
    lanes = Lanes(network, sentences, 1)
    parts = [
        lanes.advance(network, torch.from_numpy(rows), T, window).nll for rows, (T,) in lanes.restart(window)
    ]
    torch.testing.assert_close(sum(parts), whole)


@pytest.mark.parametrize("count", [2, 5, 1000])
def test_lanes_cover_the_text_exactly(count):
    bundle, (train, _) = tiny.learner("lm")
    network, seen = bundle.networks[0], []
    lanes = Lanes(network, train.sentences[:4], count)

    def losses(batch):
        seen.extend(batch.targets[batch.targets >= 0].tolist())
        return network(batch)

    lanes.nats_a_token(losses)
    assert sorted(seen) == sorted(token for ids in train.sentences[:4] for token in (*ids, EOS))


def test_characters_give_bits_per_character(trained, figures, rnnlg):
    run = trained(
        "lm", "--tokens", "characters", "--hidden", 32, "--layers", 1, "--epochs", 8, "--learning-rate", 0.03
    )
    found = figures(run)
    assert found["bits_per_character"] == pytest.approx(math.log2(found["perplexity"]))
    assert rnnlg("generate", run, "Now the hat bel", "--decode", "greedy").out.startswith(
        "Now the hat belongs to"
    )
    indented, spaced = Generator.load(run).generate(["  Now the", "Now the "], decode="greedy")
    assert indented.startswith("  Now the ") and re.match(r"Now the \w", spaced)


def test_every_prompt_gets_one_line(run, rnnlg):
    result = rnnlg("generate", run, stdin=f"The old\n\nThe zebra\n{'the ' * 1001}\nNow\n", check=False)
    old, blank, zebra, long, now = result.out.splitlines()
    assert old.startswith("The old ") and blank and zebra.startswith("The zebra")
    assert long == "" and now.startswith("Now the ")
    assert result.fails_with("line 4: it has 1,001 tokens; the limit is 1,000")


def test_a_sample_depends_on_its_prompt_and_seed_alone(run):
    generator = Generator.load(run)
    assert generator.generate(["Now", "The"])[1:] == generator.generate(["The"])
    assert len({generator.generate(["The"], sample_seed=seed)[0] for seed in range(5)}) > 1


def test_an_output_that_is_cut_off_gets_a_notice(rnnlg, run):
    result = rnnlg(
        "generate", run, "Now the ball belongs to the fox", "Now", "--max-length", 4, "--decode", "greedy"
    )
    assert "input 1" not in result.err and "warning: input 2: cut off at the length limit" in result.err
    with pytest.warns(UserWarning, match="cut off"):
        Generator.load(run).generate(["Now"], max_length=4, decode="greedy")
