"""As many of the GPU tests as fit. Most of their time goes on compiling, so they share the cores."""

from bench.gpu.part import LANES, ONE_THREAD, Part
from bench.gpu.processes import Job, python, run_jobs

PATHS = ["tests"]
PLANTED_TESTS = "bench/gpu/planted_tests.py"
SECONDS, REHEARSAL_SECONDS = 120, 2  # for one test; in a rehearsal the real ones only skip
EXAMPLES = "4"  # for each property; nearly every one has sizes of its own, and so a kernel to compile


def run(part: Part) -> None:
    command = python("pytest", "-m", "gpu", *[PLANTED_TESTS] * part.rehearsing, *PATHS)
    command += ["-q", "-rN", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
    command += ["-n", str(LANES), "--maxschedchunk", "1", "--max-worker-restart", "1000"]
    command += ["-o", f"faulthandler_timeout={REHEARSAL_SECONDS if part.rehearsing else SECONDS}"]
    command += ["-o", "faulthandler_exit_on_timeout=true"]
    command += ["-p", "bench.gpu.suite_plugin", f"--results={part.results.folder}"]
    # Kernels that are timed while other processes use the card must not be remembered as the fastest.
    environment = ONE_THREAD | {"RNNLG_EXAMPLES": EXAMPLES, "RNNLG_CACHE": str(part.scratch)}
    for outcome in run_jobs([Job("pytest", command, environment)], part.deadline):
        part.log(outcome)
        if outcome.status not in ("passed", "out of time"):
            part.results.add(part.name, outcome.name, "failed", outcome.output)
