"""What a few rows support, with no network."""

import random

import pytest

from rnnlg_cuda.families.acts.ranking import faults, problems_of
from rnnlg_cuda.families.acts.support.table import table_of
from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Example, parse_act
from train.families.acts.evidence import with_evidence
from train.families.acts.fitting import with_checker


def fitted(rows):
    examples = [Example(parse_act(act), text) for act, text in rows]
    return with_evidence(with_checker(Codec.fit(examples, "plain", 1, compose=True), examples), examples)


def rows_of(lines):
    return [line.strip().split(" | ") for line in lines.strip().splitlines()]


def said(codec, written):
    act, table = parse_act(written), table_of(codec)
    wordings = table.own(act)[:1] or [piece.wording for piece in table.composed(act)]
    return " ".join(codec.written(act, *table.filled(act, wording), True) for wording in wordings)


PRACTICE = fitted(
    rows_of("""
    book(tag=Mo) | Ihr Termin am Mo ist bestätigt.
    book(tag=Di;zeit=9) | Ich habe Sie am Di um 9 Uhr eingetragen.
    book(zeit=8;arzt=Roth) | Roth erwartet Sie um 8 Uhr.
    book(tag=Mo;arzt=Lang) | Sie haben am Mo einen Termin bei Lang.
    book(tag=Fr;video=no) | Der Termin am Fr findet nicht per Video statt.
    move(tag=Mi) | Ich habe Ihren Termin auf den Mi verschoben.
    move(tag=Do;zeit=7) | Wir verlegen ihn auf den Do um 7 Uhr.
    voll(tag=Fr) | Am Fr geht es leider nicht.
    voll(arzt=Kern) | Kern ist nicht im Haus.
    voll(tag=Sa;arzt=Roth;zeit=6) | Roth kann am Sa um 6 Uhr nicht kommen.
    info(essen=no) | Bitte essen Sie vorher nicht.
    info(essen=yes) | Sie dürfen vorher essen.
    info(preis=20) | Das kostet 20 Euro.
    info(dabei=Pass;dabei=Karte) | Bringen Sie Pass und Karte mit.
    info(tage=3) | Das dauert 3 Tage.
    """)
)


@pytest.mark.parametrize(
    ("act", "text"),
    [
        ("book(zeit=5)", "Ihr Termin um 5 Uhr ist bestätigt."),
        (
            "book(tag=So;zeit=5;video=no)",
            "Ich habe Sie am So um 5 Uhr eingetragen. Der Termin am So findet nicht per Video statt.",
        ),
        ("info(preis=5;essen=no)", "Das kostet 5 Euro. Bitte essen Sie vorher nicht."),
        ("info(dabei=A;dabei=B;dabei=C)", "Bringen Sie A, B und C mit."),
        ("voll(tag=So;arzt=Q)", "Q kann am So nicht kommen."),  # in parts, it would deny too much
        ("voll(tag=So;preis=5)", ""),
        ("move(zeit=5)", ""),  # "verlegen um 5 Uhr" would mean by five hours
        ("book(tag=So;video=yes)", ""),
        ("info(dabei=A)", ""),
        ("info(tage=1)", ""),  # the table has no singular
    ],
)
def test_another_language(act, text):
    assert said(PRACTICE, act) == text


GYM = fitted(
    rows_of("""
    hours(club=Bath;opens=6;closes=9) | Our Bath club is open from 6 to 9.
    hours(club=Ely;opens=7) | Someone is on the desk at Ely from 7.
    hours(day=Monday;closes=8) | On Monday we lock up at 8.
    find(room=Loft;time=noon;class=Spin) | Head to Loft at noon for Spin.
    find(class=Yoga;day=Friday;time=dawn) | See you on Friday at dawn for Yoga.
    change(day=Sunday;room=Hall) | Just for Sunday, we are moving to Hall.
    change(class=Spin;old=dawn;time=dusk) | Instead of dawn, Spin now starts at dusk.
    change(class=Yoga) | Yoga has changed.
    """)
)


@pytest.mark.parametrize(
    ("act", "garbled"),
    [
        ("hours(day=Friday;opens=5;closes=7)", "lock up from"),
        ("find(class=Barre;time=dusk)", "Head at"),
        ("change(class=Barre;room=Den)", "starts to"),
    ],
)
def test_a_phrase_that_needs_its_verb_or_its_partner_stays_with_it(act, garbled):
    assert garbled not in said(GYM, act)


def test_equal_values_keep_their_slots():
    codec = fitted(
        rows_of("""
        a(nights=3) | It is for 3 nights.
        a(guests=4) | We expect 4 guests.
        b(guests=2;nights=2) | Booked: 2 nights, 2 guests.
        c(x=5;y=5) | From 5 until 5.
        """)
    )
    assert said(codec, "b(guests=7;nights=8)") == "Booked: 8 nights, 7 guests."
    assert said(codec, "c(x=6;y=7)") == "" and said(codec, "c(x=5;y=5)") == "From 5 until 5."


def test_a_number_that_is_spelt_out_has_its_own_sentence():
    codec = fitted(
        [(f"a(n={n})", f"You have {n} parcels.") for n in (2, 3, 4)] + [("a(n=1)", "You have a parcel.")]
    )
    assert [said(codec, f"a(n={n})") for n in (1, 9)] == ["You have a parcel.", "You have 9 parcels."]


def test_a_count_is_not_said_of_each_part():
    rows = """
    found(n=3;food=Thai) | There are 3 Thai places.
    found(n=4;area=Soho) | There are 4 places around Soho.
    """
    assert said(fitted(rows_of(rows)), "found(n=2;food=Greek;area=Bow)") == ""


def hotels(share_without):
    """So many distinct sentences that a model is trusted. Every act has `parking`."""
    rng, rows = random.Random(0), []
    for number in range(600):
        parking = "no" if number < 600 * share_without else "yes"
        praise = " ".join(rng.sample(["quiet", "small", "old", "clean", "cosy", "smart", "plain", "warm"], 3))
        ending = rng.choice(["hotel", "inn", "house"]) + (
            " with parking." if parking == "yes" else " without parking."
        )
        rows.append((f"inform(name=N{number};parking={parking})", f"N{number} is one {praise} {ending}"))
    return fitted(rows)


@pytest.mark.parametrize("share_without", [0.5, 0.001])
def test_yes_and_no_are_told_apart_though_every_act_has_the_slot(share_without):
    codec = hotels(share_without)

    def passes(answer, text):
        act = parse_act(f"inform(name=Q;parking={answer})")
        return not faults(problems_of(codec, codec.meaning(act), tuple(codec.encode(Example(act, text)))))

    assert codec.evidence.fluent == {"inform"} and said(codec, "inform(name=Q;parking=no)").endswith(
        "without parking."
    )
    for answer, word, other in ("yes", "with", "without"), ("no", "without", "with"):
        assert passes(answer, f"Q is one old inn {word} parking.")
        assert not passes(answer, f"Q is one old inn {other} parking.")
        assert not passes(answer, "Q is one old inn.")
    assert not passes("yes", "Q old is one inn with parking.")  # no value was ever followed by that word


def test_facts_that_select_are_never_said_apart():
    codec = fitted(
        rows_of("""
        full(area=Powys) | Sites in Powys are sold out.
        full(dogs=yes) | Sites that allow dogs are sold out.
        full(date=5 June) | Sites are sold out on 5 June.
        inform(name=Elm;dogs=no) | Elm does not allow dogs.
        inform(name=Elm;fires=no) | Elm does not permit fires.
        inform(name=Ash;area=Fife) | Ash is a site in Fife.
        inform(name=Ash;dogs=yes) | Ash welcomes dogs.
        """)
    )
    assert said(codec, "full(area=Kent;dogs=yes)") in ("", "Sites in Kent that allow dogs are sold out.")
    assert (
        said(codec, "inform(name=Oak;area=Kent;dogs=no)") == "Oak is a site in Kent. Oak does not allow dogs."
    )


def test_a_sentence_that_echoes_an_answer_needs_one():
    codec = fitted(
        rows_of("""
        inform(name=Elm;dogs=no) | Elm does not allow dogs.
        inform(name=Ash;dogs=yes) | Ash welcomes dogs.
        inform(name=Fir;dogs=no;showers=no) | Fir does not allow dogs. There are no showers either.
        inform(name=Ash;showers=yes) | Ash has hot showers.
        inform(name=Yew;fires=no) | Fires are banned at Yew.
        inform(name=Ash;fires=yes) | Fires are permitted at Ash.
        """)
    )
    assert "either" not in said(codec, "inform(name=Oak;dogs=yes;showers=no)")
    assert said(codec, "inform(name=Oak;dogs=no;showers=no)").endswith("dogs. There are no showers either.")
