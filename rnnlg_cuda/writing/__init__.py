"""From a line of input to finished text: one module for each family of models.

Each has `read(bundle, text)`, which checks one input and raises `InputError`; `unknown(bundle, input)`, the
words in it that the model must do without; and `write(bundle, inputs, n, cuda_graphs)`, which gives up to n
distinct outputs for each input, best first.
"""

from importlib import import_module
from types import ModuleType

from rnnlg_cuda.models.bundle import Bundle


def writing_of(bundle: Bundle) -> ModuleType:
    return import_module(f"{__name__}.{bundle.family}")
