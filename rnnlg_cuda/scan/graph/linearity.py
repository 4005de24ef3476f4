"""Whether a custom backward is linear in its gradient.

Only then may it run once, on the gradient of all steps together, where the loop runs it at each step.
"""

from collections.abc import Sequence

from rnnlg_cuda.scan.frontend.record import Operation, Ref, refs

# Linear in the first argument; in either of two, but not in both; in the first two together.
IN_THE_FIRST = (
    *("clone", "alias", "detach", "view", "_unsafe_view", "expand", "squeeze", "unsqueeze", "t", "transpose"),
    *("permute", "slice", "select", "neg", "sum", "mean", "div"),
)
IN_EITHER, IN_BOTH = ("mul", "mm", "bmm"), ("add", "sub")
ZEROS = ("zeros", "zeros_like", "new_zeros")
MAKE_A_NUMBER = ("constant", "scalar_tensor", "lift_fresh", "lift_fresh_copy")


def is_linear(operations: Sequence[Operation], seed: Ref, shares: Sequence[Ref | None]) -> bool:
    linear, zeros, others = {seed}, set[Ref](), set[Ref]()  # the last depend on the seed in some other way

    def is_zero(value: object) -> bool:
        return value in zeros if isinstance(value, Ref) else bool(value == 0)

    for operation in operations:
        name = operation.op if isinstance(operation.op, str) else operation.op.overloadpacket.__name__
        args, given = operation.args, [Ref(number) for number in refs(operation)]
        results, count = [Ref(number) for number in operation.results], sum(ref in linear for ref in given)
        if name in ZEROS or (
            name in MAKE_A_NUMBER and is_zero(args[0].abs().sum() if name == "constant" else args[0])
        ):
            zeros.update(results)
        elif others.intersection(given):
            others.update(results)
        elif count:
            terms = args[1:] if name == "where" else args[:2] if name in IN_BOTH else args[:3:2]
            if name in ("where", "masked_fill", "index_put", *IN_BOTH):
                holds = all(is_zero(term) or term in linear for term in terms)
                holds = holds and count == sum(term in linear for term in terms)
            else:
                first = (
                    name in IN_THE_FIRST and args[0] in linear and not operation.kwargs.get("rounding_mode")
                )
                holds = count == 1 and (first or name in IN_EITHER)
            (linear if holds else others).update(results)
    return all(share is None or share in linear or share in zeros for share in shares)
