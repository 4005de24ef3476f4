import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rnnlg_cuda import InputError
from rnnlg_cuda.families.acts.text import prose, protocol
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Example, Item, format_act, parse_act
from rnnlg_cuda.text import EOS, UNK
from train.corpora import load_corpus, toolkit_resource

PLAIN = [
    ("inform(name=Zizzi;food=Thai;kids=yes)", "Zizzi is a thai place, and it welcomes children."),
    ("inform(name=Aroma;price=low)", "Aroma's menu won't break the bank (really)."),
    ("inform(name=Aroma;price=high)", "Aroma costs £30-40."),
    ("select(food=Thai;food=Greek)", "Thai or Greek?"),
    ("compare(name=A1;food=Thai;name=B2;food=Greek)", "B2 serves Greek and A1 serves Thai."),
    ("goodbye()", "Goodbye!"),
]
BENCHMARK = [
    ("inform(name=x 1;type=laptop;weight=2 kg)", "the x 1 laptop weighs 2 kg ."),
    ("inform_count(count=9;type=laptop;family=dontcare)", "there are 9 laptops in all families . i can help"),
    ("?select(weight=1 kg;weight=2 kg)", "do you want 1 kg or 2 kg"),
    (
        "?compare(name=x;weight=1 kg;hasusbport=true;name=y;weight=2 kg;hasusbport=false)",
        "x weighs 1 kg and has usb , y weighs 2 kg and has no usb",
    ),
]


def examples(rows, domain=None):
    return [Example(parse_act(act, domain), text) for act, text in rows]


def ids(codec, sentence):
    found = [codec.vocabulary.lookup(token) for token in sentence.split()]
    assert UNK not in found
    return found


@pytest.fixture(scope="module")
def plain():
    return Codec.fit(examples(PLAIN), "plain", min_count=1)


@pytest.fixture(scope="module")
def benchmark_codec():
    return Codec.fit(examples(BENCHMARK, "laptop"), "benchmark", min_count=1)


def test_said_slots_are_delexicalised_and_paraphrased_ones_are_features(plain):
    assert plain.verbatim == {"name", "food"}
    assert {("price", "low"), ("price", "high"), ("kids", "yes"), ("NONE", "NONE")} < set(
        plain.ontology.features
    )
    assert (plain.vocabulary.tokens[UNK], plain.vocabulary.tokens[EOS]) == ("<unk>", "</s>")


def test_plain_text_comes_back_as_written(plain):
    for example in examples(PLAIN):
        assert plain.realise(example.act, plain.encode(example)) == example.text.replace("thai", "Thai")


@settings(max_examples=200)
@given(st.lists(st.text("AB1é中#@_-'()£", min_size=1, max_size=5), max_size=4).map(" ".join))
def test_spacing_survives_tokenisation(text):
    text = "X " + text if text else "X"
    assert prose.detokenise(prose.tokenise(text), {}, english=False) == text


@pytest.mark.parametrize(
    "value", ["iPhone café", "A & B", "x=(y)", "SLOT_FOOD", "</s>", "a  .  b", "Yes", "@@"]
)
def test_values_come_back_exactly(plain, benchmark_codec, value):
    act = parse_act(format_act("inform", (Item("name", value), Item("food", "Indian"))))
    assert plain.meaning(act) == plain.meaning(parse_act("inform(food=x;name=y)"))
    assert (
        plain.realise(act, ids(plain, "SLOT_NAME is a SLOT_FOOD place .")) == f"{value} is an Indian place."
    )
    assert benchmark_codec.readable(act, ids(benchmark_codec, "SLOT_NAME can help")) == f"{value} can help."


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [
        ("the X is near", "the carriage inn", "the carriage inn is near"),
        ("try a X", "The Eagle", "Try The Eagle"),
        ("try the X", "Theatre Bar", "Try the Theatre Bar"),
        ("try a X", "8 bells", "Try an 8 bells"),
        ("try an X", "usual one", "Try a usual one"),
        ("try X", "the Eagle", "Try the Eagle"),
    ],
)
def test_an_article_suits_its_value_and_is_not_said_twice(text, value, expected):
    tokens = text.split()
    assert prose.detokenise(tokens, {tokens.index("X"): value}, english=True) == expected


def test_text_that_looks_like_a_token_stays_text():
    rows = examples([("inform(name=Bo)", "Bo wrote SLOT_NAME and </s>, not Bob.")])
    codec = Codec.fit(rows, "plain", min_count=1)
    said = codec.realise(parse_act("inform(name=Al)"), codec.encode(rows[0]))
    assert said == "Al wrote SLOT_NAME and </s>, not Bob."


@pytest.mark.parametrize(
    ("act", "text", "expected"),
    [
        ("a(n=5)", "5 of 5.5 or 15", "SLOT_N of 5.5 or 15"),
        ("a(n=Caf\u00e9)", "At CAFE\u0301!", "At SLOT_N !"),
        ("a(n=Joe's)", "Joe’s\u00a0isn’t far", "SLOT_N isn't far"),
        ("a(n=Soho;m=Soho Bar)", "Soho Bar in Soho", "SLOT_M in SLOT_N"),
        ("a(n=Soho;m=Soho)", "Soho near Soho", "SLOT_N near SLOT_M"),
        ("a(n=北京)", "在北京。", "在@@ SLOT_N ##。"),
    ],
)
def test_finding_values(act, text, expected):
    rows = examples([(act, text)])
    assert " ".join(Codec.fit(rows, "plain").delexicalise(rows[0])) == expected


def test_meaning(plain):
    meaning = plain.meaning(parse_act("select(food=a;food=b;kids=True)"))
    food, ontology = plain.vocabulary.lookup("SLOT_FOOD"), plain.ontology
    names = [("food", "_1"), ("food", "_2"), ("kids", "yes")]
    assert ontology.types[meaning.type] == "select"
    assert [ontology.features[index] for index in meaning.features] == names
    assert [
        (ontology.slots[s], ontology.classes[c]) for s, c in zip(meaning.slots, meaning.classes, strict=True)
    ] == names
    assert (meaning.owed, meaning.closes) == (((food, 2),), ((food, 1), (food, 2), (-1, 0)))
    assert plain.slot_errors(meaning, ids(plain, "SLOT_FOOD or SLOT_NAME")) == (2, 2, 2)


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        ("greet(name=x)", "act type 'greet'; it knows compare, goodbye, inform, select"),
        ("inform(wifi=yes)", "slot 'wifi'; it knows food, kids, name, price"),
        ("inform(price=mid)", "price=mid; it knows price=high, price=low"),
        ("inform(name)", r"name=\?"),
        ("select(food=a;food=b;food=c)", "food=<value number 3>"),
    ],
)
def test_strict_names_what_is_unknown(plain, act, cause):
    with pytest.raises(InputError, match=cause):
        plain.meaning(parse_act(act))
    assert len(plain.unseen(parse_act(act))) == 1


def test_lenient_still_owes_known_tokens(plain):
    meaning = plain.meaning(parse_act("greet(food=a;food=b;food=c;wifi=yes)"), strict=False)
    assert (meaning.type, len(meaning.features)) == (-1, 2)
    assert meaning.owed == ((plain.vocabulary.lookup("SLOT_FOOD"), 3),)


@pytest.mark.parametrize(
    "act", ["compare(name=A;food=a;name=B;food=b)", "compare(name=A;name=B;food=a;food=b)"]
)
@pytest.mark.parametrize(
    ("sentence", "expected", "misplaced"),
    [
        ("SLOT_NAME serves SLOT_FOOD and SLOT_NAME_2 serves SLOT_FOOD", "A serves a and B serves b", 0),
        ("SLOT_NAME_2 serves SLOT_FOOD and SLOT_NAME serves SLOT_FOOD", "B serves b and A serves a", 0),
        ("SLOT_FOOD SLOT_NAME_2 or SLOT_FOOD SLOT_NAME", "b B or a A", 0),
        ("SLOT_NAME_2 and SLOT_NAME serves SLOT_FOOD and SLOT_FOOD", "B and A serves b and a", 1),
    ],
)
def test_each_thing_keeps_its_attributes(plain, act, sentence, expected, misplaced):
    assert plain.realise(parse_act(act), ids(plain, sentence)) == expected
    assert plain.slot_errors(plain.meaning(parse_act(act)), ids(plain, sentence)) == (4, misplaced, 0)


def test_swapped_answers_are_another_meaning_and_an_error(benchmark_codec):
    codec, example = benchmark_codec, examples(BENCHMARK, "laptop")[-1]
    swapped = parse_act("?compare(name=x;weight=1 kg;hasusbport=false;name=y;weight=2 kg;hasusbport=true)")
    assert codec.meaning(swapped, False).features != codec.meaning(example.act).features
    assert codec.slot_errors(codec.meaning(example.act), codec.encode(example)) == (6, 0, 0)
    assert codec.slot_errors(codec.meaning(swapped, False), codec.encode(example)) == (6, 2, 0)


def test_benchmark_forms(benchmark_codec):
    codec = benchmark_codec
    counted, select = (codec.encode(example) for example in examples(BENCHMARK, "laptop")[1:3])
    act = parse_act("inform_count(count=12;family=dontcare)")
    assert codec.realise(act, counted) == "there are 12 laptop -s in all family -s . i can help"
    assert codec.readable(act, counted) == "There are 12 laptops in all families. I can help."
    assert codec.readable(parse_act("?select(weight=A;weight=B)"), select) == "Do you want A or B?"
    assert codec.vocabulary.lookup("SLOT_TYPE") not in codec.restricted


def test_several_domains_are_told_apart():
    rows = examples([("bye()", "bye")], "tv") + examples([("bye()", "bye")], "hotel")
    codec = Codec.fit(rows, "benchmark")
    assert codec.meaning(rows[0].act) != codec.meaning(rows[1].act)


def test_extending_keeps_ids_and_treatment(plain):
    new = examples([("offer(price=mid;near=Ely)", "A mid price near Ely.")])
    grown = plain.extended(new, min_count=1)
    assert grown.verbatim == plain.verbatim | {"near"}
    assert grown.unseen(new[0].act) == []
    for example in examples(PLAIN):
        assert grown.meaning(example.act) == plain.meaning(example.act)
        assert grown.encode(example) == plain.encode(example)


def test_json_round_trip_and_damage(plain, benchmark_codec):
    for codec in (plain, benchmark_codec):
        assert Codec.from_json(json.loads(json.dumps(codec.to_json()))) == codec
    saved = plain.to_json()
    damaged = [None, {**saved, "tokens": saved["tokens"][1:]}, {**saved, "types": ["a", "a"]}]
    damaged += [{**saved, "slots": []}, *({**saved, key: [7]} for key in saved)]
    for data in damaged:
        with pytest.raises(InputError, match="damaged"):
            Codec.from_json(data)


def test_toolkit_codec_gives_the_saved_models_inputs(data_root, golden_root):
    tokens, lines = (toolkit_resource(name).read_text().split() for name in ("vocab", "feat_template.txt"))
    codec = Codec.from_toolkit(tokens, lines, "restaurant")
    test = load_corpus("restaurant", 0).test
    for row in map(json.loads, (golden_root / "restaurant.sclstm-logprob.jsonl").read_text().splitlines()):
        example = test[row["index"]]
        assert codec.delexicalise(example) == row["delexicalised"].split()
        listed = set(protocol.features(example.act)[1] or [("NONE", "NONE")]) & set(codec.ontology.features)
        assert {codec.ontology.features[i] for i in codec.meaning(example.act, False).features} == listed
    compare = codec.meaning(parse_act("?compare(name=a;price=1;name=b;price=2)"))
    assert {codec.vocabulary.tokens[token]: n for token, n in compare.owed} == {
        "SLOT_NAME": 2,
        "SLOT_PRICE": 2,
    }


def test_errors_on_ids_agree_with_the_scorer(data_root):
    corpus = load_corpus("hotel", 0)
    codec = Codec.fit(corpus.train + corpus.test, "benchmark", min_count=1)
    for example in corpus.test:
        encoded = codec.encode(example)
        expected = protocol.slot_errors(example.act, [codec.realise(example.act, encoded)])
        assert codec.slot_errors(codec.meaning(example.act), encoded) == expected
