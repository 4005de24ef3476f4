"""What only a real GPU can show: large sizes, tensor-core numerics, streams, graphs and no sync."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from rnnlg_cuda import ops
from tests.support import backends, parity, problems

pytestmark = pytest.mark.gpu

LARGE = {
    "sclstm": lambda: problems.sclstm(T=32, B=200, I=80, H=80, D=139, live=6, toolkit=False),
    "sclstm-toolkit": lambda: problems.sclstm(T=12, B=70, I=80, H=128, D=3000, live=6),
    "sclstm-stepped": lambda: problems.sclstm(T=12, B=70, I=80, H=512, D=139, live=6),
    "sclstm-beam": lambda: problems.sclstm(T=1, B=3000, I=80, H=80, D=139, live=6, toolkit=False),
    "lstm": lambda: problems.recurrence("lstm", T=40, B=300, I=128, H=128, reverse=True),
    "lstm-stepped": lambda: problems.recurrence("lstm", T=6, B=70, I=64, H=2048),
    "gru-stepped": lambda: problems.recurrence("gru", T=6, B=70, I=64, H=1001),
    "decoder": lambda: problems.attention_decoder(T=20, B=200, I=80, H=80, A=80, E=80, S=10),
    "decoder-stepped": lambda: problems.attention_decoder("gru", T=8, B=40, I=80, H=512, A=256, E=300, S=50),
    "decoder-beam": lambda: problems.attention_decoder(T=1, B=3000, I=80, H=80, A=80, E=80, S=10),
    "attention": lambda: problems.additive_attention(B=32, Q=32, S=32, A=256, E=256),
    "output_loss": lambda: problems.output_loss(N=300, H=64, V=50_001),
    "gate_cost": lambda: problems.gate_cost(T=40, B=200, D=139, scale=0.2),
}


@pytest.fixture(autouse=True)
def card():
    with backends.activate("gpu"):
        yield


@pytest.fixture(params=LARGE)
def problem(request):
    return LARGE[request.param]()


@pytest.fixture
def step(problem):
    """The first input, and a function that gives every result and gradient."""
    given = parity.tensors(problem, "cuda", frozen=("d0",))

    def run():
        results = list(parity.run(problem, given).values())
        wanted = [tensor for tensor in given.values() if tensor.requires_grad]
        grads = torch.autograd.grad(results, wanted, [torch.ones_like(result) for result in results])
        return [tensor.detach() for tensor in (*results, *grads)]

    return next(iter(given.values())).detach(), run


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_large_sizes_equal_the_reference(problem, dtype):
    parity.check(problem, "cuda", dtype, frozen=("d0",))


def test_tf32_is_used_only_when_asked_for(monkeypatch):
    problem = problems.recurrence("lstm", T=4, B=40, I=1, H=512, without=("lengths",))
    problem.inputs["x"][...] = 0  # leaves only the kernels' own products
    expected, given = problem.reference()[0]["y"], parity.tensors(problem, "cuda")
    parity.assert_close(parity.run(problem, given)["y"], expected, 1e-5)
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    rounded = parity.run(problem, given)["y"]
    parity.assert_close(rounded, expected, 3e-3)
    with pytest.raises(AssertionError):
        parity.assert_close(rounded, expected, 1e-5)


def test_no_sync_and_no_difference_between_runs(step):
    _, run = step
    first = run()
    torch.cuda.set_sync_debug_mode("error")
    try:
        later = [run() for _ in range(5)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(all(map(torch.equal, first, again)) for again in later)


def test_a_side_stream_orders_the_kernels(step):
    lead, run = step
    expected, original, side = run(), lead.clone(), torch.cuda.Stream()
    lead.zero_()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)  # a kernel on any other stream would start before the copy
        lead.copy_(original)
        found = run()
    side.synchronize()
    for ours, theirs in zip(found, expected, strict=True):
        parity.assert_close(ours, theirs)


def captured(run):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        run()  # compiles, which a capture does not allow
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph, stream=side):
        results = run()
    return graph, results


def test_a_graph_replays_on_new_data(step):
    lead, run = step
    graph, found = captured(run)
    lead.mul_(0.5)
    graph.replay()
    for ours, theirs in zip(found, run(), strict=True):
        parity.assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("B", "K", "V", "k"), [(300, 20, 801, 20), (64, 10, 10_000, 10), (2, 64, 250_000, 64)]
)
def test_beam_topk_in_a_graph(B, K, V, k):
    logits, scores = torch.zeros(B, K, V, device="cuda"), -torch.rand(B, K, device="cuda")
    graph, (best, parents, tokens) = captured(lambda: ops.beam_topk(logits, scores, k))
    logits.normal_(std=3)
    graph.replay()
    totals = (scores[:, :, None] + logits.double().log_softmax(dim=2)).flatten(1)
    np.testing.assert_allclose(best.cpu(), totals.topk(k).values.cpu(), atol=2e-5)
    np.testing.assert_allclose(best.cpu(), totals.gather(1, parents * V + tokens).cpu(), atol=2e-5)


FIRST_BACKWARD = """
import torch
from rnnlg_cuda import ops

acts = torch.rand(3, 2, 5, device="cuda", requires_grad=True)
with ops.use_backend("fused"):
    cost = ops.gate_cost(acts, torch.ones(2, 5, device="cuda"))
assert torch.autograd.grad(cost, acts, torch.ones_like(cost))[0].isfinite().all()
"""


def test_a_kernel_may_be_the_first_work_of_autograds_thread(pytestconfig):
    """Such a thread has no CUDA context, so this needs a process in which no backward has run."""
    subprocess.run([sys.executable, "-c", FIRST_BACKWARD], cwd=pytestconfig.rootpath, check=True)


def test_the_tensors_device_is_used_whichever_is_current():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    for name in ("sclstm", "gru-stepped"):
        parity.check(LARGE[name](), "cuda:1")


def test_offsets_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GB of free memory")
    logits = torch.zeros(9000, 1, 250_000, device="cuda", dtype=torch.float16)
    logits[-1, 0, -1] = 5
    assert ops.beam_topk(logits, torch.zeros(9000, 1, device="cuda"), 1)[2][-2:].tolist() == [[0], [249_999]]
    del logits
    hidden, weight = (torch.randn(rows, 8, device="cuda", dtype=torch.float16) for rows in (9000, 250_000))
    losses = ops.output_loss(hidden, weight, None, torch.full((9000,), 7, device="cuda"))
    parity.assert_close(losses[-4:], -(hidden[-4:].float() @ weight.float().T).log_softmax(1)[:, 7], 2e-3)
