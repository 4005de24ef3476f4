"""A saved run of the speed benchmarks, and the ratios that follow from it."""

import math
from dataclasses import dataclass
from typing import Any

from bench.measure import AUTO, OURS, TF32


@dataclass(frozen=True)
class Timing:
    raw: dict[str, Any]
    ceilings: dict[str, float]

    def ms(self, name: str = OURS) -> float:
        return self.raw["ms"][name][1]

    @property
    def best_ms(self) -> float:
        """Ours; as a CUDA graph where that is faster, since the peers may use one too."""
        return min(self.ms(name) for name in self.raw["ms"] if name.startswith(OURS) and AUTO not in name)

    def peers(self, containing: str = "") -> list[str]:
        """Fastest first. Those that compute something else count only when asked for by name."""
        names = [name for name in self.raw["ms"] if not name.startswith(OURS) and containing in name]
        fair = [name for name in names if name not in self.raw["unlike"]]
        return sorted(fair or (names if containing else []), key=self.ms)

    def speedup(self, containing: str = "") -> float:
        """Against the peer of that name, or else the fastest whose name holds it."""
        peer = containing if containing in self.raw["ms"] else self.peers(containing)[0]
        return self.ms(peer) / self.best_ms

    def speedup_without_tf32(self) -> float:
        exact = (self.ms(name) for name in self.peers() if TF32 not in name)
        return next(exact, math.nan) / self.best_ms

    def default_speedups(self) -> list[float]:
        """The module in its default mode against torch.nn's fastest: both called, and both as graphs."""
        fastest = {"graph" in peer: self.ms(peer) for peer in reversed(self.peers("torch.nn"))}
        ours = {"graph" in name: self.ms(name) for name in self.raw["ms"] if name.startswith(AUTO)}
        return [fastest[graphed] / ms for graphed, ms in ours.items() if graphed in fastest]

    def share_of_peak(self) -> float:
        return (
            1e3 * self.raw["flops"] / self.ceilings[self.raw["shape"].get("dtype", "float32")] / self.best_ms
        )

    def share_of_floor(self) -> float:
        moving = self.raw["bytes"] / self.ceilings["bytes"]
        waiting = self.raw["steps"] * self.ceilings.get("step_seconds", 0)
        return max(self.share_of_peak(), 1e3 * max(moving, waiting) / self.best_ms)


class Timings:
    def __init__(self, saved: dict[str, Any]) -> None:
        self.environment, self.ceilings = saved["environment"], saved["ceilings"]
        timed = (result for result in saved["results"] if OURS in result["ms"])  # on a card, ours may fail
        self.all = [Timing(result, self.ceilings[str(result["threads"])]) for result in timed]
        self.unfinished = saved["unfinished"]
        self.threads = [int(count) for count in self.ceilings]

    def find(self, work: str, threads: int, **shape: Any) -> list[Timing]:
        """A tuple in `shape` admits any of its values. A corpus matches by the start of its name."""

        def matches(value: Any, wanted: Any) -> bool:
            value = value.partition(" ")[0] if isinstance(value, str) else value
            return value in wanted if isinstance(wanted, tuple) else value == wanted

        same = (one for one in self.all if (one.raw["work"], one.raw["threads"]) == (work, threads))
        return [
            one
            for one in same
            if all(matches(one.raw["shape"][key], wanted) for key, wanted in shape.items())
        ]
