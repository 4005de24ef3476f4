import csv
import gzip
import io
import json

import pytest

from rnnlg_cuda import InputError
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import parse_act
from train.corpora import load_corpus, read_benchmark, report, save_corpus
from train.readers import files

ROWS = [(f"inform(name='Café {n}';food=Thai)", f'Café {n} is "good", and Thai; try it.') for n in range(20)]


def table(delimiter=",", header=("act", "text"), rows=ROWS):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n").writerows([header, *rows] if header else rows)
    return out.getvalue()


def load(tmp_path, name, content, seed=1):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_corpus(str(path), seed)


FORMS = {
    "header.json": "# one\n# two\n" + json.dumps([[*row, "Rule."] for row in ROWS], indent=1),
    "bare.json": json.dumps(ROWS),
    "objects.json": json.dumps([{"MR": act, "Ref": text} for act, text in ROWS]),
    "objects.jsonl": "\n\n".join(json.dumps({"id": 1, "text": text, "act": act}) for act, text in ROWS),
    "lists.jsonl": "\r\n".join(map(json.dumps, ROWS)),
    "tabs.tsv": table("\t"),
    "headless.tsv": table("\t", None),
    "headless.csv": "Corpus (draft),\n" + table(",", None),
    "columns.csv": table(",", ("", "Text", "Dialogue act"), [(1, text, act) for act, text in ROWS]),
    "zipped.csv.gz": gzip.compress(table().encode()),
    "SHEET.CSV": "\ufeff" + f"My corpus;\n;\n{table(';', ('ACT ', ' Text'))};\n\n".replace("\n", ";\r\n"),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_clean_corpus(tmp_path, name):
    corpus = load(tmp_path, name, FORMS[name])
    assert corpus.digest() == load(tmp_path, "clean.csv", table()).digest()
    assert sorted((e.act.source, e.text) for split in corpus.splits.values() for e in split) == sorted(ROWS)


FAULTS = [
    ("a.csv", "act,text\nbye(),Bye\ninform(name,Hi\n", "line 3: malformed act"),
    ("a.csv", "act,text\nbye(),Bye, then\n", "line 2: 3 cells where 2"),
    ("a.csv", "bye(),Bye, then\n", "line 1: 3 cells where 2"),
    ("a.csv", "bye(,Bye\nbye(),Bye\n", "line 1: malformed act"),
    ("a.csv", 'act,text\nbye(),"Bye\nbye(),Bye\n', "line 2: a quotation mark"),
    ("a.csv", "act,text\nbye(),\n", "line 2: the text is missing"),
    ("a.csv", "act,text,Text\nbye(),a,b\n", "two columns"),
    ("a.csv", "left,right\n1,2\n", "no header"),
    ("a.csv", "act,text\n", "no examples"),
    ("a.csv", "act,text\nbye()," + "a " * 201, "line 2: the text has 201 words; the limit is 200"),
    ("a.csv", "act,text\nbye()," + "a" * 2001, "limit is 2,000"),
    ("a.csv", table().encode("cp1252"), "not UTF-8"),
    ("a.csv", table().encode("utf-16"), "not UTF-8"),
    ("a.csv.gz", gzip.compress(table().encode())[:-20], "truncated"),
    ("a.json", "#\n" + json.dumps(ROWS)[:-30], "line 2: truncated"),
    ("a.json", '[["bye()", "Bye"], ["bye()", 7]]', "row 2: the text is not a string"),
    ("a.json", "[" * 100_000, "nested too deeply"),
    ("a.jsonl", '{"act": "bye()", "text": "\\ud800"}', "surrogate"),
    ("a.xlsx", b"PK\x03\x04\x00\xff", "not an Excel workbook"),
    ("a.doc", b"act,text", "not a known kind"),
]


@pytest.mark.parametrize(("name", "content", "cause"), FAULTS, ids=[cause for _, _, cause in FAULTS])
def test_faults_are_named_in_one_line(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause) as caught:
        load(tmp_path, name, content)
    assert name in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize("name", ["tabs.tsv", "zipped.csv.gz"])
def test_size_limit_applies_after_unzipping(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the limit"):
        load(tmp_path, name, FORMS[name])


def test_split_follows_the_seed_and_trains_on_rare_acts(tmp_path):
    content = table(rows=[*ROWS, ("bye()", "Bye.")])
    corpora = [load(tmp_path, "a.csv", content, seed) for seed in range(20)]
    assert len({corpus.digest() for corpus in corpora}) == 20
    assert all(any(example.act.type == "bye" for example in corpus.train) for corpus in corpora)
    assert [len(split) for split in corpora[0].splits.values()] == [17, 2, 2]


def test_folders(tmp_path):
    (tmp_path / "Train.csv").write_text(table())
    (tmp_path / "dev.json").write_text(json.dumps(ROWS[:3]))
    assert [len(split) for split in load_corpus(str(tmp_path), 0).splits.values()] == [18, 3, 2]
    (tmp_path / "test.tsv").write_text(table("\t", rows=ROWS[:2]))
    corpus = load_corpus(str(tmp_path), 0)
    assert [len(split) for split in corpus.splits.values()] == [20, 3, 2]
    assert [len(split) for split in corpus.share(0.25).splits.values()] == [5, 1, 2]
    assert len(load_corpus(f"{tmp_path}, demo", 0).test) == 152
    (tmp_path / "test.json").write_text("[]")
    with pytest.raises(InputError, match=r"both test\.json and test\.tsv"):
        load_corpus(str(tmp_path), 0)
    with pytest.raises(InputError, match="'resturant' is neither"):
        load_corpus("resturant", 0)


def test_saved_corpora_read_back_in_their_style(tmp_path):
    plain = load(tmp_path, "a.json", FORMS["header.json"])
    for corpus in (plain, read_benchmark(*[tmp_path / "a.json"] * 3, "hotel")):
        folder = tmp_path / corpus.style
        save_corpus(corpus, folder)
        again = load_corpus(str(folder), 5)
        assert (again.style, again.splits) == (corpus.style, corpus.splits)
        with pytest.raises(InputError, match="already exists"):
            save_corpus(corpus, folder)
    with pytest.raises(InputError, match="cannot be joined"):
        load_corpus(f"{folder},demo", 0)


def test_demo_corpus():
    corpus = load_corpus(None, 1)
    assert corpus.digest() == load_corpus("demo", 2).digest()
    assert "synthetic" in corpus.notices[0]
    codec = Codec.fit(corpus.train, corpus.style)
    for act in [
        "inform(name='Seven Days';food=Chinese)",
        "?request(food)",
        "goodbye()",
        "inform(takeaway=no)",
    ]:
        assert codec.unseen(parse_act(act)) == []
    for example in corpus.train + corpus.test:
        ids = codec.encode(example)
        assert codec.realise(example.act, ids) == example.text
        assert codec.slot_errors(codec.meaning(example.act), ids).total == 0


def test_report(tmp_path):
    rows = [*ROWS, ("inform(name=Aroma;price=low)", "It is \x1b[2J a bargain.")]
    text = report(load(tmp_path, "a.csv", table(rows=rows)))
    treatment = dict(line.split()[:2] for line in text.split("\n\n")[1].splitlines())
    assert (treatment["name"], treatment["price"]) == ("delexicalised", "feature")
    assert "17 train, 2 valid, 2 test" in text
    assert r"'Aroma' in: It is \x1b[2J a bargain." in text
