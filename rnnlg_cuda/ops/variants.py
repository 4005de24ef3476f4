"""Names a call of a hand-written GPU kernel in words, under which its check and its timing are kept."""

from typing import Any

import torch

# The axes whose size compiles nothing lead each input. N counts rows that may be very wide.
FREE_AXES = {"x": "TB", "acts": "TB", "query": "BT", "keys": "BS", "values": "BS"}
FREE_AXES |= dict.fromkeys(("d0", "h0", "c0", "mask", "act_bias"), "B")
FREE_AXES |= {"lengths": "B"}
FREE_AXES |= dict.fromkeys(("hidden", "targets", "logits", "scores", "banned"), "N")


def precision(dtype: torch.dtype) -> str:
    rounded = dtype == torch.float32 and torch.backends.cuda.matmul.fp32_precision == "tf32"
    return "tf32" if rounded else str(dtype).removeprefix("torch.")


def variant(inputs: Any, options: Any) -> str:
    """All of a call that can select compiled code, in words."""
    given = ((name, tensor) for name, tensor in inputs._asdict().items() if tensor is not None)
    widths = [name + str(list(t.shape[len(FREE_AXES.get(name, "")) :]) or "") for name, t in given]
    chosen = [f"{name}={value}" for name, value in options._asdict().items()]
    return " ".join([*chosen, precision(inputs[0].dtype), *widths]).replace(", ", "×")


def free_sizes(inputs: Any) -> dict[str, int]:
    given = ((FREE_AXES.get(name, ""), t) for name, t in inputs._asdict().items() if t is not None)
    return {axis: size for axes, tensor in given for axis, size in zip(axes, tensor.shape, strict=False)}
