"""Table lookup. The forward pass is `table[ids]`."""

import numpy as np

from rnnlg_cuda.reference.functions import Array


def backward(table: Array, ids: Array, dlooked_up: Array) -> Array:
    dtable = np.zeros(table.shape)
    np.add.at(dtable, ids, dlooked_up)
    return dtable
