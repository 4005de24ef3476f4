import json

import pytest

from rnnlg_cuda import Generator
from rnnlg_cuda.loading import load_bundle
from train.families.seq2seq.demo import translations

sacrebleu = pytest.importorskip("sacrebleu")
plots = pytest.importorskip("train.families.seq2seq.plots")  # it needs matplotlib

SMALL = "--hidden", 32, "--epochs", 15, "--batch-size", 32, "--learning-rate", 0.02, "--dropout", 0.1
GERMAN, ENGLISH = "Heute hat der alte Fuchs den Hut gefunden.", "The old fox found the hat today."


@pytest.fixture(scope="module")
def run(trained):
    return trained("seq2seq", *SMALL)


@pytest.mark.parametrize("decode", ["beam", "greedy"])
def test_it_translates(run, figures, decode):
    assert figures(run)["bleu"] > 0.95
    assert Generator.load(run).generate([GERMAN], decode=decode) == [ENGLISH]


def test_every_input_line_gets_one_line(run, rnnlg):
    lines = [GERMAN, "", "  ", GERMAN.replace("Fuchs", "Zebra"), "der " * 1001, GERMAN.upper(), "der " * 1000]
    result = rnnlg("generate", run, stdin="\n".join(lines), check=False)
    first, empty, blank, unknown, long, upper, longest = result.out.splitlines()
    assert first == upper == ENGLISH and empty == blank == long == ""
    assert unknown.startswith("The ") and "<unk>" not in unknown and longest
    assert result.fails_with("line 5: it has 1,001 tokens")
    assert "unknown to the model (1): Zebra" in rnnlg("generate", run, lines[3]).err


def test_n_best_and_ensembles(run, rnnlg):
    best = rnnlg("generate", run, GERMAN, "--n-best", 7).out.rstrip("\n").split("\t")
    assert best[0] == ENGLISH and len(set(best)) == 7
    assert rnnlg("generate", run, GERMAN, "--together-with", run).out == ENGLISH + "\n"


def test_score_gives_sacrebleus_figures(rnnlg, tmp_path):
    pairs = translations()[:20]
    outputs = [target.replace("the", "a") if i % 2 else target for i, (_, target) in enumerate(pairs)]
    for split in ("train", "valid", "test"):
        for end, texts in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
            (tmp_path / f"{split}.{end}").write_text("\n".join(texts))
    (tmp_path / "mine.txt").write_text("\n".join(outputs))
    flags = "--data", tmp_path, "--task", "seq2seq", "--languages", "de", "en", "--json"
    found, references = json.loads(rnnlg("score", tmp_path / "mine.txt", *flags).out), [[t for _, t in pairs]]
    assert found["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, references).score / 100)
    assert found["chrf"] == pytest.approx(sacrebleu.corpus_chrf(outputs, references).score / 100)
    assert sum(band["sentences"] for band in found["bleu_by_length"]) == 20


def test_the_plots(run, rnnlg, tmp_path):
    said, read, weights = plots.alignment(load_bundle(run), (GERMAN,))
    assert weights.shape == (len(said), len(read)) == (9, 10) and weights.sum(axis=1) == pytest.approx(1)
    rnnlg("plot", run, "--input", GERMAN, "--out", tmp_path)
    assert {"attention.png", "encodings.png"} < {path.name for path in tmp_path.iterdir()}


def test_long_pairs_are_passed_over_in_training(rnnlg, tmp_path):
    pairs = [*translations()[:30], *[("der " * 300, "the")] * 30]
    (tmp_path / "pairs.tsv").write_text("\n".join(map("\t".join, [("source", "target"), *pairs])))
    command = (
        "seq2seq",
        "--data",
        tmp_path / "pairs.tsv",
        "--hidden",
        8,
        "--epochs",
        1,
        "--overwrite",
        "--out",
        tmp_path / "run",
    )
    assert "training pairs with more than 200 tokens" in rnnlg(*command).err
    assert rnnlg(*command, "--longest", 2, check=False).fails_with("raise --longest")


def test_what_is_only_for_dialogue_is_refused(run, rnnlg):
    assert rnnlg("chat", run, check=False).fails_with("not trained on dialogues")
    assert rnnlg("generate", run, GERMAN, "--mmi", 0.5, check=False).fails_with(
        "--mmi is for models of dialogue"
    )
    assert rnnlg("generate", run, GERMAN, "--line-length", 5, check=False).fails_with(
        "takes no --line-length"
    )


def test_a_translation_that_is_cut_off_has_that_problem(run):
    whole, cut = (Generator.load(run).candidates([GERMAN], max_length=n)[0][0] for n in (100, 4))
    assert (whole.problems, cut.problems) == ([], ["cut off at the length limit"])
