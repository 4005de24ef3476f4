"""The table of exported code's speed."""

from pathlib import Path

from bench.kernels import exported
from bench.pages.markdown import machine, table
from bench.pages.timings import Timing, Timings
from rnnlg_cuda.core.run_format import read_json

UNITS = {"chunks": "32 ms of sound", "words": "word", "samples": "sample", "characters": "character"}


def _agreement(one: Timing) -> str:
    if "difference" in one.raw:
        return f"Probabilities within {one.raw['difference']:.0e}"
    if one.raw["work"] == exported.SAMPLES:
        return "Outputs within 1e-4"
    kind, count = next(iter(one.raw["shape"].items()))
    return f"The same {'phonemes for ' if kind == 'words' else ''}{count:,} {kind}"


def _row(one: Timing) -> list[str]:
    shape, peer = one.raw["shape"], one.peers()[0]
    unit = next(key for key in shape if key in UNITS)
    title = f"LSTM of {shape['H']} units" if "H" in shape else one.raw["work"]
    ours, theirs = (f"{float(f'{1e3 * ms / shape[unit]:.3g}'):,g}" for ms in (one.ms(), one.ms(peer)))
    return [title, UNITS[unit], ours, peer, theirs, f"{one.speedup(peer):.2f}×", _agreement(one)]


def all_tables(results: Path) -> dict[str, str]:
    timings = Timings(read_json(results / "cpu-exported.json"))
    versions = {name: number for one in timings.all for name, number in one.raw.get("versions", {}).items()}
    header = ["Model", "For each", "µs", "Peer", "Its µs", "Speed-up", "Agreement"]
    (speech,) = timings.find(exported.SPEECH, 1)
    return {
        "at_once": f"{1e3 * speech.ms(exported.AT_ONCE) / speech.raw['shape']['chunks']:.3g}",
        "speed": table(header, map(_row, timings.all)),
        "machine": machine(timings.environment),
        "versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }
