"""Describes a compiled cell in words."""

from collections import Counter
from collections.abc import Iterable, Iterator

from rnnlg_cuda.kernels.signatures.scan import KEPT, STATE
from rnnlg_cuda.scan import sizes
from rnnlg_cuda.scan.emitters import text
from rnnlg_cuda.scan.graph import nodes as g
from rnnlg_cuda.scan.graph.lower import name_of
from rnnlg_cuda.scan.kernel import Kernel
from rnnlg_cuda.scan.planning.plan import Plan, Stage


def _counted(names: Iterable[str]) -> str:
    return ", ".join(name + f" ×{count}" * (count > 1) for name, count in Counter(names).items()) or "nothing"


def _product(x: g.Node) -> str:
    return "product with a {}×{} weight".format(*x.args[1].shape)


def _stages(plan: Plan, stages: list[Stage], recurrent: range) -> Iterator[str]:
    for number, stage in enumerate(stages, 1):
        note = "" if number - 1 in recurrent else " (many steps at once)"
        if isinstance(stage, int):
            yield f"  {number}. {_product(plan.products[stage])}{note}"
            continue
        for position, nest in enumerate(stage):
            work = [value.op for value in nest.values if value.args]
            work += [store.how for store in nest.stores if store.how in text.JOINS]
            shape = "×".join(map(sizes.text, nest.sizes)) or "1"
            label = "" if position else f"{number}."
            yield f"  {label:2} loop over {shape}: {_counted(work or ['copy'])}{note}"


def explain(kernel: Kernel) -> str:
    plan, lowered = kernel.plan, kernel.lowered
    hoisted = [_product(x) for x in g.ordered(plan.results) if x.op == "product" and x.kind != STATE]
    draws = [f"a draw from {step.op}" for step in lowered.each_step if step.op != "scalar"]
    late = [_product(plan.products[n]) for n in plan.forward[plan.recurrent[0].stop :] if isinstance(n, int)]
    lines = [
        f"Once a call: {_counted(name_of(step) for step in lowered.once if step.op != 'scalar')}",
        f"Ahead of the loop: {_counted([*hoisted, *draws])}",
        *[f"After the loop: {_counted(late)}"] * bool(late),
        "Each step, forward:",
        *_stages(plan, plan.forward, plan.recurrent[0]),
        "Each step, backward:",
        *_stages(plan, plan.backward, plan.recurrent[1]),
        f"Floats kept for each token: {text.total(plan.widths[KEPT])}",
        f"Source: {kernel.path}",
    ]
    return "\n".join(lines)
