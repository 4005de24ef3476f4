"""One set of properties holds every operation, on every back end, to the reference."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import parity, problems

OPERATIONS = list(problems.MAKERS)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_results_and_gradients_equal_the_reference(backend, operation):
    sizes = {"steps": 4, "rows": 3, "width": 20} if backend.slow else {}
    results = parity.fused_op(operation).signature.Outputs._fields
    compiles_each_size = backend.name != "eager" and operation == "attention_decoder"
    examples = settings().max_examples // (3 if backend.slow and compiles_each_size else 1)

    @settings(max_examples=examples // 2 if backend.slow or compiles_each_size else examples * 2)
    @given(problems.strategy(operation, **sizes), st.data())
    def holds(problem, data):
        frozen = data.draw(st.frozensets(st.sampled_from(problem.differentiable())), label="frozen")
        unused = data.draw(st.frozensets(st.sampled_from(results), max_size=len(results) - 1), label="unused")
        parity.check(problem, backend.device, frozen=frozen, unused=unused)

    holds()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("operation", OPERATIONS)
def test_half_precision(backend, operation, dtype):
    if dtype not in backend.dtypes:
        pytest.skip(f"{backend.name} does not model {dtype}")
    parity.check(problems.MAKERS[operation](seed=3), backend.device, dtype)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_float64_takes_the_twin(operation):
    parity.check(problems.MAKERS[operation](seed=3), dtype=torch.float64)
