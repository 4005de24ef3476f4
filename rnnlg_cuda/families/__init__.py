"""The registry of families. Each is a package here and one of the same name in `train.families`.

Here its `family` module holds `FAMILY`, which is imported on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rnnlg_cuda.core.family import Family

# Each family's models, by the commands that train them.
FAMILIES: dict[str, tuple[str, ...]] = {
    "acts": ("sclstm", "hlstm", "encdec"),
    "lm": ("lm",),
    "seq2seq": ("seq2seq", "hred", "vhred"),
    "parse": ("parse",),
    "poetry": ("poetry",),
    "ndm": ("ndm",),
    "handwriting": ("handwriting",),
    "caption": ("caption",),
    "selective": ("selective",),
}
# The baselines that the library can open. The others are for comparisons, and only `train` has them.
BASELINES = {"knn": "acts", "template": "acts"}


def family_of(model: str) -> "Family[Any, Any]":
    name = ({known: name for name, models in FAMILIES.items() for known in models} | BASELINES)[model]
    return import_module(f"{__name__}.{name}.family").FAMILY
