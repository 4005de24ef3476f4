"""The folder of results. Every process appends to it, so a run that is cut short keeps all that it found."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

Status = Literal["passed", "failed", "crashed", "hung", "skipped", "partial", "out of time", "not run"]
Result = dict[str, Any]

RESULTS, TIMINGS, LOG, SUMMARY = "results.jsonl", "cuda.json", "log.txt", "summary.md"
FAULTS = ("failed", "crashed", "hung")
PLANTED = "planted"  # in the name of each fault of a rehearsal
MOST_OUTPUT = 8000  # characters kept beside a result; the log has the rest
MOST_FAULTS_SHOWN = 20


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def begin(self, part: str, resume: bool) -> None:
        """The part's earlier results stay in the file. Only those that passed still count, if it resumes."""
        self._append(RESULTS, json.dumps({"part": part, "keeping": ["passed"] * resume}) + "\n")

    def add(self, part: str, name: str, status: Status, output: str = "", **figures: Any) -> None:
        result = {"part": part, "name": name, "status": status} | figures
        if output:
            result["output"] = output[-MOST_OUTPUT:]
        self._append(RESULTS, json.dumps(result) + "\n")

    def expect(self, part: str, names: Iterable[str]) -> None:
        for name in names:
            self.add(part, name, "not run")

    def log(self, title: str, output: str) -> None:
        self._append(LOG, f"==== {title}\n{output}\n")

    def _append(self, name: str, text: str) -> None:
        # One unbuffered write, so that processes cannot interleave.
        with (self.folder / name).open("ab", buffering=0) as file:
            file.write(text.encode())

    def latest(self) -> list[Result]:
        """A later result replaces an earlier one of the same name."""
        path, found = self.folder / RESULTS, dict[tuple[str, str], Result]()
        for one in map(json.loads, path.read_text("utf-8").splitlines() if path.exists() else []):
            if "keeping" in one:
                kept = (
                    old
                    for old in found.values()
                    if old["part"] != one["part"] or old["status"] in one["keeping"]
                )
                found = {(old["part"], old["name"]): old for old in kept}
            else:
                found[one["part"], one["name"]] = one
        return list(found.values())

    def passed(self, part: str) -> set[str]:
        return {one["name"] for one in self.latest() if (one["part"], one["status"]) == (part, "passed")}

    def summarise(self, title: str) -> str:
        text = "\n".join([f"# {title}", *_summary(self.latest())]) + "\n"
        (self.folder / SUMMARY).write_text(text, "utf-8")
        return text


def _summary(results: list[Result]) -> Iterator[str]:
    for part in dict.fromkeys(one["part"] for one in results):
        own = [one for one in results if one["part"] == part]
        counts = Counter(one["status"] for one in own)
        yield f"\n## {part}: {', '.join(f'{count} {status}' for status, count in counts.items())}\n"
        yield from (f"- {one['brief']}" for one in own if "brief" in one)
        faults = [one for one in own if one["status"] in (*FAULTS, "out of time")]
        for one in faults[:MOST_FAULTS_SHOWN]:
            # After a crash or a hang the output ends with a stack, whose last line says little.
            lines = one.get("output", "").strip().splitlines() if one["status"] == "failed" else []
            yield f"- **{one['status']}**: {one['name']}" + (f": {lines[-1][:200]}" if lines else "")
        if len(faults) > MOST_FAULTS_SHOWN:
            yield f"- and {len(faults) - MOST_FAULTS_SHOWN} more, in {RESULTS}"
