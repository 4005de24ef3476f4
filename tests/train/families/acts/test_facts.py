"""The checker, composition and corpora as they come, through the real commands."""

import json
import random
import shutil

import pytest

from bench.runs import german, judge
from rnnlg_cuda import Generator, InputError
from rnnlg_cuda.families.acts.text.notation import Example, parse_act
from train.corpora import Corpus, load_corpus
from train.families.acts import tuning
from train.metrics import score

COMPOSED = "composed from parts of the act"


@pytest.fixture(scope="module")
def hotels(tmp_path_factory):
    return german.write(tmp_path_factory.mktemp("hotels"), 500)


@pytest.fixture(scope="module")
def hotel_run(trained, hotels):
    return trained("sclstm", "--data", hotels, "--hidden", 48)


@pytest.fixture(scope="module")
def game_run(trained, tmp_path_factory):
    rng, rows = random.Random(0), []
    for _ in range(300):
        name, platforms = (
            f"Game{rng.randrange(99)}",
            rng.sample(["PC", "Xbox", "Amiga", "Wii"], rng.randint(1, 3)),
        )
        act, text = (
            f"inform(name[{name}], platforms[{', '.join(platforms)}])",
            f"{name} runs on {' and '.join(sorted(platforms))}.",
        )
        if rng.random() < 0.3:
            act, text = act + "@reqmore()", text + " Anything else?"
        rows += [(act, text)] + [("bye()", "Goodbye.")] * (rng.random() < 0.1)
    path = tmp_path_factory.mktemp("games") / "games.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return trained("sclstm", "--data", path, "--hidden", 32)


def best(run, act):
    return Generator.load(run).candidates([act], 1)[0][0]


def test_unseen_answers_in_another_language_are_right(hotel_run, hotels):
    acts = [example.act.source for example in load_corpus(str(hotels), 1).test]
    texts = [one[0].text for one in Generator.load(hotel_run).candidates(acts, 1)]
    assert sum(map(german.fully_right, acts, texts)) >= 0.95 * len(acts)


def test_negation_after_the_verb_is_learnt_without_spaces():
    rng, things = random.Random(0), {"dog": "犬", "car": "車", "bath": "風呂"}
    examples = []
    for _ in range(200):
        answers = {slot: rng.choice(["yes", "no"]) for slot in rng.sample(sorted(things), 2)}
        text = "".join(f"{things[s]}はあり{'ます' if a == 'yes' else 'ません'}。" for s, a in answers.items())
        examples.append(Example(parse_act(f"inform({';'.join(map('='.join, answers.items()))})"), text))
    corpus, act = Corpus("ja", "plain", examples, [], []), parse_act("inform(dog=no;car=yes)")
    texts = "犬はありません。車はあります。", "犬はあります。車はありません。", "犬はありません。"
    assert [score(corpus, [Example(act, "x")], [[text]])["fact_errors"] for text in texts] == [0, 2, 1]


def test_a_fact_without_known_wordings_is_counted_as_unchecked():
    rows = [(f"inform(name=N{i};mood={'ab'[i % 2]})", f"N{i} is w{i}") for i in range(40)]
    corpus = Corpus("vague", "plain", [Example(parse_act(act), text) for act, text in rows], [], [])
    figures = score(corpus, corpus.train[:3], [["N0 is"], ["N1 is"], ["it is"]])
    assert (figures["facts"], figures["fact_errors"], figures["unchecked_facts"]) == (3, 1, 3)


@pytest.mark.parametrize(("stars", "said"), [(1, "1 Stern "), (4, "4 Sterne "), (11, "11 Sterne ")])
def test_numbers_agree(hotel_run, stars, said):
    assert said in best(hotel_run, {"name": "X", "sterne": stars, "wlan": True}).text.replace(".", " ")


@pytest.mark.parametrize(
    ("act", "said"),
    [
        ("?request(area)@inform(name=Aroma;food=Thai)", ["Aroma", "Thai", "?"]),
        ("inform(name=Aroma;food=Thai;food=Greek;food=Irish)", ["Aroma", "Thai", "Greek", "Irish"]),
        (
            "inform(name=A1;food=Thai)@inform(name=B1;food=Irish)@inform(name=C1;food=Greek)",
            ["A1", "Thai", "B1", "Irish", "C1", "Greek"],
        ),
    ],
)
def test_acts_that_training_lacked_are_composed_and_marked(demo_run, act, said):
    found = best(demo_run, act)
    places = [found.text.index(value) for value in said]
    assert places == sorted(places) and found.problems[0] == COMPOSED and "SLOT_" not in found.text


def test_a_new_member_of_a_list_is_only_a_best_attempt(game_run):
    for act in "inform(name[Q], platforms[Wii, PC])", {"name": "Q", "platforms": ["Wii", "PC"]}:
        assert Generator.load(game_run).generate([act]) == ["Q runs on PC and Wii."]
    found = best(game_run, "inform(name[Q], platforms[Wii, Atari])")
    assert "Wii" in found.text and "Atari" in found.text and "platforms=Atari is unknown" in found.problems[0]


def test_joined_acts_are_learnt_type_by_type(game_run):
    assert best(game_run, "inform(name=Q;platforms=PC)@reqmore()").text == "Q runs on PC. Anything else?"
    assert "Goodbye" in best(game_run, "inform(name=Q;platforms=PC)@bye()").text


def test_what_cannot_be_said_is_told(rnnlg, hotel_run):
    act = "inform(name=X;sterne=2;wlan=dontcare)"
    assert best(hotel_run, act).problems == ["missing: wlan=dontcare"]
    assert (
        "warning: input 1: missing: wlan=dontcare" in rnnlg("generate", hotel_run, act, "--best-attempt").err
    )
    with pytest.warns(UserWarning, match="wlan=dontcare"):
        Generator.load(hotel_run).generate([act], best_attempt=True)
    assert "worded as inform" in best(hotel_run, "inform_again(name=X;sterne=2)").problems[0]
    for unknown in "inform(pool=yes)", "shout(name=X)":
        with pytest.raises(InputError, match="does not know"):
            best(hotel_run, unknown)


def test_json_lines_are_the_candidates(rnnlg, hotel_run):
    act = {"name": 'Joe\'s; "Inn"', "sterne": 3, "sauna": False}
    result = rnnlg(
        "generate", hotel_run, "--json", "--n-best", 2, stdin=json.dumps(act) + "\n\n{\n", check=False
    )
    first, blank, bad = map(json.loads, result.out.splitlines())
    assert first == [vars(one) for one in Generator.load(hotel_run).candidates([act], 2)[0]]
    assert act["name"] in first[0]["text"] and first[0]["score"] >= first[1]["score"]
    assert blank == bad == [] and result.status == 1


def test_phrases_correct_the_checker(rnnlg, trained, hotel_run, hotels, tmp_path):
    act, phrases = "inform(name=X;sterne=2;wlan=yes)", tmp_path / "phrases.txt"
    used = "WLAN" if "WLAN" in rnnlg("generate", hotel_run, act).out else "Internet"
    phrases.write_text(f"# a lie, which the search must then avoid\n{used} -> sauna=yes\nnie -> not\n")
    assert used not in rnnlg("generate", hotel_run, act, "--phrases", phrases).out
    run = trained("sclstm", "--init", hotel_run, "--data", hotels, "--epochs", 1, "--phrases", phrases)
    assert " nie" in rnnlg("report", "--data", hotels, "--phrases", phrases).out
    phrases.write_text("\nBad -> pool=yes")
    assert Generator.load(run)._bundle.codec.checker.cues[used.lower(),][:2] == ("sauna", "yes")
    assert rnnlg("generate", run, act, "--phrases", phrases, check=False).fails_with("line 2: pool=yes")


def test_the_report_says_how_each_fact_is_checked(rnnlg, hotels):
    lines = {line.split()[0]: line for line in rnnlg("report", "--data", hotels).out.splitlines() if line}
    assert "phrases, negation" in lines["hunde=no"] and "copying" in lines["sterne"]
    assert "keine" in lines["Negators:"]


def test_a_run_may_have_no_checker(trained, hotels):
    run = trained("sclstm", "--data", hotels, "--no-checker", "--epochs", 1, "--hidden", 8)
    assert "unchecked: wlan=no" in best(run, "inform(name=X;sterne=2;wlan=no)").problems
    with pytest.raises(InputError, match="wlan=dontcare"):
        best(run, "inform(wlan=dontcare)")


def test_consensus_changes_only_the_order(demo_run):
    generator, acts = Generator.load(demo_run), ["inform(name=A;food=Thai;area=Soho)"]
    plain, agreed = ([c.text for c in generator.candidates(acts, 30, consensus=w)[0]] for w in (0, 10))
    assert plain != agreed and sorted(plain) == sorted(agreed)


def test_what_a_narrow_beam_finds_ranks_first(hotel_run, hotels):
    generator = Generator.load(hotel_run)
    acts = [example.act.source for example in load_corpus(str(hotels), 1).test]
    narrow = generator.candidates(acts, beam=1, candidates=1)
    both, wide = generator.candidates(acts, 5, first_beam=1), generator.candidates(acts, 5)
    passing = [i for i, (one,) in enumerate(narrow) if not one.problems]
    assert [both[i][0].text for i in passing] == [narrow[i][0].text for i in passing]
    assert any(both[i][0].text != wide[i][0].text for i in passing)
    assert [len(one) for one in both] == [len(one) for one in wide]
    assert all(
        set(one[0].problems) <= {COMPOSED, *other[0].problems} for one, other in zip(both, wide, strict=True)
    )


@pytest.mark.parametrize(
    ("gain", "flags", "kept"), [(-1, [], 3), (1, [], None), (-1, ["--first-beam", 0], 0)]
)
def test_training_keeps_a_narrow_beam_only_if_it_gains(
    rnnlg, hotel_run, tmp_path, monkeypatch, gain, flags, kept
):
    monkeypatch.setattr(tuning, "FEWEST_ACTS", 10)
    monkeypatch.setattr(tuning, "GAIN", gain)
    run = shutil.copytree(hotel_run, tmp_path / "run")
    rnnlg("sclstm", "--resume", "--out", run, *flags)
    assert json.loads((run / "config.json").read_text())["decoding"]["first_beam"] == kept


def test_a_validation_split_is_found_held_out_or_done_without(hotels, tmp_path):
    corpus = load_corpus(str(hotels), 1)
    assert (len(corpus.train), len(corpus.valid)) == (450, 50)
    tiny = german.write(tmp_path, 30)
    assert load_corpus(str(tiny), 1).valid == load_corpus(str(tiny), 1).train
    shutil.copy(tiny / "test.jsonl", tiny / "devel.jsonl")
    assert len(load_corpus(str(tiny), 1).valid) == 100


def test_an_act_type_that_occurs_once_keeps_its_words(trained, tmp_path):
    with (german.write(tmp_path, 30) / "train.jsonl").open("a") as file:
        print(json.dumps({"act": "abschied()", "text": "Auf Wiedersehen!"}), file=file)
    run = trained("sclstm", "--data", tmp_path, "--hidden", 32, "--beam", 3, "--epochs", 150)
    assert Generator.load(run).generate(["abschied()"]) == ["Auf Wiedersehen!"]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("rows.csv", "a(b=c),c it is", ["a(b=c,broken", "a(b=c),", 'a(b=c),"open', "a(b=c),x,y,z"]),
        (
            "rows.jsonl",
            '["a(b=c)", "c it is"]',
            ['["a(b=c", "x"]', "{", "7", '{"act": {"b": [[]]}, "text": "x"}'],
        ),
    ],
)
def test_bad_rows_are_skipped_and_listed(rnnlg, tmp_path, name, good, bad):
    (path := tmp_path / name).write_text("".join(f"{good}\n{line}\n" for line in bad) + f"{good}\n")
    assert rnnlg("report", "--data", path, check=False).fails_with("line 2")
    result = rnnlg("knn", "--data", path, "--skip-bad-rows", "--out", tmp_path / "run")
    assert [line.split("line ")[1][0] for line in result.err.splitlines() if "skipped" in line] == list(
        "2468"
    )
    assert sum(map(len, load_corpus(str(path), 1, skip_bad_rows=True).splits.values())) == 5
    assert json.loads(rnnlg("evaluate", tmp_path / "run", "--json").out)["hypotheses"] == 1


def test_the_benchmarks_judges_notice_errors():
    act = "name[A1], priceRange[high], familyFriendly[no]"
    assert not judge.e2e(act, "A1 is expensive and not family-friendly.").errors
    assert len(judge.e2e(act, "A1 is a family friendly pub.").errors) == 3
    act = "inform(name[G1], platforms[PC, Xbox], has_linux_release[no], has_mac_release[yes])"
    assert not judge.viggo(act, "G1 is for PC and Xbox. It is not on Linux, but it is on Mac.").errors
    assert len(judge.viggo(act, "G1 is for PC. It is not on Linux or Mac.").errors) == 2
    assert judge.loops("it is in the in the centre") and not judge.loops("it is in the centre")
    assert not german.fully_right("inform(name=X;sterne=1;wlan=no)", "X hat 1 Stern und hat WLAN.")
