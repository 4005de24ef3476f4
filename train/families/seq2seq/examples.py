"""What the networks learn from pairs and dialogues."""

from collections import Counter
from collections.abc import Sequence

from rnnlg_cuda.families.seq2seq.conditions import ANYONE
from rnnlg_cuda.families.seq2seq.generation import PairBundle, conditioner
from rnnlg_cuda.text.lexicon import MAX_INPUT_TOKENS
from rnnlg_cuda.text.turns import Turns
from train.engine.tokens import Encoded
from train.families.seq2seq.metrics import exchanges
from train.families.seq2seq.records import Spoken

FEWEST_TURNS = 20  # a speaker with fewer has no embedding of their own


def speakers_in(dialogues: Sequence[Turns]) -> list[str]:
    """The commonest first."""
    counts = Counter(turn.speaker for turns in dialogues for turn in turns[1:] if isinstance(turn, Spoken))
    return [name for name, count in counts.most_common() if name and count >= FEWEST_TURNS]


def encode(bundle: PairBundle, dialogues: Sequence[Turns]) -> Encoded:
    """A reply's addressee is whoever spoke last."""
    made, ids = conditioner(bundle), {name: i for i, name in enumerate(bundle.codec.speakers, 1)}

    def speaker(turn: str) -> int:
        return ids.get(turn.speaker, ANYONE) if isinstance(turn, Spoken) else ANYONE

    inputs, replies = exchanges(dialogues)
    conditions = [made.of(x, speaker(y), speaker(x[-1])) for x, y in zip(inputs, replies, strict=True)]
    pairs = zip(conditions, replies, strict=True)
    return Encoded(conditions, [made.encode(*pair)[:MAX_INPUT_TOKENS] for pair in pairs])
