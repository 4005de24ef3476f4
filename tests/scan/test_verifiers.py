"""Each fault that the verifiers exist for is planted, and must be found."""

import pytest
import torch

from rnnlg_cuda import cells, nn
from rnnlg_cuda.scan.arguments import describe
from rnnlg_cuda.scan.graph import elementwise, lower
from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.verify import Malformed, verify_graph
from rnnlg_cuda.scan.planning.plan import Plan
from rnnlg_cuda.scan.planning.verify import verify_plan
from tests.support.scan import check

FLOATS, INTEGERS = (g.node("input", (), (1, 4), (2, i), dtype) for i, dtype in enumerate((g.FLOAT, g.INT)))


@pytest.mark.parametrize(
    "node",
    [
        g.node("add", [FLOATS, INTEGERS], (1, 4)),
        g.node("exp", [INTEGERS], (1, 4)),
        g.node("lt", [FLOATS, FLOATS], (1, 4)),
        g.node("mul", [FLOATS, FLOATS], (1, 5)),
        g.node("slice", [FLOATS], (1, 3), (1, 2)),
        g.node("gather", [FLOATS, FLOATS], (1, 4), 1),
        g.node("sum", [FLOATS], (1, 4), 1),
    ],
)
def test_an_ill_formed_node(node):
    with pytest.raises(Malformed, match=node.op):
        verify_graph([node])


@pytest.fixture(scope="module")
def graph():
    layer, x = nn.Scan(cells.LayerNormLSTM(5, 7)), torch.zeros(2, 3, 5)
    return layer._compiler.find(
        describe(layer.cell, x, layer.cell.initial_state(x[0]), (), 0, 2), False
    ).kernel.graph


def shifted(plan):
    nest = next(plan.nests(plan.forward))
    nest.stores[0] = nest.stores[0]._replace(address=nest.stores[0].address._replace(offsets=(1,)))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda plan: plan.forward[-1].reverse(), "not yet written"),
        (lambda plan: plan.forward.reverse(), "not yet written"),
        (lambda plan: plan.forward[-1][-1].stores.pop(), "unwritten"),
        (lambda plan: plan.forward.append(plan.forward[0]), "already replaced"),
        (
            lambda plan: plan.places.update(
                {x: (2, at) for x, (area, at) in plan.places.items() if area == 0}
            ),
            "not yet",
        ),
        (shifted, "outside its array"),
    ],
)
def test_a_faulty_plan(graph, fault, message):
    plan = Plan(graph, frozenset(), True)
    verify_plan(plan)
    fault(plan)
    with pytest.raises(Malformed, match=message):
        verify_plan(plan)


def test_a_wrong_rule_costs_speed_and_not_the_result(monkeypatch):
    monkeypatch.setitem(lower.RULES, "tanh", elementwise.sigmoid)
    with pytest.warns(RuntimeWarning, match="disagrees with PyTorch"):
        check(nn.Scan(lambda x, h: (h + x).tanh()), torch.randn(2, 3, 4), torch.randn(3, 4))


def test_resets_beside_a_constant_that_is_stored(emitter):
    layer, resets = (
        nn.Scan(lambda x, h: h + x * torch.zeros_like(h).softmax(1)),
        torch.eye(2, 4, dtype=torch.bool),
    )
    check(layer, torch.randn(2, 4, 3), torch.randn(4, 3), resets=resets, device=emitter.device)
