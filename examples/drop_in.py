"""Swap the fused layers into an existing model, keep its weights, and train it on ragged batches."""

import torch
from torch import Tensor

import rnnlg_cuda


class Tagger(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(10, 32)
        self.rnn = torch.nn.LSTM(32, 48, bidirectional=True)
        self.output = torch.nn.Linear(96, 10)

    def forward(self, tokens: Tensor, **options: Tensor) -> Tensor:
        return self.output(self.rnn(self.embedding(tokens), **options)[0])


torch.manual_seed(0)
model, tokens = Tagger(), torch.randint(10, (12, 64))
before = model(tokens)
rnnlg_cuda.fuse(model)
torch.testing.assert_close(model(tokens), before)

# The task: at every position, name the last token of the row. Rows end at different places, and
# `lengths` starts each row's backward direction at its own end, with no packing.
optimiser = torch.optim.Adam(model.parameters(), lr=0.02)
for _ in range(100):
    tokens, lengths = torch.randint(10, (12, 64)), torch.randint(1, 13, (64,))
    real = torch.arange(12)[:, None] < lengths
    targets = tokens[lengths - 1, torch.arange(64)].expand(12, 64)[real]
    logits = model(tokens, lengths=lengths)[real]
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(logits, targets).backward()
    optimiser.step()
print(f"accuracy {(logits.argmax(dim=1) == targets).float().mean():.2f}")
