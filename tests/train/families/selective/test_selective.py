import json

import pytest
import torch

from rnnlg_cuda import Generator
from rnnlg_cuda.families.selective.codec import RecordCodec
from rnnlg_cuda.families.selective.records import as_json, records_of
from rnnlg_cuda.loading import load_bundle
from train.families.selective.corpus import Example, load_examples
from train.families.selective.metrics import record_figures
from train.families.selective.thinning import with_fewer_records

OLD = {"type": "departure", "ship": "Kano", "port": "Riga", "status": "old"}
NEW = {"type": "arrival", "ship": "Flying Dutchman", "port": "Ōtaru", "tonnes": 123456.5, "status": "new"}
SAID = "The Flying Dutchman has come in from Ōtaru with 123456.5 tonnes."


@pytest.fixture(scope="module")
def run(trained):
    return trained("selective", "--fused")


def test_the_defaults_find_the_one_record_that_matters(run, figures):
    corpus = load_examples("demo", 1)
    assert not {text for _, text in corpus.test} & {text for _, text in corpus.train if "tonnes" in text}
    assert figures(run)["exact_percent"] >= 95 and figures(run)["numbers_percent"] == 100


def test_the_pre_selector_prefers_that_record(run):
    bundle = load_bundle(run)
    network, records = bundle.networks[0], [one for one, _ in load_examples("demo", 1).test]
    with torch.no_grad():
        best = network.start(network.inputs(list(map(bundle.codec.table, records))))[1][2].argmax(dim=1)
    assert sum(one[j].fields[-1].value == "new" for one, j in zip(records, best, strict=True)) > 0.9 * len(
        best
    )


def test_values_that_training_never_saw_are_copied(run):
    inputs = [[OLD, OLD, NEW, OLD], json.dumps([NEW, *[OLD] * 20]), [OLD, NEW], [NEW]]
    assert Generator.load(run).generate(inputs) == Generator.load(run, run).generate(inputs) == [SAID] * 4


def test_fewer_records_than_training_had_lose_no_word(run):
    examples = load_examples("demo", 1).test
    alone = [
        as_json(tuple(one for one in records if one.fields[-1].value == "new")) for records, _ in examples
    ]
    assert Generator.load(run).generate(alone) == [text for _, text in examples]


def test_thinning_keeps_what_a_text_may_speak_of():
    def example(n):
        ships = [{"type": "ship", "name": f"S{n}x{i}"} for i in range(3)]
        sky = [{"type": "sky", "state": "wet" if n % 2 else "dry"}] * (n % 3 > 0)
        return Example(records_of([*ships, *sky]), f"S{n}x0 sails" + " in rain" * (n % 2))

    examples = list(map(example, range(60)))
    thinned, given = (
        with_fewer_records(RecordCodec().grown(examples, 2), examples),
        {t: r for r, t in examples},
    )
    assert min(len(records) for records, _ in thinned) == 1
    for records, text in thinned:
        assert records[0] == given[text][0] and set(given[text][3:]) <= set(records) < set(given[text])


def test_a_values_full_stop_is_not_doubled():
    records = records_of([{"type": "t", "port": "Elm St."}])
    codec = RecordCodec().grown([(records_of([{"type": "t", "port": "Hull"}]), "To Hull. Go.")], 1)
    assert codec.decode(records, codec.encode(records, "To Elm St.. Go.")) == "To Elm St. Go."


def test_even_wild_samples_say_no_other_number_or_name(run):
    (texts,) = Generator.load(run).generate_n_best([[NEW]], 30, decode="sample", temperature=50, top_k=0)
    said = " ".join(texts).replace("123456.5", "")
    assert "Dutchman" in said and "Riga" not in said and not any(map(str.isdigit, said))


def test_every_line_gets_one_line(rnnlg, run):
    lines = [json.dumps([OLD, NEW | {"flag": "x"}]), "", "[{", '[{"ship": 1}]', '[{"type": "storm"}]']
    result = rnnlg("generate", run, stdin="\n".join(lines), check=False)
    assert result.out.split("\n") == [SAID, *[""] * 5] and result.status == 1
    for cause in (
        "line 3: not JSON",
        'line 4: record 1 is not an object with a string for its "type"',
        "'storm'",
    ):
        assert cause in result.err
    assert "arrival.flag" in rnnlg("generate", run, lines[0]).err


def test_it_is_evaluated_scored_and_plotted(rnnlg, run, figures, tmp_path):
    wanted = "--json", "--metrics", "nist"
    found = json.loads(rnnlg("evaluate", run, "--device", "cpu", *wanted).out)
    scored = json.loads(
        rnnlg("score", run / "test.outputs.jsonl", "--data", "demo", "--task", "selective", *wanted).out
    )
    assert scored.items() < found.items() and scored["nist"] > 5 and figures(run).items() < found.items()
    rnnlg("plot", run, "--out", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"attention.png", "learning.png"}


def test_it_resumes(resumes_exactly):
    assert resumes_exactly("selective", "--share", 0.05, "--decode", "greedy")


@pytest.mark.parametrize(
    ("text", "back"),
    [
        ("Pay $5 to Al Bo (al), not Alma.", "Pay $5 to Al Bo (Al), not Alma."),
        ("-3.5 or 1,200, by 5pm", "-3.5 or 1,200, by 5pm"),
        ("about 6 or 1000", "about 5 or 1,200"),
        ("at 10:30 it is true", "at<unk> it is true"),
    ],
)
def test_a_text_survives_its_pointers(text, back):
    given = {"type": "t", "a": "Al", "b": "Al Bo", "c": 5, "d": -3.5, "e": "1,200", "f": True, "g": None}
    records = records_of([given])
    codec = RecordCodec().grown([(records, text)], 1)
    assert codec.decode(records, codec.encode(records, text)) == back
    assert not {" Al", " 5", " 6", "5"} & set(codec.vocabulary.tokens)
    assert records_of(as_json(records)) == records and RecordCodec.from_json(codec.to_json()) == codec


def test_numbers_are_counted_against_the_records():
    example = Example(records_of([{"type": "t", "low": 31, "time": "6-21"}]), "low 31")
    found = record_figures([example], ["low 31 or 3, after 10am until 21"])
    assert (found["numbers_percent"], found["digits_percent"]) == pytest.approx((200 / 3, 50))


def test_a_bad_record_is_named(rnnlg, tmp_path):
    (path := tmp_path / "bad.jsonl").write_text('{"records": [{"type": "a", "b": [1]}], "text": "x"}')
    result = rnnlg("selective", "--data", path, "--out", tmp_path / "run", check=False)
    assert result.fails_with("bad.jsonl, line 1: record 1: 'b' must be a string")
