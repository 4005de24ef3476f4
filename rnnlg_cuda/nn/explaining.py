"""`explain`, which every layer has."""

from typing import Any

import torch

from rnnlg_cuda.ops import plans


class Explainable(torch.nn.Module):
    def explain(self, *args: Any, **kwargs: Any) -> str:
        """What runs a call with these arguments, and why: a line for each plan. It makes the call."""
        cards = {p.get_device() for p in self.parameters() if p.is_cuda}
        with torch.random.fork_rng(cards), plans.recording() as seen:
            self.forward(*args, **kwargs)
        return "\n".join(dict.fromkeys(map(str, seen)))
