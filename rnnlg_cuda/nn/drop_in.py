"""What lets a subclass of a torch.nn module stand wherever that module did."""

import sys
from typing import Any

import torch
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from rnnlg_cuda.nn.freezing import Freezable
from rnnlg_cuda.nn.quantisation import QUANTISABLE, qconfig_for


def change_class(module: torch.nn.Module, kind: type) -> None:
    if is_parametrized(module):
        # torch has given it a class of its own, which holds a property for each parametrized weight.
        kind = type(type(module).__name__, (kind,), dict(vars(type(module))))
    module.__class__ = kind


class DropIn(Freezable):
    REPLACES: Any  # torch's class

    def __setattr__(self, name: str, value: Any) -> None:
        # Quantisation marks each module in this way, and then converts only torch's exact classes.
        if name == "qconfig" and self._is_stock() and self.REPLACES in QUANTISABLE:
            value = qconfig_for(self, self.REPLACES, value, sys._getframe(1))
            if value is not None:
                if self.training:
                    self._check_torch_can_stand_in()
                self._become_torchs()
                setattr(self, name, value)
                return
        super().__setattr__(name, value)

    def __prepare_scriptable__(self) -> torch.nn.Module:
        """TorchScript compiles torch's own class, with the same parameters. It leaves that in the model."""
        if not self._is_stock() or is_parametrized(self):
            return self
        self._check_torch_can_stand_in()
        plain = object.__new__(self.REPLACES)
        vars(plain).update({name: value for name, value in vars(self).items() if name != "_frozen"})
        return plain

    def _is_stock(self) -> bool:
        """False for a user's subclass."""
        return "REPLACES" in vars(type_before_parametrizations(self))

    def _become_torchs(self) -> None:
        self._freeze(None)
        vars(self).pop("recurrent_dropout", None)
        change_class(self, self.REPLACES)

    def _check_torch_can_stand_in(self) -> None:
        if getattr(self, "recurrent_dropout", 0):
            raise ValueError("torch.nn has no recurrent_dropout; set it to 0 on this module first")

    def _as_fx_node(self, x: torch.fx.Proxy, *rest: Any, **named: Any) -> Any:
        """`torch.fx` keeps torch's own modules whole, and would trace into any other."""
        if self._forward_hooks or self._forward_pre_hooks:
            raise torch.fx.proxy.TraceError("hooks would run twice; call rnnlg_cuda.unfuse before tracing")
        tracer: Any = x.tracer
        named = {name: value for name, value in named.items() if value is not None}
        given = [argument for argument in rest if argument is not None]
        return tracer.create_proxy("call_module", tracer.path_of_module(self), (x, *given), named)
