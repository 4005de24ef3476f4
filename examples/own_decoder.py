"""Build a small encoder-decoder from the fused parts, teach it to reverse digits, and beam search it."""

import torch
from torch import Tensor

from rnnlg_cuda import decoding, nn, ops

END, H, LENGTH = 10, 48, 6

torch.manual_seed(0)
embedding, output = torch.nn.Embedding(11, H), torch.nn.Linear(H, 11)
encoder = nn.GRU(H, H // 2, bidirectional=True, batch_first=True)
decoder = nn.AttentionDecoder(H, H, source_size=H, attention_size=H, cell="gru")
optimiser = torch.optim.Adam(torch.nn.ModuleList([embedding, encoder, decoder, output]).parameters(), lr=0.01)

for _ in range(300):
    digits = torch.randint(10, (64, LENGTH))
    answer = torch.nn.functional.pad(digits.flip(1), (1, 1), value=END).T
    hidden, _, _ = decoder(embedding(answer[:-1]), encoder(embedding(digits))[0])
    optimiser.zero_grad()
    ops.output_loss(hidden, output.weight, output.bias, answer[1:]).mean().backward()
    optimiser.step()


def step(
    tokens: Tensor, state: tuple[Tensor, ...], sources: Tensor, keys: Tensor
) -> tuple[Tensor, tuple[Tensor]]:
    hidden, h, _ = decoder(embedding(tokens)[None], sources, state=state[0], keys=keys)
    return output(hidden[0]), (h,)


sources = encoder(embedding(torch.tensor([[3, 1, 4, 1, 5, 9]])))[0]
context = sources, decoder.keys(sources)
(found,) = decoding.beam_search(step, (torch.zeros(1, H),), start=END, end=END, beam=4, context=context)
print("3 1 4 1 5 9 reversed is", *found[0].tokens)
