"""Files as people, Windows and spreadsheets save them give what a clean one gives, or a message."""

import csv
import datetime
import io
import json

import pytest

from rnnlg_cuda import InputError
from rnnlg_cuda.families.acts.text.notation import parse_act
from rnnlg_cuda.families.ndm.situation import Situation, Update
from train.corpora import load_corpus
from train.families.acts.outputs import read_outputs
from train.families.lm.corpus import load_lines
from train.families.ndm.corpus import load_dialogues, read_database
from train.families.ndm.demo import bookings
from train.families.poetry.corpus import load_poems
from train.families.poetry.demo import quatrains
from train.families.seq2seq.corpus import load_pairs
from train.readers import files
from train.readers.outputs import read_texts

PAIRS = [(f"Satz {n}.", f"Sentence {n}.") for n in range(8)]
TALKS = [("Hello, Bob.", f"Is it {n}?", 'She said "yes".', "Good bye.")[: 2 + n % 3] for n in range(9)]
ACTS = [(f"inform(name='Café {n}';food=Thai)", f"Café {n}'s food is Thai, and good.") for n in range(9)]


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        if isinstance(content, str):
            (tmp_path / name).write_bytes(content.encode())
        else:
            openpyxl = pytest.importorskip("openpyxl")
            book = openpyxl.Workbook()
            for title, rows in content.items():
                sheet = book.create_sheet(title)
                for row in rows:
                    sheet.append(row)
            book.save(tmp_path / name)
        return tmp_path / name

    return save


def typed(rows, separator="\t"):
    return "".join(separator.join(row) + "\n" for row in rows)


def exported(rows, separator=",", **options):
    csv.writer(out := io.StringIO(), delimiter=separator, **options).writerows(rows)
    return out.getvalue()


def every(corpus):
    return sorted([*corpus.train, *corpus.valid, *corpus.test])


def pairs_in(path, dialogue=False, languages=(), **options):
    return load_pairs(str(path), 1, languages, dialogue, **options)


SPEECH = {
    "opened and closed rows apart": [('"Es regnet.', "It rains."), *PAIRS, ('Wir bleiben."', "We stay.")],
    "on both sides": [('"Es regnet.', '"It rains.'), *PAIRS, ('Wir bleiben."', 'We stay."')],
    "in the last column": [("Es regnet.", '"It rains.'), ("Wir bleiben.", 'We stay."'), *PAIRS],
    "never closed": [*PAIRS, ('"Es regnet.', "It rains.")],
    "followed by words": [('"Ja", sagte er.', '"Yes," he said.'), ('"Nein."', '"No."'), *PAIRS],
}


@pytest.mark.parametrize("write", [typed, lambda rows: exported(rows, "\t")], ids=["typed", "exported"])
@pytest.mark.parametrize("kind", SPEECH)
def test_quotation_marks_in_a_tsv_stay_text(saved, kind, write):
    corpus = pairs_in(saved("a.tsv", write([("source", "target"), *SPEECH[kind]])))
    assert every(corpus) == sorted(SPEECH[kind]) and not corpus.notices


def test_a_spreadsheets_cell_may_have_several_lines(saved):
    rows = [("source", "target"), ("Eins\nzwei", "One\ntwo"), *PAIRS]
    assert every(pairs_in(saved("a.tsv", exported(rows, "\t")))) == sorted([("Eins zwei", "One two"), *PAIRS])


def test_quoting_that_could_be_either_is_named(saved):
    header, spanning = ("source", "target"), SPEECH["opened and closed rows apart"]
    (notice,) = pairs_in(saved("a.tsv", typed([header, *PAIRS, ('"Nein."', "No.")]))).notices
    assert "from line 10, were taken for a spreadsheet's" in notice
    (notice,) = pairs_in(saved("a.csv", typed([header, *spanning, *PAIRS], ","))).notices
    assert "lines 2 to 11 were read as one row" in notice
    with pytest.raises(InputError, match="line 2: a quotation mark opens a cell that runs over whole rows"):
        pairs_in(saved("a.tsv", typed([header, *spanning, ('"Ein ""Wort"""', "A word")])))


@pytest.mark.parametrize("stray", ["\r", "\x0b", "\x0c", "\x85", "\u2029"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
def test_a_stray_break_does_not_shift_the_pairs(saved, stray, end):
    rows = [list(pair) for pair in PAIRS]
    rows[0][0], rows[5][1] = rows[0][0].replace(" ", stray), rows[5][1].replace(" ", stray)
    sides = [saved(name, end.join(side)) for name, side in zip("ab", zip(*rows, strict=True), strict=True)]
    assert every(pairs_in("{},{}".format(*sides))) == PAIRS
    assert every(pairs_in(saved("a.tsv", typed([("src", "tgt"), *rows]).replace("\n", end)))) == PAIRS


def test_carriage_returns_end_the_lines_of_an_old_mac(saved):
    assert files.read_lines(saved("a.txt", "one\rtwo\rthree\r")) == ["one", "two", "three"]


def test_generate_gives_one_line_for_each_that_wc_counts(rnnlg, demo_run):
    assert (
        len(rnnlg("generate", demo_run, stdin="inform(name=A;\rfood=Thai)\r\ngoodbye()\n").out.splitlines())
        == 2
    )
    assert len(rnnlg("generate", demo_run, stdin="goodbye()\rgoodbye()\r").out.splitlines()) == 2


def marked(turns):
    return " __eou__ ".join(turns) + " __eou__"


def messages(turns, role="role", content="content"):
    return [{role: "AB"[i % 2], content: text} for i, text in enumerate(turns)]


def json_lines(records):
    return "\n".join(map(json.dumps, records))


def messages_of(turn):
    return turn.replace(" ", " __eou__ ", 1) + " __eou__"


def by_speaker(turns):
    """As the Ubuntu corpus has it."""
    return "".join(f"{messages_of(turn)} __eot__ " for turn in turns)


DIALOGUES = {
    "markers.csv": exported([("id", "dialog", "topic"), *((7, marked(t), "work") for t in TALKS)]),
    "markers.tsv": typed([("Text", "label"), *((marked(t), "3") for t in TALKS)]),
    "alone.csv": exported([["turns"], *([marked(t)] for t in TALKS)]),
    "context.csv": exported([("Context", "Response"), *((marked(t[:-1]), t[-1]) for t in TALKS)]),
    "markers.xlsx": {"Talks": [("id", "Dialogue"), *((7, marked(t)) for t in TALKS)]},
    "lists.csv": exported([("id", "turns"), *((7, json.dumps(t)) for t in TALKS)]),
    "lines.csv": typed([marked(t)] for t in TALKS),
    "speakers.txt": typed([by_speaker(t)] for t in TALKS),
    "speakers.csv": exported(
        [("context", "response"), *((by_speaker(t[:-1]), messages_of(t[-1])) for t in TALKS)]
    ),
    "speakers.jsonl": json_lines({"turns": [by_speaker([turn]) for turn in t]} for t in TALKS),
    "changes.txt": typed([" <EOT> ".join(t) + " __eod__"] for t in TALKS),
    "tabs.txt": typed(TALKS),
    "padded.tsv": exported([(*t, "", "")[:4] for t in TALKS], "\t"),
    "messages.jsonl": json_lines(
        {"messages": [{"role": "system", "content": "Be kind."}, *messages(t)]} for t in TALKS
    ),
    "parts.json": json.dumps(
        [{"messages": messages([{"type": "text", "text": x}] for x in t)} for t in TALKS]
    ),
    "shared.jsonl": json_lines({"id": 1, "conversations": messages(t, "from", "value")} for t in TALKS),
}


@pytest.mark.parametrize("name", DIALOGUES)
def test_dialogues_in_every_form(saved, name):
    for wanted in (False, True):
        corpus = pairs_in(saved(name, DIALOGUES[name]), wanted)
        assert corpus.dialogue and every(corpus) == sorted(TALKS)


@pytest.mark.parametrize(
    "name", ["markers.csv", "speakers.txt", "markers.tsv", "markers.xlsx", "messages.jsonl"]
)
def test_a_language_model_reads_only_the_turns(saved, name):
    assert every(load_lines(str(saved(name, DIALOGUES[name])))) == sorted(turn for t in TALKS for turn in t)


def test_messages_give_the_speakers_and_one_speakers_run_is_one_turn(saved):
    said = [("user", "Hi."), ("user", "Anyone?"), ("assistant", None), ("tool", "{}"), ("assistant", "Yes.")]
    record = {"messages": [{"role": role, "content": content} for role, content in said]}
    (turns,) = pairs_in(saved("a.jsonl", json_lines([record] * 3)), True, persona=True).train
    assert [(turn.speaker, str(turn)) for turn in turns] == [("user", "Hi. Anyone?"), ("assistant", "Yes.")]


def test_pairs_with_no_header_or_with_the_languages_for_one(saved):
    corpus = pairs_in(saved("a.tsv", typed(PAIRS)))
    assert every(corpus) == PAIRS and not corpus.dialogue and "has no header" in corpus.notices[0]
    turned = typed([("EN", "DE"), *(pair[::-1] for pair in PAIRS)])
    assert every(pairs_in(saved("a.tsv", turned), languages=("de", "en"))) == PAIRS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", exported([("id", "chat"), *((7, marked(t)) for t in TALKS)]), "name the one column"),
        ("a.csv", exported([(7, marked(t)) for t in TALKS]), "name the one column"),
        ("a.tsv", typed((str(n), *t) for n, t in enumerate(TALKS)), "column 1 looks like labels"),
        ("a.tsv", typed(("Bob", a) for a, _ in PAIRS), "column 1 looks like labels"),
        ("a.txt", typed((*pair, "CC BY") for pair in PAIRS), "there are 3 columns"),
        ("a.txt", typed([*PAIRS, *PAIRS, ("a b", "c d", "e f")]), "line 17: 3 cells"),
        ("a.xlsx", {"de": [("src", "tgt"), *PAIRS], "fr": [("src", "tgt"), *PAIRS]}, "'de' and 'fr' both"),
        ("a.xlsx", {"de": PAIRS}, "no header"),
        ("a.xlsx", typed(PAIRS), "not an Excel workbook"),
        ("a.jsonl", '{"messages": [{"role": "user"}]}', "line 1: a message has no 'content'"),
    ],
    ids=range(10),
)
def test_what_is_ambiguous_is_refused(saved, name, content, cause):
    with pytest.raises(InputError, match=cause):
        pairs_in(saved(name, content))


TEXTS = [f'Line {n}, with "marks"; and more.' for n in range(30)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", exported([["text"], *([text] for text in TEXTS)])),
        ("a.csv", typed([text] for text in ["My notes", "", "Text", *TEXTS])),
        ("a.csv", exported([("text", ""), *((text, "") for text in TEXTS)], ";")),
        ("a.csv", exported([["Text"], ("id", "sentence"), *enumerate(TEXTS)])),
        ("a.tsv", typed([text] for text in ["text", *TEXTS])),
        ("a.tsv", typed([text] for text in ["```tsv", "text", *TEXTS, "```", ""])),
        ("a.xlsx", {"Notes": [["My notes"], [], ["Text"], *([text] for text in TEXTS)]}),
    ],
    ids=range(7),
)
def test_a_table_of_one_column(saved, name, content):
    assert every(load_lines(str(saved(name, content)))) == sorted(TEXTS)


def test_a_markdown_fence_is_no_row(saved):
    assert read_database(saved("db.csv", "```csv\r\nname,food\r\nMill,thai\r\n```\r\n"), []) == [
        {"name": "Mill", "food": "thai"}
    ]


def test_a_workbook_with_a_title_a_margin_and_a_second_sheet(saved):
    rows = [["My corpus"], [], [None, "Act", "Text"], *([None, *row] for row in ACTS), [], [None]]
    corpus = load_corpus(str(saved("Book.XLSX", {"Notes": [["Ask Ann"]], "Data": rows})), 1)
    assert corpus.digest() == load_corpus(str(saved("a.csv", exported([("act", "text"), *ACTS]))), 1).digest()
    assert "starts on row 3" in corpus.notices[0] and "only the sheet 'Data'" in corpus.notices[1]


def test_a_workbooks_numbers_and_dates_are_as_they_were_typed(saved, monkeypatch):
    rows = [
        ("Name", "Phone", "Stars", "Opened"),
        ("Mill", 1223456789.0, 0.1 + 4.4, datetime.date(2020, 2, 1)),
    ]
    expected = {"name": "Mill", "phone": "1223456789", "stars": "4.5", "opened": "2020-02-01"}
    path = saved("a.xlsx", {"a": rows})
    assert read_database(path, []) == [expected]
    monkeypatch.setattr(files, "MAX_FILE_BYTES", path.stat().st_size + 1)
    with pytest.raises(InputError, match="larger than the limit"):
        read_database(path, [])


@pytest.mark.parametrize("joint", ["&", " & ", " && ", "; ", ", ", "+"])
def test_joined_acts(joint):
    act = parse_act(joint.join(['inform(name="Mill")', "inform(food=thai)", "request(area)"]))
    assert act.type == "inform@request"
    assert act.items == (("name", "Mill", ""), ("food", "thai", ""), ("area", "?", "request"))
    assert parse_act("inform(name=Mill (old) & Bar (new))").items == (("name", "Mill (old) & Bar (new)", ""),)


@pytest.mark.parametrize("separator", ["\t", ",", ";"])
@pytest.mark.parametrize("apostrophe", ["'", "''", "\\'"])
def test_a_table_in_single_quotes(saved, separator, apostrophe):
    examples = load_corpus(str(saved("a.csv", exported([("act", "text"), *ACTS]))), 1).train
    rows = [("MR", "output"), *((e.act.source, e.text) for e in examples)]
    quoted = typed(([f"'{cell.replace(chr(39), apostrophe)}'" for cell in row] for row in rows), separator)
    path = saved("b.tsv", quoted)
    assert read_outputs(path, examples) == [[e.text] for e in examples]
    assert read_texts(path, len(examples)) == [e.text for e in examples]


@pytest.mark.parametrize(
    "breaks", ["，；，。", "、：？！", "////", "||||", "    ", ["", "", "", ""]], ids=str
)
def test_tones_whatever_stands_between_the_lines(saved, breaks):
    poems = quatrains()[:20]
    tones = ["".join(line + mark for line, mark in zip(p.tones, breaks, strict=True)) for p in poems]
    records = [poem._asdict() | {"tones": text} for poem, text in zip(poems, tones, strict=True)]
    assert every(load_poems(str(saved("a.jsonl", json_lines(records))), 1)) == sorted(poems)


def test_an_unknown_tone_keeps_its_place_and_tones_that_do_not_fit_are_named(saved):
    first, second, *rest = quatrains()[:20]
    poems = [
        first._replace(tones=("？" + first.tones[0][1:], *first.tones[1:])),
        second._replace(tones=("平",)),
    ]
    corpus = load_poems(str(saved("a.jsonl", json_lines(p._asdict() for p in poems + rest))), 1)
    assert every(corpus) == sorted([poems[0], second._replace(tones=()), *rest])
    assert f"the tones of 1 poems, such as {second.lines[0]}" in corpus.notices[0]


@pytest.fixture
def domain_with(saved):
    dialogues = saved("dialogues.json", json.dumps(bookings()[0]))
    return lambda rows: load_dialogues(str(dialogues), str(saved("db.json", json.dumps(rows)))).domain


@pytest.mark.parametrize(
    "spelling", [str.title, lambda key: f"{key[:2]} {key[2:]}".upper(), lambda key: f"{key[0]}_{key[1:]}"]
)
def test_a_databases_columns_in_any_spelling(domain_with, spelling):
    rows = bookings()[1]
    assert domain_with([{spelling(key): value for key, value in row.items()} for row in rows]) == domain_with(
        rows
    )


@pytest.mark.parametrize(
    "cell", [["thai", "Lao"], "thai, Lao", "thai; Lao", {"main": "thai", "also": "Lao"}], ids=str
)
def test_a_databases_cell_with_several_values(domain_with, cell):
    first, *rest = bookings()[1]
    slot = next(iter(domain_with(rest).informable))
    domain = domain_with([first | {slot: cell}, *rest])
    assert [(piece.slot, piece.value) for piece in domain.pieces("lao")] == [(slot, "lao")]
    found = Situation(domain).after_user("lao", Update({slot: "lao"}, frozenset()))
    assert found.matches == (0,) and found.values()[slot] == "lao"
    assert 0 in domain.database.find({slot: "thai"})


def test_a_users_act_that_is_not_learnt_is_named(saved):
    text, rows = map(json.dumps, bookings())
    database = str(saved("db.json", rows))
    assert not load_dialogues(str(saved("a.json", text)), database).notices
    (notice,) = load_dialogues(
        str(saved("a.json", text.replace('"inform"', '"infrom"', 1))), database
    ).notices
    assert "passed over the acts ['infrom']" in notice
