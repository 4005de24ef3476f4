"""Training epochs, fused against `--no-fused`, with everything else the same."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import count

import torch

from bench.measure import OURS, Case, Planned, Run, on
from bench.runs.corpora import corpus
from rnnlg_cuda.core.bundle import Bundle
from rnnlg_cuda.families.acts.options import ActArchitecture, ActDecoding
from rnnlg_cuda.families.acts.text.codec import Codec
from train.engine.loop import Trainer
from train.engine.placement import Placement
from train.engine.tokens import Encoded
from train.engine.training import make_trainer
from train.families.acts.options import ActRecipe, TrainActs
from train.families.acts.task import TASK, encode


@cache
def _encoded(name: str) -> tuple[Codec, tuple[Encoded, Encoded]]:
    data = corpus(name)
    codec = Codec.fit(data.train, data.style)
    return codec, (encode(codec, data.train), encode(codec, data.valid))


def _trainer(
    model: str, data: str, device: torch.device, graphs: bool, epochs: int
) -> tuple[Bundle, Trainer]:
    codec, splits = _encoded(data)
    torch.manual_seed(0)
    bundle = Bundle.fresh(
        TASK.family, [model], codec, ActArchitecture(), ActDecoding(beam=20, candidates=20)
    ).to(device)
    return bundle, make_trainer(
        TASK,
        bundle,
        0,
        splits,
        TrainActs(recipe=ActRecipe(epochs=epochs)),
        Placement(device.type, device, graphs),
    )


def epoch_case(device: torch.device, model: str, data: str) -> Case:
    def epochs(graphs: bool) -> Run:
        trainer, numbers = _trainer(model, data, device, graphs, epochs=20)[1], count()
        return lambda: trainer.epoch(next(numbers) % 20, (1,))

    gpu = device.type == "cuda"
    runs = {OURS: on("fused", epochs(gpu)), "eager": on("eager", epochs(False))}
    if gpu:
        runs["ours, no graphs"] = on("fused", epochs(False))
    # The two draw different dropout masks, so their first epochs' costs are only close.
    shape = {"model": model, "data": corpus(data).name}
    return Case("epoch", shape, runs, agree=lambda a, b: abs(a - b) < 0.01 * b, memory=False, rounds=3)


def cases(device: torch.device) -> Iterator[Planned]:
    for data in ("restaurant", "laptop"):
        for model in ("sclstm", "encdec"):
            yield partial(epoch_case, device, model, data)
