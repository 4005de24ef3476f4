"""The convolutional reranker (Wen et al. 2015), which reads a sentence and predicts its act."""

import torch
from torch.nn.functional import binary_cross_entropy_with_logits, embedding, pad

from rnnlg_cuda import ops
from rnnlg_cuda.models.acts import ActNetwork
from rnnlg_cuda.models.network import Batch, Losses, dropped
from rnnlg_cuda.ops.lengths import within
from rnnlg_cuda.options import Architecture
from rnnlg_cuda.text import Sizes


class Classifier(ActNetwork):
    FIELDS = ("type", "d0")

    def __init__(self, sizes: Sizes, layout: Architecture) -> None:
        super().__init__(sizes, layout)
        H = self.hidden
        self.filters = torch.nn.Linear(3 * H, 2 * H)
        self.to_type, self.to_features = (
            torch.nn.Linear(2 * H, sizes.types),
            torch.nn.Linear(2 * H, sizes.features),
        )

    def losses(self, batch: Batch) -> Losses:
        live = within(batch.lengths, len(batch.words)).T[:, :, None]
        x = dropped(embedding(batch.words, self.words), batch.given, "mask_x") * live
        x = pad(x, (0, 0, 0, 0, 1, 1))
        u = (self.filters(torch.cat([x[:-2], x[1:-1], x[2:]], dim=2)).relu() * live).amax(dim=0)
        of_type = ops.output_loss(u, self.to_type.weight, self.to_type.bias, batch.given["type"] - 1)
        of_features = binary_cross_entropy_with_logits(
            self.to_features(u), batch.given["d0"], reduction="none"
        )
        return Losses(of_type + of_features.sum(dim=1))
