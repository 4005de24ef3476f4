import json
from dataclasses import replace

import pytest

from rnnlg_cuda import Generator
from rnnlg_cuda.families.seq2seq.conditions import Conditions
from rnnlg_cuda.loading import load_bundle
from rnnlg_cuda.text import EOS, UNK, Vocabulary
from rnnlg_cuda.text.lexicon import Lexicon, TextCodec, tokenise
from train.families.seq2seq.copying import name_ends, with_hidden_words
from train.families.seq2seq.demo import MESSAGES, messages, translations

SMALL = "--hidden", 32, "--batch-size", 32, "--learning-rate", 0.02, "--dropout", 0.1


@pytest.fixture(scope="module")
def copier(trained):
    return trained("seq2seq", "--copy", *SMALL, "--epochs", 5)


def test_subwords_spell_a_new_word_and_survive_saving():
    german = [source for source, _ in translations()]
    lexicon = Lexicon(Vocabulary(), "subwords").grown(german, 2, 1000)
    saved = TextCodec.from_json(json.loads(json.dumps(TextCodec(lexicon, lexicon).to_json())))
    assert saved == TextCodec(lexicon, lexicon) and lexicon == Lexicon(Vocabulary(), "subwords").grown(
        german, 2, 1000
    )
    ids = saved.source.encode(text := "Heute hat der Hutfuchs den Ballkorb gebunden.")
    assert UNK not in ids and len(ids) < 0.8 * len(text) and lexicon.decode(ids) == " " + text
    assert lexicon.unknown("der ж") == ["ж"]


@pytest.mark.parametrize("model", ["lm", "seq2seq", "hred", "vhred"])
def test_every_text_model_takes_subwords(trained, figures, rnnlg, model):
    run = trained(
        model, "--tokens", "subwords", "--hidden", 8, "--epochs", 1, "--share", 0.3, "--decode", "greedy"
    )
    assert figures(run)["unknown_percent"] == 0
    result = rnnlg("generate", run, "deren tale")
    assert result.out.strip() and "unknown" not in result.err
    config = json.loads((run / "config.json").read_text())
    config["ontology"]["subwords"] = config["ontology"]["subwords"][:40]
    (run / "config.json").write_text(json.dumps(config))
    assert rnnlg("generate", run, "a", check=False).fails_with("damaged")


def test_a_compound_keeps_its_inner_punctuation():
    found = tokenise('Open "~/a-b/c_2.tar.gz", then 1,024.5 (x=y).', "compounds")
    assert "|".join(found) == ' Open| "|~/a-b/c_2.tar.gz|"|,| then| 1,024.5| (|x|=|y|)|.'


@pytest.mark.parametrize("decode", ["beam", "greedy", "sample"])
def test_what_training_never_saw_comes_through_as_typed(copier, decode):
    sources, targets = zip(
        ("rename Q3_Übersicht.v2.xlsx -> b.c", 'The file "Q3_Übersicht.v2.xlsx" is now called "b.c".'),
        *messages(40, 1),
        strict=True,
    )
    generator = Generator.load(copier)
    found = generator.generate(sources, decode=decode, temperature=0.2)
    assert found[0] == targets[0] and sum(map(str.__eq__, found, targets)) >= 39
    assert generator.generate(sources[3:4], decode=decode, temperature=0.2) == found[3:4]


NAMES = [
    *(
        ".bashrc",
        "notes(1).txt",
        "@ann",
        "田中",
        "C++",
        "#42",
        "$5",
        "50%",
        "-x",
        "--force",
        "_tmp_",
        "a[0].b",
    ),
    *(
        "report(final)",
        "[draft]notes.txt",
        "AT&T",
        "Mary Ann",
        "山田 太郎",
        "O'Neil",
        "🙂",
        "*.csv",
        "notes~",
    ),
    *("https://a.org/?q=1&r=2", "C:\\Users\\ann\\", "ann+news@a.org", "Tom & Jerry", "สมชาย", "資料.docx"),
]


def test_a_name_of_any_shape_is_copied_whole_and_with_no_warning(copier, rnnlg):
    fields = ({key: name, "number": 7, "limit": 90} for name in NAMES for key in ("name", "file"))
    values = [{"name": "Zoë", "friend": "Max", "file": "a.b", "other": "c.d"} | own for own in fields]
    sources, targets = (
        [text.format(**own) for own in values for text in side] for side in (MESSAGES, MESSAGES.values())
    )
    result = rnnlg("generate", copier, stdin="\n".join(sources))
    assert result.out.splitlines() == targets and not result.err


def test_the_corpus_shows_where_a_name_ends():
    pairs = [(f"mv a{n} b{n},c{n} @d{n}", f"d{n} moved a{n} to b{n} and c{n}.") for n in range(3)]
    codec = TextCodec(
        *(
            Lexicon(Vocabulary(), "compounds").grown(side, 2, 99)
            for side in zip(*map(reversed, pairs), strict=True)
        )
    )
    made = Conditions(replace(codec, name_ends=name_ends(Conditions(codec, 0), pairs)), 0, copies=True)
    condition = made.of(("mv .x y(1),田中 @ann.",))
    assert [name for name in condition.spellings if name[0] != " "] == [
        "mv",
        ".x",
        "y(1)",
        ",",
        "田中",
        "@",
        "ann",
    ]
    assert made.tokens(condition, made.encode(condition, "ann moved .x to 田中.")) == [
        " ann",
        " moved",
        " .x",
        " to",
        " 田中",
        ".",
    ]


def test_a_copier_that_is_sure_of_itself_does_not_lose_its_best_output_to_early_endings(copier):
    sources, generator = [source for source, _ in messages(40, 1)], Generator.load(copier)
    generator._bundle.networks[0].output_bias.data[EOS] += 4  # so that every runner-up is an ending
    assert generator.generate(sources, beam=2) == generator.generate(sources, decode="greedy")


def test_hiding_teaches_copying_where_every_name_is_known():
    pairs = [(f"greet {name}", f"Hello {name}!") for name in ("Ann", "Bob") * 20]
    source, target = (Lexicon(Vocabulary(), "words").grown(side, 2, 99) for side in zip(*pairs, strict=True))
    made = Conditions(TextCodec(target, source), 0, copies=True)
    condition, ids = with_hidden_words(made, pairs)[0]
    assert condition.turns == ((source.encode("greet")[0], UNK),) and ids[1] >= len(target.vocabulary)
    assert "".join(made.tokens(condition, ids)) in (" Hello Ann!", " Hello Bob!")


def test_a_copier_is_plotted_and_continued_and_misuse_is_refused(copier, rnnlg, tmp_path):
    from train.families.seq2seq.plots import alignment

    said, read, weights = alignment(load_bundle(copier), ("user Zoë deleted x.y",))
    assert read[weights[said.index("Zoë")].argmax()] == "Zoë"
    for cause, command in {
        "trained with --copy": ("seq2seq", "--init", copier),
        "--attention none": ("seq2seq", "--copy", "--attention", "none"),
        "--copy is for seq2seq": ("hred", "--copy", "--persona"),
    }.items():
        assert rnnlg(*command, "--out", tmp_path / "run", check=False).fails_with(cause)


def test_two_fields_side_by_side_stay_apart_where_training_knew_every_name():
    pairs = [(f"move {a} {b} now", f"{b} follows {a}.") for a in ("Ann", "Bo") for b in ("Cy", "Di")]
    source, target = (
        Lexicon(Vocabulary(), "compounds").grown(side, 2, 99) for side in zip(*pairs, strict=True)
    )
    codec = TextCodec(target, source)
    made = Conditions(replace(codec, name_ends=name_ends(Conditions(codec, 0), pairs)), 0, copies=True)
    assert [token for token, _ in made.source_tokens("move Zoë Max now")] == [" move", " Zoë", " Max", " now"]
