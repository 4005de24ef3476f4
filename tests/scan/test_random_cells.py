"""Random cells against their own loops. RNNLG_EXAMPLES=400 tries that many."""

import os
from unittest import mock

import torch
from hypothesis import Phase, given, settings

from rnnlg_cuda import nn
from rnnlg_cuda.scan.execution import inputs
from tests.support import random_cells
from tests.support.scan import check, sources


def check_random(cell, device):
    """Sometimes again, after its settings and the sizes have changed."""
    layer = nn.Scan(
        cell, reverse=bool(torch.rand(()) < 0.5), emit=tuple(range(len(cell.state_sizes) + 1))[::-2]
    )
    check_once(layer, device)
    if "setting" in cell.recipe[0]:
        for cell.gain, cell.turns, cell.squash in [(1.3, 4, True), (0.2, 5, bool(torch.rand(()) < 0.7))]:
            check_once(layer, device)


def check_once(layer, device):
    cell, draw, drawn = layer.cell, inputs.draw, []
    T, B, S = (int(torch.randint(1, most + 1, ())) for most in (5, 6, 20))
    ragged, reset = (torch.rand(2) < 0.5).tolist()
    integers = torch.randint(-(2**40), 2**40, (T + 1, B, 1))
    state = cell.nested([*(torch.randn(B, size) for size in cell.state_sizes), integers[0]])
    context = torch.randn(B, cell.sizes["C"]), *sources(B, S, cell.sizes["E"])

    def recorded(*arguments):
        drawn.append(draw(*arguments))
        return drawn[-1]

    def replay(double, t, b):
        double.masks = (masks[t, b].cpu().double() for masks in drawn)

    with mock.patch.object(inputs, "draw", recorded):
        check(
            layer,
            (torch.randn(T, B, cell.sizes["I"]), integers[1:]),
            state,
            *context,
            lengths=torch.randint(T + 1, (B,)) if ragged else None,
            resets=torch.rand(T, B) < 0.3 if reset else None,
            device=device,
            before=replay,
        )


def test_values_and_gradients(emitter):
    count = int(os.environ.get("RNNLG_EXAMPLES", "21"))

    @settings(max_examples=count // 3 if emitter.slow else count, phases=[Phase.generate])
    @given(random_cells.cells)
    def holds(cell):
        check_random(cell, emitter.device)

    holds()
