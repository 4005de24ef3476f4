"""Tokens, values and scores in scripts other than the Latin."""

import json

import pytest

from rnnlg_cuda.families.acts.text.codec import Codec
from rnnlg_cuda.families.acts.text.notation import Example, parse_act
from rnnlg_cuda.families.acts.text.verbatim import find_values
from rnnlg_cuda.families.selective.records import pieces
from rnnlg_cuda.text import Vocabulary
from rnnlg_cuda.text.lexicon import Lexicon, tokenise
from train.families.caption.metrics import caption_figures
from train.scoring.overlap import overlap_figures
from train.scoring.texts import diversity

pytest.importorskip("regex")

SENTENCES = {
    "zh": "今天天气很好我们去公园散步",
    "char": "きょうはとてもいい天気ですね",
    "char ": "วันนี้อากาศดีมากเราไปเดินเล่น",
    "13a": "आज मौसम बहुत अच्छा है और हम घूमने जाएँगे।",
}


@pytest.mark.parametrize("tokeniser", SENTENCES)
def test_an_output_that_equals_its_reference_scores_one(rnnlg, tmp_path, tokeniser):
    text = SENTENCES[tokeniser]
    for kind, row in {
        "seq2seq": {"source": "a b", "target": text},
        "acts": {"act": "bye()", "text": text},
    }.items():
        (tmp_path / "a.jsonl").write_text((json.dumps(row) + "\n") * 10)
        for output, least, most in ((text, 0.999, 1.001), (text[:-2], 0.4, 0.99)):
            (tmp_path / "out.txt").write_text(output)
            command = "score", tmp_path / "out.txt", "--data", tmp_path / "a.jsonl", "--task", kind
            figures = json.loads(rnnlg(*command, "--json").out)
            assert least < figures["bleu"] < most and figures["bleu_tokeniser"] == tokeniser.strip()
    assert "tokeniser" in rnnlg(*command).out
    assert caption_figures([text], [[text]])["bleu"] == pytest.approx(1)
    assert (
        diversity([text])["mean_length"] >= 9 and overlap_figures(["nist"], [text[:-2]], [[text]])["nist"] > 1
    )


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("अच्छा है।", [" अच्छा", " है", "।"]),
        ("نعم، شكرا؟", [" نعم", "،", " شكرا", "؟"]),
        ("ไปนะ", [" ไ", "ป", "น", "ะ"]),
        ("𠮷野家", [" 𠮷", "野", "家"]),
        ("한옥집은 좋다", [" 한옥집은", " 좋다"]),
        ("l’été à 5€", [" l’été", " à", " 5", "€"]),
    ],
)
def test_tokens(text, tokens):
    assert tokenise(text, "words") == tokens


def test_a_vocabulary_keeps_the_tokens_that_it_was_learnt_with():
    lexicon = Lexicon(Vocabulary().extended([" है।", " £20", " ไปนะ"]), "words")
    assert lexicon.tokenise("है। £20 ไปนะ £200") == [" है।", " £20", " ไปนะ", " £", "200"]


def said(texts, act, like):
    """The first text, by way of its tokens, for another act."""
    examples = [Example(parse_act(like), text) for text in texts * 2]
    codec = Codec.fit(examples, "plain")
    return codec.readable(parse_act(act), codec.encode(examples[0]))


@pytest.mark.parametrize("stop", ["।", "۔", "።", "։", "。"])
def test_a_sentence_ends_with_its_own_full_stop(stop):
    acts = "inform(name=ताज)", "inform(name=राम)"
    assert said([f"राम अच्छा है{stop}"], *acts) == f"ताज अच्छा है{stop}"
    assert said(["राम अच्छा है", f"राम ठीक है{stop}"], *acts) == f"ताज अच्छा है{stop}"


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("한옥집은 좋습니다.", "서울식당", "서울식당은 좋습니다."),
        ("한옥집은 좋습니다.", "바다", "바다는 좋습니다."),
        ("한옥집으로 가세요.", "서울", "서울로 가세요."),
        ("한옥집에서는 먹습니다.", "Mill", "Mill에서는 먹습니다."),
    ],
)
def test_a_korean_name_before_its_particle(text, name, expected):
    assert said([text], f"inform(name={name})", "inform(name=한옥집)") == expected


@pytest.mark.parametrize(
    ("text", "value", "starts"),
    [
        ("המסעדה בחיפה", "חיפה", [8]),
        ("पुण्यात नाशिकमध्ये", "नाशिक", [8]),
        ("राम आराम", "राम", [0]),
        ("a public house", "pub", []),
        ("대한옥집", "한옥집", []),
    ],
)
def test_a_value_with_an_affix(text, value, starts):
    assert [start for start, _, _ in find_values(text, [value])] == starts


def test_a_records_values_are_found_without_spaces():
    assert list(pieces("北京有25度，서울은", ["北京", "25", "서울"])) == ["", 0, "有", 1, "度，", 2, "은"]


def test_latin_text_has_the_same_classes_with_and_without_the_regex_package():
    from rnnlg_cuda.text.characters import _LATIN, _LATIN_ALONE, ALONE, unicode_pattern

    assert "".join(unicode_pattern(f"[{ALONE}]").findall(_LATIN)) == _LATIN_ALONE
