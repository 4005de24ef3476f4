"""Generators that need no neural network. The classes load on first use, so that help appears quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from train.baselines.options import HdcOptions, KnnOptions, NgramOptions, TemplateOptions

if TYPE_CHECKING:
    from train.baselines.base import Baseline

__all__ = ["OPTIONS", "HdcOptions", "KnnOptions", "NgramOptions", "TemplateOptions", "baseline_class"]

OPTIONS: dict[str, Any] = {
    "knn": KnnOptions,
    "ngram": NgramOptions,
    "template": TemplateOptions,
    "hdc": HdcOptions,
}


def baseline_class(name: str) -> type["Baseline"]:
    """The class of the baseline that a key of `OPTIONS` names."""
    return getattr(import_module(f"{__name__}.{name}"), name.capitalize())
