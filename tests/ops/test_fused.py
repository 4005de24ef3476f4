"""The torch.library operators, the argument checks, and the choice of back end."""

import pytest
import torch

from rnnlg_cuda import BackendError, ops
from rnnlg_cuda.ops import backends
from tests.support import parity, problems

OPERATIONS = list(problems.MAKERS)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(params=DEVICES)
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return request.param


@pytest.mark.parametrize(
    ("operation", "options"), [*[(name, {}) for name in OPERATIONS], ("recurrence", {"cell": "gru"})]
)
def test_opcheck(device, operation, options):
    problem = problems.MAKERS[operation](**options)
    inputs, options = parity.arguments(problem, parity.tensors(problem, device))
    report = torch.library.opcheck(
        getattr(torch.ops.rnnlg_cuda, operation).default, (*inputs, *options, True)
    )
    assert set(report.values()) == {"SUCCESS"}


def test_opcheck_beam_topk(device):
    arguments = torch.randn(2, 3, 9, device=device), torch.randn(2, 3, device=device), None, 4, False
    assert set(torch.library.opcheck(torch.ops.rnnlg_cuda.beam_topk.default, arguments).values()) == {
        "SUCCESS"
    }


def test_the_operator_checks_its_own_arguments():
    problem = problems.recurrence()
    inputs, options = parity.arguments(problem, parity.tensors(problem))
    with pytest.raises(ValueError, match="h0 must have the shape"):
        torch.ops.rnnlg_cuda.recurrence(*inputs._replace(h0=torch.zeros(1, 1)), *options, False)
    with pytest.raises(ValueError, match="lengths must lie between 0 and 3"):
        torch.ops.rnnlg_cuda.recurrence(*inputs._replace(lengths=torch.tensor([9, 1])), *options, False)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_wrong_shape_dtype_and_device_is_named(operation):
    problem = problems.MAKERS[operation]()
    given = parity.tensors(problem)
    for name, tensor in list(given.items())[1:]:
        mistakes = [tensor.unsqueeze(0), tensor.double(), tensor.to("meta")]
        for mistake, error in zip(mistakes, (ValueError, TypeError, ValueError), strict=True):
            with pytest.raises(error):
                parity.run(problem, given | {name: mistake})


@pytest.mark.parametrize(
    ("lengths", "error", "message"),
    [([1, 4], ValueError, "between 0 and 3"), ([-1, 2], ValueError, "between 0 and 3"),
     ([1], ValueError, r"shape \(2,\)"), ([1.0, 2.0], TypeError, "integers")],
)  # fmt: skip
def test_bad_lengths_are_named(lengths, error, message):
    with pytest.raises(error, match=message):
        ops.gate_cost(torch.zeros(3, 2, 4), torch.zeros(2, 4), lengths)


def test_a_target_outside_the_vocabulary_is_named():
    with pytest.raises(ValueError, match="below the vocabulary size 5, got 5"):
        ops.output_loss(torch.zeros(1, 3), torch.zeros(5, 3), None, torch.tensor([5]))


def test_without_kernels_auto_warns_once_and_fused_refuses(monkeypatch, recwarn):
    monkeypatch.setattr(backends, "problem", lambda device_type: "the compiler is out to lunch")
    acts, d0 = torch.zeros(1, 1, 1), torch.zeros(1, 1)
    assert [ops.gate_cost(acts, d0).item() for _ in range(2)] == pytest.approx([1e-4] * 2)
    assert ["out to lunch" in str(warning.message) for warning in recwarn] == [True]
    with ops.use_backend("fused"), pytest.raises(BackendError, match="out to lunch"):
        ops.gate_cost(acts, d0)
    assert backends.mode == "auto"
