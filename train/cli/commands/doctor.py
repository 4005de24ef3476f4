"""`doctor`: versions, back ends, and each operation's plan, checked against the reference."""

import torch

from rnnlg_cuda.ops import backends, plans
from train.cli.options import Doctor
from train.cli.self_check import TOLERANCE, cases
from train.console import print_table
from train.environment import environment

TF32_TOLERANCE = 5e-3


def run(name: str, options: Doctor) -> int:
    print_table("", ["", "found"], environment().items())
    healthy = True
    for kind in backends.PACKAGES:
        if kind == "cuda" and not torch.cuda.is_available():
            print("cuda: PyTorch sees no GPU")
        elif cause := backends.problem(kind):
            print(f"{kind}: no fused kernels: {cause}")
            healthy = False
        else:
            limit, rows = TF32_TOLERANCE if kind == "cuda" else TOLERANCE, []
            for case, measure in cases(torch.device(kind)):
                with backends.use_backend("fused"), plans.recording() as seen:
                    error = measure()
                rows.append([case, str(seen[0]), f"{error:.1e}", "ok" if error < limit else "WRONG"])
                healthy &= error < limit
            print_table("", [f"on {kind}", "plan", "relative error", ""], rows)
    return 0 if healthy else 1
