"""Opens an operator from `torch.library` that is ordinary PyTorch within, and is differentiated as such.

Dynamo then follows its Python kernel, and guards what that reads, as for any other function. The dispatcher
does not say which function it holds, so the operator is called, and stopped before its first line.
"""

import gc
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType, FunctionType
from typing import Any

import torch

from rnnlg_cuda.ops.torch_private import (
    ConstantVariable,
    GlobalSource,
    OpOverload,
    OpOverloadPacket,
    TensorVariable,
    VariableBuilder,
    impls,
)
from rnnlg_cuda.scan.frontend.causes import NOT_THEIRS

KEYS = ("AutogradCPU", "AutogradCUDA", "Autograd", "CompositeImplicitAutograd")


class _Reached(Exception):
    pass


def _stop(frame: FrameType, *_: Any) -> None:
    raise _Reached(frame)


def _kernel_of(operator: Any, arguments: list[Any]) -> FunctionType | None:
    """The function that would get these very arguments now."""
    before, frame = sys.gettrace(), None
    with torch.inference_mode(False):
        sys.settrace(_stop)
        try:
            operator._op(*arguments)
        except _Reached as reached:
            (frame,) = reached.args
        finally:
            sys.settrace(before)
    if frame is None or frame.f_code.co_filename.startswith(NOT_THEIRS):
        return None
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount]
    if not names or frame.f_locals[names[0]] is not arguments[0]:  # as for a method, or a partial
        return None
    held = [f for f in gc.get_referents(frame) if isinstance(f, FunctionType) and f.__code__ is frame.f_code]
    return held[0] if held else None


def _example(variable: Any) -> Any:
    if isinstance(variable, TensorVariable):
        return torch.empty(0, dtype=variable.dtype, device=variable.device)
    return variable.sym_num.node.hint if hasattr(variable, "sym_num") else variable.as_python_constant()


def _as_declared(variable: Any, declared: Any) -> Any:
    is_whole = variable.is_python_constant() and type(variable.as_python_constant()) is int
    wants_a_float = str(declared.type) in ("float", "Optional[float]")
    return ConstantVariable.create(float(variable.value)) if is_whole and wants_a_float else variable


def opening(own: Callable[..., Any], checks: list[Callable[[], bool]]) -> Callable[..., Any]:
    """Dynamo's call of a function of torch's. `checks` gets a guard on each kernel that is followed."""

    def call(function: Any, tx: Any, args: Any, kwargs: Any) -> Any:
        operator, kernel = function.value, None
        if isinstance(operator, OpOverloadPacket) and operator.overloads() == ["default"]:
            operator = operator.default
        if isinstance(operator, OpOverload) and not kwargs and not operator._schema.is_mutable:
            name, args = operator.name().replace("::", "/"), [variable.realize() for variable in args]
            if operator.namespace != "aten" and any(f"{name}/{key}" in impls for key in KEYS):
                with suppress(NotImplementedError):  # an argument is neither a tensor nor a constant
                    examples = [_example(variable) for variable in args]
                    kernel = _kernel_of(operator, examples)
        if kernel is None:
            return own(function, tx, args, kwargs)
        checks.append(lambda: _kernel_of(operator, examples) is kernel)
        source = GlobalSource(tx.output.install_global_by_id("___kernel", kernel))
        given = list(map(_as_declared, args, operator._schema.arguments))
        return VariableBuilder(tx, source)(kernel).call_function(tx, given, {})

    return call
