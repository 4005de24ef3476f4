"""Tables with a column for each slot, ConvLab's forms, and acts that only their corpus can settle."""

import csv
import datetime
import json

import pytest

from rnnlg_cuda import InputError
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Example, parse_act
from rnnlg_cuda.families.acts.text.objects import read_act
from train.corpora import load_corpus, save_corpus
from train.families.acts.records import read_examples
from train.metrics import read_outputs
from train.readers.cell_formats import shown


def meaning(act):
    return act.type, act.items


def write(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def acts_in(path, notices=None):
    examples = read_examples(path, [] if notices is None else notices)
    assert all(meaning(parse_act(e.act.source)) == meaning(e.act) for e in examples)
    return [meaning(example.act) for example in examples]


def acts(*written):
    return [meaning(parse_act(one)) for one in written]


HEADER = ["ID", "Intent", "Name", "Price (£)", "Kids allowed?", "Food", "Food", "Notes", "#Status", "Text"]
ROWS = [
    [
        1,
        "inform",
        "Joe's; Bar",
        "low",
        "TRUE",
        "",
        "",
        "check",
        "done",
        "Joe's; Bar is a bargain for families.",
    ],
    [2, "inform", "Kiln", "", "no", "Thai", "Greek", "", "done", "Kiln: Thai and Greek, adults only."],
    [3, "Ask user", "", "?", "", "", "", "", "draft", "How much?"],
    [4, "goodbye", "", "", "", "", "", "", "", "Bye."],
    [5, "request(area)", "Kiln", "", "", "[]", "", "", "", "Which Kiln?"],
    [6, "inform", "", "", "", "['Thai', '']", "", "", "", "Thai."],
]
MEANT = acts(
    "inform(name='Joe\\'s; Bar';price=low;kids_allowed=true)",
    "inform(name=Kiln;kids_allowed=no;food=Thai;food=Greek)",
    "ask_user(price)",
    "goodbye()",
    "request(area;name=Kiln)",
    "inform(food=Thai)",
)


def test_a_column_for_each_slot(tmp_path):
    assert acts_in(write(tmp_path / "a.csv", [HEADER, *ROWS]), notices := []) == MEANT
    assert "columns name, price, kidsallowed, food; " in notices[0]
    assert "do not repeat the values of price; passed over id, notes; " in notices[0]


def test_with_no_column_of_types_every_row_informs(tmp_path):
    rows = [{"name": "Kiln", "ref": "X1", "wifi": False, "area": None, "text": "Kiln, X1, has no wifi."}]
    (path := tmp_path / "a.json").write_text(json.dumps(rows))
    assert acts_in(path) == acts("inform(name=Kiln;ref=X1;wifi=no)")
    path = write(tmp_path / "a.csv", [["name", "domain", "sentence"], ["Kiln", "pub", "Kiln is a pub."]])
    assert acts_in(path) == acts("inform(name=Kiln;domain=pub)")


def test_the_splits_agree_on_which_columns_are_slots(tmp_path):
    for split, size in (("train", 12), ("test", 2)):
        rows = [(f"k{split}{n}", ["low", "high"][n % 2], "Fair.") for n in range(size)]
        write(tmp_path / f"{split}.csv", [("key", "price", "text"), *rows])
    assert [meaning(e.act) for e in load_corpus(str(tmp_path), 1).test] == acts("price[low]", "price[high]")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (
            [("act", "id", "text"), ("a()", 1, "A."), ("b()", 2, "B."), ("c", 3, "C.")],
            "line 4: malformed act",
        ),
        ([("text", "meaning"), ("Kiln.", "inform(name=Kiln)")], "'meaning' seems to hold acts"),
        ([("input", "output"), ("good morning", "Morgen")], "line 2: malformed act"),
        ([("text",), ("Hello.",)], "no header"),
        ([("act", "name", "text"), ("a", "X", "X."), ("", "Y", "Y.")], "line 3: the act is missing"),
        ([("act", "name", "text"), ("a", "X", "X."), ("a", "#N/A", "Y.")], "line 3: .* error #N/A"),
        ([("act", "2nd", "text"), ("a", "X", "X.")], "'2nd' is not a slot's name"),
    ],
)
def test_what_is_no_such_table_is_refused(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        acts_in(write(tmp_path / "a.csv", rows))


MAY = datetime.datetime(2024, 5, 14)


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (4.5, '"£"#,##0.00', "£4.50"),
        (1234.5, "#,##0.00\\ [$€-407];[Red]\\-#,##0.00\\ [$€-407]", "1,234.50 €"),
        (-3, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "$(3.00)"),
        (0, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\);_("$"* "-"??_);_(@_)', "0"),
        (-2.5, "0", "-3"),
        (2.675, "0.00", "2.68"),
        (0.125, "0.0%", "12.5%"),
        (2134, "00000", "02134"),
        (5551234, "000\\-0000", "555-1234"),
        (2.5, 'General" kg"', "2.5 kg"),
        (0.5, "# ?/?", "0.5"),
        (12000, "0.00E+00", "12000"),
        (7, "@", "7"),
        (MAY, "[$-809]dddd\\ d\\ mmmm;@", "Tuesday 14 May"),
        (MAY, "dd/mm/yy", "14/05/24"),
        (MAY, "mm-dd-yy", "2024-05-14"),
        (MAY.replace(hour=9, minute=7), 'd mmm "at" h:mm', "14 May at 9:07"),
        (datetime.time(12, 30), "h:mm AM/PM", "12:30 PM"),
        (datetime.timedelta(hours=26, minutes=3), "[h]:mm", "26:03"),
    ],
)
def test_a_cell_is_read_as_it_is_shown(value, code, text):
    assert shown(value, code) == text


def test_a_workbooks_dates_and_prices_are_found_in_their_sentences(tmp_path):
    cells = [
        (MAY, "d mmmm", "14 May"),
        (MAY, "mm-dd-yy", "14/05/2024"),
        (MAY, "mm-dd-yy", "5/14/2024"),
        (MAY, "mm-dd-yy", "Tuesday, May 14th"),
        (MAY, "d mmmm", "Tuesday 14 May"),
        (MAY, "[$-407]d\\.\\ mmmm", "14. Mai"),
        (datetime.time(17), "h:mm", "5pm"),
        (4.5, '"£"0.00', "£4.50"),
        (1234.5, "#,##0.00\\ [$€-407]", "1.234,50 €"),
        (4.5, "General", "4.50"),
        (4.5, '"£"0.00', "4.50"),
    ]
    book = pytest.importorskip("openpyxl").Workbook()
    book.active.append(["act", "value", "text"])
    for row, (value, code, said) in enumerate(cells, 2):
        book.active.append(["inform", value, f"Not 14.55 or 114 Mayfair but {said}."])
        book.active.cell(row, 2).number_format = code
    book.save(tmp_path / "a.xlsx")
    assert [items[0].value for _, items in acts_in(tmp_path / "a.xlsx")] == [said for *_, said in cells]


def test_so_are_those_of_a_workbook_that_was_saved_as_text(tmp_path):
    cells = {"2024-05-14 00:00:00": "14 May", "03/04/2024": "March 4", "3.4.2024": "3 April", "4.5": "4.50"}
    cells |= {"1.250": "1,250.00", "£4.5": "£4.50", "N/A": "N/A"}
    rows = [(stored, f"It is {said}.") for stored, said in cells.items()]
    path = write(tmp_path / "a.csv", [("value", "text"), *rows, ("NaN", "Hello.")])
    assert [[item.value for item in items] for _, items in acts_in(path)] == [
        *([v] for v in cells.values()),
        [],
    ]


CONVLAB = [
    [
        ["Inform", "Hotel", "Area", "east"],
        ["Request", "Hotel", "Price", "?"],
        ["bye", "general", "none", "none"],
    ],
    {
        "Hotel-Inform": [["Area", "east"]],
        "Hotel-Request": [["Price", "?"]],
        "general-bye": [["none", "none"]],
    },
    {
        "categorical": [],
        "non-categorical": [
            {"intent": "inform", "domain": "hotel", "slot": "area", "value": "east", "end": 4}
        ],
        "binary": [
            {"intent": "request", "domain": "hotel", "slot": "price"},
            {"intent": "bye", "domain": "general", "slot": ""},
        ],
    },
]


@pytest.mark.parametrize("given", CONVLAB)
def test_convlabs_forms(tmp_path, given):
    meant = acts("hotel_inform(area=east)@hotel_request(price)@general_bye()")
    assert [meaning(read_act(form)) for form in (given, json.dumps(given), repr(given))] == meant * 3
    (path := tmp_path / "a.jsonl").write_text(json.dumps({"dialogue_acts": given, "utterance": "East."}))
    assert acts_in(path) == meant == acts_in(write(tmp_path / "a.csv", [("act", "text"), (given, "East.")]))


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"option": ["pickup"]}, "inform(option=pickup)"),
        ({"option": ["", None, "pickup"]}, "inform(option=pickup)"),
        ({"name": "Kiln", "option": [], "price": float("nan")}, "inform(name=Kiln)"),
        ("inform(option=['pickup'];other=[])", "inform(option=pickup)"),
        ('inform(option=["post", "pickup"], name=Kiln)', "inform(option=post;option=pickup;name=Kiln)"),
        ("name[Kiln], wifi, area[Docks]", "inform(name=Kiln;wifi;area=Docks)"),
        ("inform ( price = sorry; not known ; phone = 555 )", "inform(price='sorry; not known';phone=555)"),
        ("inform ( price = £5; £6 on Sundays )", "inform(price='£5; £6 on Sundays')"),
        ("inform(price=sorry; it's not known;a=b)", 'inform(price="sorry; it\'s not known";a=b)'),
        ("inform(name=Kiln; free wifi, pool)", "inform(name=Kiln;freewifi;pool)"),
        ({"opening-days": []}, "inform()"),
        ("inform ( name = Kiln ; free wifi )", "inform(name=Kiln;freewifi)"),
        ("inform(name = Kiln; free wifi)", "inform(name=Kiln;freewifi)"),
    ],
)
def test_lists_and_lone_words(given, meant):
    assert [meaning(read_act(given))] == acts(meant)


UNCLEAR = [
    ("inform(area=Docks,kids_allowed,name=Kiln)", "Kiln.", "inform(area=Docks;kids_allowed;name=Kiln)"),
    ("inform(area=Docks, Kids Allowed, area)", "Docks.", "inform(area=Docks;kids_allowed;area)"),
    ("inform(area=Docks,kids_allowed;name=Kiln)", "Kiln.", "inform(area=Docks;kids_allowed;name=Kiln)"),
    ("inform(food=fish, chips)", "Fish, chips.", "inform(food='fish, chips')"),
    ("inform(sign=No, Kids Allowed)", "It says No, Kids Allowed.", "inform(sign='No, Kids Allowed')"),
    (
        "inform(price=sorry; not known;phone=5)",
        "Sorry; not known.",
        "inform(price='sorry; not known';phone=5)",
    ),
    ("inform ( name = Kiln; kids allowed ; a = b )", "Kiln.", "inform(name=Kiln;kids_allowed;a=b)"),
]


def test_the_corpus_settles_what_an_act_alone_cannot(tmp_path):
    write(tmp_path / "train.csv", [("act", "text"), ("inform(kids_allowed=yes;area=Docks)", "Docks.")])
    outputs = write(tmp_path / "test.csv", [("act", "text"), *(row[:2] for row in UNCLEAR)])
    corpus = load_corpus(str(tmp_path), 1)
    assert [meaning(e.act) for e in corpus.test] == acts(*(meant for *_, meant in UNCLEAR))
    assert read_outputs(outputs, corpus.test) == [[text] for _, text, _ in UNCLEAR]
    save_corpus(corpus, tmp_path / "saved")
    assert load_corpus(str(tmp_path / "saved"), 1).digest() == corpus.digest()
    with pytest.raises(InputError, match=r"line 2: .*'kids_allowed' could be a slot"):
        acts_in(write(tmp_path / "alone.csv", [("act", "text"), UNCLEAR[0][:2]]))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("Main St.", "Try Main St. It is good."),
        ("Yo!", "Try Yo! It is good."),
        ("Elm", "Try Elm. It is good."),
    ],
)
def test_a_values_full_stop_may_be_the_sentences_too(value, text):
    example = Example(parse_act("inform(street=Oak Ave.)"), "Try Oak Ave. It is good.")
    codec = Codec.fit([example], "plain", min_count=1)
    act, ids = read_act({"street": value}), codec.encode(example)
    assert codec.readable(act, ids) == text and codec.readable(act, ids[:2]) == text.partition(" It")[0]
    inside = Example(example.act, "Try Oak Ave. today")
    assert codec.delexicalise(inside) == ["Try", "SLOT_STREET", "today"]
