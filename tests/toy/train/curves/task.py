from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np
import torch

from rnnlg_cuda.core.dataset import Dataset
from rnnlg_cuda.core.system import Neural
from rnnlg_cuda.families.curves.family import FAMILY, Scale, Steps
from train.engine.task import Evaluation, Task, best_of, decoded, samples
from train.readers.corpus import Splits, held_out


@dataclass(frozen=True)
class Lines(Splits):
    """An example is a slope and a number of points."""

    name: str
    train: list
    valid: list
    test: list
    notices: list = field(default_factory=list)


class LineSteps(Dataset):
    def __init__(self, network, examples):
        slopes, lengths = zip(*examples, strict=True)
        self.device, self.host_lengths = network.device, np.array(lengths)
        self.slopes, self.lengths = torch.tensor(slopes), torch.tensor(lengths)

    def batch(self, rows, *shape, real_tokens=None):
        return Steps(self.slopes[rows], self.slopes[rows].repeat(shape[0], 1), self.lengths[rows])


class Magnified(Neural):
    def __init__(self, bundle, factor):
        super().__init__(bundle)
        self.factor = factor

    def _generate(self, *arguments):
        return [[self.factor * points for points in one] for one in super()._generate(*arguments)]


class CurveTask(Task):
    family, picture_files = FAMILY, ("line.png",)
    labels: ClassVar = {"miss": ("mean miss", "{:.3f}")}

    def load(self, source, model):
        rng = np.random.default_rng(0)
        examples = [(float(rng.uniform(-3, 3)), int(rng.integers(4, 10))) for _ in range(400)]
        return Lines("demo", *held_out("demo", examples))

    def codec(self, model, corpus, options, earlier):
        return earlier or Scale(max(abs(slope) for slope, _ in corpus.train))

    def examples(self, bundle, corpus, options):
        splits = corpus.train, corpus.valid
        return {"line": tuple([(slope / bundle.codec.steepest, T) for slope, T in one] for one in splits)}

    def dataset(self, network, split):
        return LineSteps(network, split)

    def evaluate(self, system, corpus, split, n_best):
        slopes = [slope for slope, _ in corpus.splits[split]]
        found = np.array([best for (best,) in system.generate(slopes, 1)])
        miss = np.abs(found - np.outer(slopes, np.arange(1, found.shape[1] + 1))).mean()
        inputs, (outputs, seconds) = list(map(str, slopes)), decoded(system, slopes, n_best)
        shown = samples(slope=inputs, points=best_of(outputs))
        return Evaluation(inputs, outputs, {"miss": float(miss)}, seconds, shown)

    def configure(self, system, flags):
        return Magnified(system.bundle, flags.magnify)

    def pictures(self, bundle, run, text):
        from matplotlib.figure import Figure

        figure = Figure()
        figure.subplots().plot(Neural(bundle).generate([float(text or 1)], 1)[0][0])
        return {"line.png": figure}


TASK = CurveTask()
