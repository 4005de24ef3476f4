"""Holds an operation to the reference: every result and every gradient."""

from importlib import import_module

import numpy as np
import torch

from rnnlg_cuda.ops.fused import FusedOp

# Relative RMS error. float32 lands near 1e-7 on ordinary inputs and 1e-5 on saturated ones.
TOLERANCE = {torch.float64: 1e-10, torch.float32: 5e-5, torch.float16: 6e-3, torch.bfloat16: 5e-2}


def fused_op(operation):
    module = import_module(f"rnnlg_cuda.ops.{operation}")
    return next(value for value in vars(module).values() if isinstance(value, FusedOp))


def assert_close(actual, expected, tolerance=TOLERANCE[torch.float32], name="", floor=0.05):
    """The RMS error is within `tolerance` of the expected RMS, or of `floor` where that is smaller."""
    actual, expected = (
        t.detach().cpu().double().numpy() if isinstance(t, torch.Tensor) else t for t in (actual, expected)
    )
    assert actual.shape == expected.shape, name
    if expected.size:
        error = np.sqrt(np.mean((actual - expected) ** 2)) / max(np.sqrt(np.mean(expected**2)), floor)
        assert error <= tolerance, f"{name}: relative error {error:.2e}"


def tensors(problem, device="cpu", dtype=torch.float32, frozen=()):
    made = {}
    for name, value in problem.inputs.items():
        made[name] = torch.tensor(value, device=device, dtype=dtype if value.dtype == np.float64 else None)
        if name in problem.differentiable() and name not in frozen:
            made[name].requires_grad_()
    return made


def arguments(problem, given):
    signature = fused_op(problem.operation).signature
    options = dict(problem.options)
    if problem.operation == "sclstm":
        options["dense"] = given["d0"].requires_grad
    inputs = signature.Inputs(**{name: given.get(name) for name in signature.Inputs._fields})
    return inputs, signature.Options(**options)


def run(problem, given):
    outputs = fused_op(problem.operation)(*arguments(problem, given))
    return {name: value for name, value in outputs._asdict().items() if value is not None}


def check(problem, device="cpu", dtype=torch.float32, frozen=(), unused=()):
    """`frozen` inputs ask for no gradient, and `unused` results send none back."""
    given = tensors(problem, device, dtype, frozen)
    problem.inputs |= {
        name: t.detach().cpu().double().numpy() for name, t in given.items() if t.is_floating_point()
    }
    # Saturation magnifies the rounding of a pre-activation in proportion to its size.
    tolerance = TOLERANCE[dtype] * max(1, problem.recipe["scale"] / 10)
    expected, backward = problem.reference()
    with torch.no_grad():
        inferred = run(problem, given)
    results = run(problem, given)
    for name, value in results.items():
        assert_close(value, expected[name], tolerance, name)
        assert_close(inferred[name], expected[name], tolerance, f"{name} without gradients")

    rng = np.random.default_rng(1)
    used = [name for name in results if name not in unused and results[name].requires_grad]
    seeds = {name: torch.tensor(rng.normal(size=expected[name].shape)).to(results[name]) for name in used}
    if not seeds:
        return
    torch.autograd.backward([results[name] for name in seeds], list(seeds.values()))
    gradients = backward({name: seed.cpu().double().numpy() for name, seed in seeds.items()})
    for name, tensor in given.items():
        if tensor.requires_grad:
            found = torch.zeros_like(tensor) if tensor.grad is None else tensor.grad
            assert_close(found, gradients[name], tolerance, f"gradient of {name}")
