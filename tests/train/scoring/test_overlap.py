import json
import math
import shutil
import sys

import pytest

from train.families.acts.outputs import read_outputs
from train.families.acts.records import read_examples
from train.families.acts.references import references_of
from train.scoring.overlap import overlap_figures


def test_tgen_gets_its_published_figures(data_root):
    pytest.importorskip("pycocoevalcap", reason="needs the metrics extra")
    if not shutil.which("java"):
        pytest.skip("needs Java")
    examples = read_examples(data_root / "e2e" / "testset_w_refs.csv.gz", [])
    outputs = [best for (best,) in read_outputs(data_root / "e2e-scoring" / "tgen.tsv.gz", examples)]
    references = references_of("plain", examples)
    found = overlap_figures(["meteor", "rouge-l", "cider"], outputs, references)
    assert (found["meteor"], found["rouge_l"]) == pytest.approx((0.4483, 0.6850), abs=1e-4)
    assert found["cider"] == pytest.approx(
        2.2338, abs=1e-3
    )  # the published tokens are Stanford's, not nltk's


def test_nist_weighs_words_by_their_rarity_and_takes_short_outputs():
    references = [["a b"], [], ["a c"]]
    assert overlap_figures(["nist"], ["A b", "left out", "a c"], references) == {"nist": (1 + 2) / 2 + 1}
    assert overlap_figures(["nist"], ["", "", ""], references) == {"nist": 0}


@pytest.mark.parametrize(
    "command",
    [
        ("knn",),
        ("seq2seq", "--hidden", 12, "--epochs", 1, "--share", 0.1, "--decode", "greedy"),
        ("ndm", "--hidden", 12, "--epochs", 1, "--share", 0.1, "--decode", "greedy"),
    ],
    ids=lambda command: command[0],
)
def test_evaluate_has_a_reference_for_each_output(rnnlg, tmp_path, command):
    rnnlg(*command, "--out", tmp_path)
    assert 0 <= json.loads(rnnlg("evaluate", tmp_path, "--json", "--metrics", "nist").out)["nist"] < math.inf


def test_a_missing_extra_or_java_gets_one_line_before_any_work(rnnlg, monkeypatch):
    pytest.importorskip("pycocoevalcap", reason="needs the metrics extra")
    monkeypatch.setenv("PATH", "")
    command = "score", "absent.txt", "--data", "demo", "--metrics"
    assert rnnlg(*command, "meteor", check=False).fails_with("meteor needs Java")
    monkeypatch.setitem(sys.modules, "pycocoevalcap", None)
    assert rnnlg(*command, "cider", check=False).fails_with("pip install 'rnnlg-cuda[metrics]'")
