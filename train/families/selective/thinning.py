"""Further examples, from which records that the text does not need are left out.

A network that has only read many records at a time leans on the spare ones. Given one or two, it drops words.
"""

import random
from collections import Counter
from collections.abc import Sequence

from rnnlg_cuda.families.selective.codec import RecordCodec
from rnnlg_cuda.families.selective.records import Records
from rnnlg_cuda.text import Ids
from train.families.selective.corpus import Example

THINNED = 0.25  # the share of the examples that are learnt a second time
PASSED_OVER = 0.01  # texts choose among a type's records if this share of them visibly do


def _quoted(codec: RecordCodec, records: Records, ids: Ids) -> list[bool]:
    """For each record, whether the text says one of its values."""
    values, V = codec.sayable(records), len(codec.vocabulary)
    said = {values[index - V] for index in ids if index >= V}
    return [any(field.value in said for field in record.fields) for record in records]


def _types(records: Records, quoted: Sequence[bool], wanted: bool) -> set[str]:
    return {record.type for record, own in zip(records, quoted, strict=True) if own == wanted}


def with_fewer_records(codec: RecordCodec, examples: Sequence[Example]) -> list[Example]:
    """A text needs the records whose values it says, but it may also speak of a record in its own words.

    So a record is spare only if other texts quote one of its type and pass over another, and if each of this
    text's words also occurs without that type.
    """
    encoded = [codec.encode(*example) for example in examples]
    quoted = [_quoted(codec, records, ids) for (records, _), ids in zip(examples, encoded, strict=True)]
    words = [{index for index in ids if index < len(codec.vocabulary)} for ids in encoded]
    choices, implied = Counter[str](), dict[int, set[str]]()
    for (records, _), own, said in zip(examples, quoted, words, strict=True):
        choices.update(_types(records, own, True) & _types(records, own, False))
        present = {record.type for record in records}
        implied |= {word: implied.get(word, present) & present for word in said}
    optional = {name for name, count in choices.items() if count >= PASSED_OVER * len(examples)}

    rng, made = random.Random(0), []
    for (records, text), own, said in zip(examples, quoted, words, strict=True):
        if any(own) and rng.random() < THINNED:
            needed = set[str]().union(*(implied[word] for word in said)) - _types(records, own, True)
            spare, share_kept = optional - needed, rng.random() ** 2  # mostly few
            kept = tuple(
                record
                for record, is_quoted in zip(records, own, strict=True)
                if is_quoted or record.type not in spare or rng.random() < share_kept
            )
            made += [Example(kept, text)] * (len(kept) < len(records))
    return made
