from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from rnnlg_cuda.families.acts.text import protocol
from rnnlg_cuda.families.acts.text.notation import Act, Example, Item, parse_act
from train.families.acts import metrics, shared_references
from train.scoring.bleu import References


def texts(words, most):
    return st.lists(st.sampled_from(words), min_size=1, max_size=most).map(" ".join)


WORDS = ["a", "b", "hotel"]
VALUES = texts(WORDS, 5) | st.sampled_from(["yes", "'", "a SLOT_FOOD"])


@settings(max_examples=400)
@given(
    st.lists(texts([*WORDS, "SLOT_NAME", "SLOT_FOOD", "SLOT_TYPE"], 8), min_size=1, max_size=5),
    st.lists(st.builds(Item, st.sampled_from(["name", "food", "type"]), VALUES), max_size=4),
    texts([*WORDS, "SLOT_NAME"], 12),
)
def test_the_index_counts_as_filling_every_sentence_does(sentences, items, hypothesis):
    act = Act("inform", tuple(items), "", "hotel")
    filled = References(protocol.relexicalise(sentence, act).split() for sentence in sentences)
    with mock.patch.object(shared_references, "FEW", 0):
        indexed = shared_references.SharedReferences(sentences).of(act)
    assert indexed.statistics(hypothesis.split()) == filled.statistics(hypothesis.split())


def test_each_shared_sentence_is_filled_once():
    examples = [
        Example(parse_act(f"inform(name=inn{n})", "hotel"), f"inn{n} is a good w{n}") for n in range(300)
    ]
    with mock.patch.object(protocol, "relexicalise", wraps=protocol.relexicalise) as filling:
        bleu, *_ = metrics._benchmark(examples, [[example.text] for example in examples])
    assert bleu > 0.999 and filling.call_count == 300
