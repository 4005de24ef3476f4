"""A team's own small table, through the real commands: what is printed, what is refused, and corrections."""

import csv
import json
import pickle
import re
import shutil
from pathlib import Path

import pytest

from rnnlg_cuda import BatchError, Generator, InputError
from rnnlg_cuda.families.acts.text.notation import format_act
from train.corpora import load_corpus
from train.families.acts.records import read_examples

DATA = Path(__file__).parent / "data"
# What such a table supports does not depend on how well its network is trained.
QUICK = "--hidden", 8, "--epochs", 1, "--beam", 2, "--candidates", 2, "--max-length", 40
ROWS = read_examples(DATA / "parcels.csv", [])
WORDED = {"status", "signature", "insured", "free", "safeplace", "count", "days"}


def saved(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("act", "text"), *((row.act.source, row.text) for row in rows)])
    return path


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("parcels") / "first.csv", ROWS[:231])


@pytest.fixture(scope="module")
def training(rnnlg, table):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("train.families.acts.coverage.MOST_WORK", 8000)
        return rnnlg("sclstm", "--data", table, *QUICK, "--out", table.parent / "run")


@pytest.fixture(scope="module")
def run(training, table):
    return table.parent / "run"


def assert_says_with_new_values(run, rows):
    """Each row's act, with other values, gets the sentence of some row of its shape, with those."""
    acts, shapes, sentences = [], [], {}
    for row in rows:
        items, text = list(row.act.items), row.text
        for place, item in enumerate(items):
            if item.slot not in WORDED and item.value != "?":
                number = sum(other.slot == item.slot for other in items[:place])
                items[place] = item._replace(value=f"Z{item.slot}{number}")
                text = text.replace(item.value, items[place].value, 1)
            elif item.slot in ("count", "days") and item.value != "1":
                items[place] = item._replace(value="9")
                text = re.sub(rf"\b{item.value}(?= parcels| days)", "9", text)
        acts.append(format_act(row.act.type, tuple(items)))
        shapes.append((row.act.type, frozenset(items)))
        sentences.setdefault(shapes[-1], set()).add(text)
    for shape, text in zip(shapes, Generator.load(run).generate(acts), strict=True):
        assert text in sentences[shape]


def test_every_shape_of_the_table_is_said_with_new_values(run):
    assert_says_with_new_values(run, ROWS[:231])


def test_unseen_acts_are_right_or_refused(rnnlg, run):
    """The expected sentences were read and found right by a model."""
    acts, expected = zip(
        *(line.split("\t") for line in (DATA / "parcels-unseen.tsv").read_text().splitlines()), strict=True
    )
    result = rnnlg("generate", run, stdin="\n".join(acts) + "\n", check=False)
    assert result.out.splitlines() == list(expected)
    assert result.status == 1 and result.err.count("error: line") == expected.count("") <= 55 - 36


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        ("cancel_change(date=4 May)", "does not know the act type 'cancel_change'"),
        ("inform_status(parcel=Z;status=returned)", "add a row for inform_status(parcel=Z;status=returned)"),
        ("confirm_change(date=4 May;free=no)", "does not know free=no"),
        ("offer(options=locker pickup)", "add a row for offer(options=locker pickup)"),
        ("greet()&offer(depot=Hull;date=4 May)", "add a row for offer(depot=Hull;date=4 May)"),
        ("offer(colour=red)", "the slot 'colour'"),
    ],
)
def test_a_refusal_says_why(rnnlg, run, act, cause):
    result = rnnlg("generate", run, act, check=False)
    assert result.out == "\n" and result.fails_with(cause)
    with pytest.raises(InputError, match=re.escape(cause)):
        Generator.load(run).generate_n_best([act], 3)


def test_a_batch_keeps_its_good_outputs_and_attempts_are_still_given(rnnlg, run):
    generator, bad = Generator.load(run), "inform_status(count=4;status=delayed)"
    with pytest.raises(BatchError, match=r"inputs\[1\]: .*also failed: 3") as caught:
        generator.generate(["offer(date=May)", bad, "", "offer("])
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.outputs == ["How about May?", None, "", None] and list(error.failures) == [1, 3]
    (attempt,) = generator.candidates([bad])[0]
    assert "4" in attempt.text and attempt.problems
    assert json.loads(rnnlg("generate", run, bad, "--json").out)[0]["text"] == attempt.text
    assert rnnlg("generate", run, bad, "--best-attempt").out == attempt.text + "\n"
    # The model's own variations are left out.
    assert generator.generate_n_best(["offer(date=May)"], 5) == [["How about May?"]]
    assert len(generator.candidates(["offer(date=May)"], 5)[0]) > 1


def test_training_reports_coverage_and_no_verdict_on_itself(rnnlg, training, run):
    metrics = json.loads((run / "metrics.json").read_text())
    counts = metrics["held_out_combinations"]
    assert all(counts.values()) and f"Of {sum(counts.values())} held-out combinations" in training.out
    assert "fact error" not in training.out and "fact_errors" not in metrics["test"]
    assert metrics["rows_not_said"] == [] and metrics["test"]["seen_rows"] < 5
    assert "again, with the held-out rows, on 231 sentences" in training.err
    assert "trained on 23 of the test split's 23 rows" in rnnlg("evaluate", run).err


def test_corrections_are_learnt_and_break_nothing(rnnlg, run, tmp_path):
    rnnlg(
        "sclstm",
        "--init",
        run,
        "--data",
        saved(tmp_path / "more.csv", ROWS[231:]),
        "--epochs",
        1,
        "--out",
        tmp_path / "a",
    )
    assert_says_with_new_values(tmp_path / "a", ROWS)
    (tmp_path / "one.csv").write_text("act,text\noffer(date=1 May),Is 1 May any good?\n")
    rnnlg(
        "sclstm",
        "--init",
        tmp_path / "a",
        "--data",
        tmp_path / "one.csv",
        "--epochs",
        1,
        "--out",
        tmp_path / "b",
    )
    said = Generator.load(tmp_path / "b").generate(["offer(date=June)", "confirm_cancel(parcel=Q)"])
    assert said == ["Is June any good?", "I have cancelled the delivery of parcel Q."]


def test_a_correction_overrules_a_fluent_model(rnnlg, demo_run, tmp_path):
    (tmp_path / "one.csv").write_text("act,text\ninform(name=Kiln;food=Thai),Kiln cooks Thai dishes.\n")
    flags = "--epochs", 1, "--learning-rate", 1e-4, "--out", tmp_path / "run"
    rnnlg("sclstm", "--init", demo_run, "--data", tmp_path / "one.csv", *flags)
    acts = ["inform(name=Q;food=Greek)", "inform(name=Q;takeaway=no)"]
    corrected, other = Generator.load(tmp_path / "run").candidates(acts)
    assert corrected[0].text == "Q cooks Greek dishes."
    assert other[0].score and not other[0].problems and "takeaway" in other[0].text


def test_a_supplied_test_split_is_never_trained_on(rnnlg, table, tmp_path):
    shutil.copy(table, tmp_path / "train.csv")
    alone = load_corpus(str(tmp_path), 1)
    assert (len(alone.test), len(alone.whole().train), alone.whole().test) == (23, 231, [])
    saved(tmp_path / "test.csv", ROWS[-3:])
    result = rnnlg("sclstm", "--data", tmp_path, *QUICK, "--out", tmp_path / "run")
    assert "on 231 sentences" in result.err and "driver" not in Generator.load(tmp_path / "run").slots
    assert json.loads(rnnlg("evaluate", tmp_path / "run", "--json").out)["seen_rows"] == 0


def test_a_run_stopped_while_it_is_fitted_again_resumes(rnnlg, run, tmp_path):
    ended = shutil.ignore_patterns("model.*", "metrics.json", "checkpoint.*")
    rnnlg("sclstm", "--resume", "--out", shutil.copytree(run, tmp_path / "run", ignore=ended))
    assert (tmp_path / "run/model.safetensors").read_bytes() == (run / "model.safetensors").read_bytes()


def test_rows_that_cannot_be_trusted_are_listed(rnnlg, tmp_path):
    slips = "a(x=1 May;late=yes),It is late on 1 May.\na(x=2 May;late=no),It is late on 2 May.\n"
    slips += "b(x=3 May),On 4 May.\n"
    good = "".join(f"c(x={day} May),See you on {day} May.\n" for day in range(1, 10))
    (tmp_path / "rows.csv").write_text("act,text\n" + slips + good)
    out = rnnlg("sclstm", "--data", tmp_path / "rows.csv", *QUICK, "--out", tmp_path / "run").out
    assert "Rows to look at (3)" in out and "b(x=3 May): its sentence serves for no other value of x" in out
    assert rnnlg("generate", tmp_path / "run", "a(x=3 May;late=no)", "b(x=5 May)", check=False).out == "\n\n"


def test_programs_open_knn_and_template_runs(rnnlg, run, table, tmp_path):
    (tmp_path / "rules.txt").write_text("offer(date=$D) -> Say $D?\nbye() -> Bye.\n")
    rnnlg("template", "--rules", tmp_path / "rules.txt", "--data", table, "--out", tmp_path / "template")
    rnnlg("knn", "--data", table, "--out", tmp_path / "knn")
    rules, knn, neural = map(Generator.load, (tmp_path / "template", tmp_path / "knn", run))
    assert (rules.act_types, rules.slots) == (["bye", "offer"], ["date"])
    assert knn.act_types == neural.act_types == sorted({row.act.type for row in ROWS[:231]})
    assert knn.slots == neural.slots == sorted({item.slot for row in ROWS[:231] for item in row.act.items})
    assert rules.generate([{"act": "offer", "date": "May"}]) + knn.generate(["offer(date=May)"]) == [
        "Say May?",
        "How about May?",
    ]
    with pytest.raises(InputError, match="add a row"):  # its nearest row says that it is not insured
        knn.generate(["inform_details(sender=Boots;insured=yes)"])


def test_a_run_of_version_1_has_no_evidence_and_says_so_once(rnnlg, run, tmp_path):
    path = shutil.copytree(run, tmp_path / "old") / "config.json"
    config = json.loads(path.read_text()) | {"format_version": 1}
    del config["ontology"]["evidence"], config["rows"], config["recipe"]["no_refit"]
    path.write_text(json.dumps(config))
    result = rnnlg("generate", path.parent, "offer(date=May)", "inform_status(count=4;status=delayed)")
    assert all(result.out.splitlines()) and result.err.count("makes it safer") == 1
    with pytest.warns(UserWarning, match="makes it safer"):
        Generator.load(path.parent)
