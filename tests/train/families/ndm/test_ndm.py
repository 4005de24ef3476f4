import json
import re
from dataclasses import replace

import pytest

from rnnlg_cuda import Generator
from rnnlg_cuda.families.ndm.codec import ANOTHER
from rnnlg_cuda.families.ndm.database import Database
from rnnlg_cuda.families.ndm.situation import Exchange, Situation, Update, asks_for_another
from rnnlg_cuda.families.ndm.truth import Contradictions, replies
from tests.support import tiny
from train.families.ndm.corpus import load_dialogues
from train.families.ndm.demo import bookings
from train.families.ndm.metrics import outcome

SCENARIO = [
    "I want cuban food.",
    "How about Indian?",
    "The east side, please.",
    "What is the address and phone number?",
]
ROWS = bookings()[1]


@pytest.fixture(scope="module")
def run(trained):
    return trained(
        "ndm", "--hidden", 32, "--dropout", 0.1, "--learning-rate", 0.02, "--beam", 5, "--consensus", 8
    )


@pytest.fixture(scope="module")
def domain():
    return tiny.learner("ndm")[0].codec


def test_it_succeeds_with_tracked_beliefs(run, figures):
    found = figures(run)
    assert found["tracker_percent"] > 95 and found["success_percent"] > 95 and found["bleu"] > 0.9
    assert found["corpus_success_percent"] == 100 and found["foreign_details"] == 0


def test_a_dialogue_that_grows_is_tracked_one_exchange_at_a_time(run, monkeypatch):
    generator, turns, dialogues, replies, read = Generator.load(run), [], [], [], []
    of = Exchange.of
    monkeypatch.setattr(Exchange, "of", lambda domain, *pair: read.append(pair[1]) or of(domain, *pair))
    for said in SCENARIO:
        dialogues.append((*turns, said))
        replies += generator.generate(dialogues[-1:])
        turns += [said, replies[-1]]
    assert read == SCENARIO
    assert replies == generator.generate(dialogues)
    assert generator.generate(dialogues[1:2]) == replies[1:2]


def test_chat_finds_no_match_narrows_down_and_gives_details(run, rnnlg):
    none, several, offer, details, _, again = rnnlg(
        "chat", run, stdin="\n".join([*SCENARIO, "/reset", SCENARIO[1]])
    ).out.splitlines()
    row = next(row for row in ROWS if (row["food"], row["area"]) == ("indian", "east"))
    assert none == "Sorry, there are no cuban restaurants." and "4 indian" in several and again == several
    assert row["name"] in offer and row["address"] in details and row["phone"] in details


def test_another_database_supplies_every_detail(run, rnnlg, tmp_path):
    name = "Bobby'); DROP TABLE entities; -- {x} \\1"
    rows = f'Our list\n\nName;FOOD;Area;Address;Phone\n"{name}";Indian;East;1 [name] Road;0042\n'
    (tmp_path / "mine.csv").write_text(rows)
    said = rnnlg("chat", run, "--database", tmp_path / "mine.csv", stdin="\n".join(SCENARIO)).out
    assert name in said and "1 [name] Road" in said and "0042" in said
    assert not any(row[slot] in said for row in ROWS for slot in ("name", "address", "phone"))
    (tmp_path / "mine.csv").write_text("name,food\nOne,thai\n")
    assert rnnlg("chat", run, "--database", tmp_path / "mine.csv", check=False).fails_with(
        "no entity has a 'area'"
    )


def test_the_action_plot(run, rnnlg, tmp_path):
    rnnlg("plot", run, "--out", tmp_path)
    assert (tmp_path / "actions.png").stat().st_size > 10_000


def test_values_are_never_read_as_sql():
    database = Database([{"a; --": "X' OR '1'='1"}, {"a; --": "y"}, {}], ["a; --"])
    found = [database.find({"a; --": value}) for value in ("x' or '1'='1", "Y", "%", "dontcare")]
    assert found == [[0], [1], [], [0, 1, 2]]


def test_another_entity_is_named_if_there_is_one(domain):
    for wanted, owed in (({"food": "thai"}, ["name"]), ({"food": "thai", "area": "east"}, [])):
        first = Situation(domain).after_user("", Update(wanted, frozenset()))
        first = first.after_system(first.values()["name"])
        second = first.after_user("", Update({}, frozenset({ANOTHER})))
        assert second.owed() == owed and (second.row != first.row) == bool(owed)


@pytest.mark.parametrize(("food", "chance"), [("thai", 0.5), ("martian", 0.5), ("martian", 0.9)])
def test_an_unknown_word_is_never_a_value(domain, food, chance):
    exchange = Exchange.of(domain, "", f"I want {food} food.")
    chosen = [0, max(exchange.values["food"]), *[0] * len(domain.requests)]
    update = exchange.update(chosen, [chance] * len(chosen))
    assert update.informed == ({"food": food} if food == "thai" else {})
    assert update.unknown == (food,) * (chance > 0.7)


def test_the_user_is_told_of_an_unknown_word_and_the_beliefs_stand(run, rnnlg):
    turns = [
        "I want korean food.",
        "I want thai food in the east.",
        "How about korean?",
        "What is the address?",
    ]
    puzzled, _, _, details = rnnlg("chat", run, stdin="\n".join(turns)).out.splitlines()
    assert puzzled == 'I do not know "korean". Could you put it another way?'
    assert next(row for row in ROWS if (row["food"], row["area"]) == ("thai", "east"))["address"] in details


def test_it_offers_another_match_though_its_corpus_never_did(run, rnnlg, tmp_path):
    rows = "name,food,area,address\nUno,thai,east,1 A St\nDuo,thai,east,2 B St\nSolo,greek,east,3 C St"
    (tmp_path / "mine.csv").write_text(rows)
    turns = [
        "I want thai food in the east.",
        "What is the address?",
        "Is there another one?",
        "What is the address?",
    ]
    turns += ["/reset", "I want greek food in the east.", "Anything else?"]
    said = rnnlg("chat", run, "--database", tmp_path / "mine.csv", stdin="\n".join(turns)).out.splitlines()
    assert "1 A St" in said[1] and said[2].startswith("Another match is Duo.") and "2 B St" in said[3]
    assert said[-1].startswith("Solo is the only match.")
    assert not asks_for_another("No, I don't need anything else.") and asks_for_another("No. Any other?")


def test_no_reply_denies_the_row_in_hand():
    bundle = tiny.learner("ndm")[0]
    bundle.networks += tiny.learner("tracker")[0].networks
    bundle.networks[0].output_layer()[1].data[bundle.codec.vocabulary.lookup(" no")] = 50
    said = [
        Generator(replace(bundle, codec=replace(bundle.codec, rows=rows))).generate(["Hello."], max_length=6)[
            0
        ]
        for rows in (ROWS, [])
    ]
    assert [bool(re.search(r"(?i)\bno\b", reply)) for reply in said] == [False, True]


def test_an_ordinary_word_is_banned_where_it_is_another_rows_value(domain):
    rows = [ROWS[0] | {"parking": "free"}, ROWS[1] | {"parking": "very costly"}]
    words = "free very very costly two only several"
    domain = replace(domain, rows=rows).fitted([], [words], 1)
    situation = Situation(domain).after_user("", Update({}, frozenset()))
    banned = {domain.vocabulary.tokens[index].strip() for index in Contradictions(domain).of(situation)}
    assert banned & set(words.split()) == {"costly", "two", "only"}


def test_a_request_waits_until_something_matches(domain):
    asked = Situation(domain).after_user("", Update({"food": "welsh"}, frozenset({"phone"})))
    assert asked.owed() == [] and asked.values() == {"food": "welsh"}
    found = asked.after_user("", Update({"food": "thai"}, frozenset()))
    assert found.owed() == ["phone", "name"]
    assert found.after_user("", Update({}, frozenset())).owed() == []


@pytest.mark.parametrize(
    ("food", "text"),
    [("indian", "An indian"), ("thai", "A thai"), ("european", "A european"), ("The East", "The East")],
)
def test_the_article_fits_the_value(domain, food, text):
    domain = domain.fitted(["a an"], ["a an"], 1)
    for article in (" a", " an"):
        assert (
            domain.realise(tuple(map(domain.vocabulary.lookup, (article, " [food]"))), {"food": food}) == text
        )


def test_match_and_success_follow_the_last_named_entity():
    corpus = load_dialogues("demo", None)
    right, wrong = ROWS[0], ROWS[1]
    dialogue = corpus.test[0]._replace(
        constraints={"food": "dontcare", "area": right["area"]}, requests=("phone", "food")
    )

    def judged(*replies, **changes):
        return outcome(corpus.domain, dialogue._replace(**changes), replies)

    assert judged(wrong["name"], right["name"], right["phone"]) == (True, True)
    assert judged(right["name"], right["address"]) == (True, False)
    assert judged(right["name"], wrong["name"], right["phone"]) == judged("Hello.") == (False, False)
    assert judged(right["name"], right["phone"], finished=False) == (False, False)


def test_camrest_in_chat(rnnlg, trained, figures, data_root):
    run = trained("ndm", "--data", "camrest676", "--epochs", 10, "--beam", 5, "--consensus", 0)
    assert figures(run)["success_percent"] > 70 and figures(run)["foreign_details"] == 0
    turns = [
        "I am looking for a restaurant that serves Swedish food.",
        "How about Indian food?",
        *SCENARIO[2:],
    ]
    none, _, _, details = rnnlg("chat", run, stdin="\n".join(turns)).out.splitlines()
    rows = json.loads((data_root / "camrest676/CamRest.json").read_text().split("\n", 5)[5])
    fitting = [row for row in rows if (row.get("food"), row["area"]) == ("indian", "east")]
    assert re.search(r"\bno\b", none) and any(
        row["phone"] in details and row["address"] in details for row in fitting
    )


def test_a_count_is_not_given_beside_a_value_that_only_some_matches_have(domain):
    thai = Situation(domain).after_user("", Update({"food": "thai"}, frozenset()))
    food, area = (tuple(map(domain.vocabulary.lookup, (" [#]", f" [{slot}]"))) for slot in ("food", "area"))
    assert replies(thai, [area, food]) == ["4 thai"]
    assert replies(thai, [area]) == [f"One match is {thai.values()['name']}."]


def test_a_value_that_ends_a_sentence_gets_no_second_full_stop(domain):
    domain = domain.fitted(["try it."], ["try it."], 1)
    ids = tuple(map(domain.vocabulary.lookup, (" try", " [name]", ".", " try", " it", ".")))
    assert domain.realise(ids, {"name": "Mill & Co."}) == "Try Mill & Co. Try it."
