"""The search for a prompt's continuation, with a neural model or any other."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from rnnlg_cuda.core.family import marked
from rnnlg_cuda.core.search import search_for, seed_of
from rnnlg_cuda.decoding.constraints import FREE, SlotComplete
from rnnlg_cuda.decoding.mutual_information import Stepper
from rnnlg_cuda.options import Decoding
from rnnlg_cuda.text import EOS, UNK, Ids
from rnnlg_cuda.text.lexicon import Lexicon


def continued(
    after: Callable[[list[Ids]], Stepper],
    lexicon: Lexicon,
    options: Decoding,
    n: int,
    cuda_graphs: bool,
    prompts: Sequence[str],
) -> list[list[str]]:
    """Each prompt as it was given, and the rest of its line. `after` starts a model after some tokens."""
    read = [(EOS, *lexicon.recognise(prompt)) for prompt in prompts]
    model, last = after([ids[:-1] for ids in read]), torch.tensor([ids[-1] for ids in read])
    known_words = SlotComplete([{}] * len(read), [UNK], len(lexicon.vocabulary), EOS)
    # A prompt gets at least one token more, unless its likeliest sequel is the end of the line.
    whole = (_likeliest(model, last) == EOS).numpy() & [bool(prompt.strip()) for prompt in prompts]
    known_words.table[whole, EOS] = FREE
    seeds = [seed_of(ids, options) for ids in read]
    found = search_for(n, model, options, known_words, seeds, cuda_graphs, last)
    return [
        [marked(_line(prompt, ids, lexicon), ids, options.max_length) for ids, *_ in hypotheses[:n]]
        for prompt, hypotheses in zip(prompts, found, strict=True)
    ]


def _likeliest(model: Stepper, last: Tensor) -> Tensor:
    logits, _ = model.step(last.to(model.state[0].device), model.state, *model.context)
    return logits.argmax(dim=1).cpu()


def _line(prompt: str, ids: Ids, lexicon: Lexicon) -> str:
    rest = lexicon.decode(ids).rstrip()
    if lexicon.unit == "characters":
        return prompt + rest
    # Other tokens bring their own spaces.
    return prompt.rstrip() + rest if prompt.strip() else prompt + rest.lstrip()
