"""Each kernel again under NVIDIA's compute-sanitizer, for bad addresses, races and misused barriers."""

import os
import re
import shutil
import sys

from bench.gpu import kernels
from bench.gpu.part import LANES, Part
from bench.gpu.processes import Job, python
from bench.gpu.results import FAULTS

PROGRAM, USUAL_FOLDER = "compute-sanitizer", "/usr/local/cuda/bin"
UNSUPPORTED = "Device not supported"  # as in some sandboxes
TOOLS = ("memcheck", "racecheck", "synccheck")
OPTIONS = [
    *("--error-exitcode", "1"),
    *("--print-limit", "10"),
    *("--launch-timeout", "0"),  # by default it gives up on a process that takes 10 s to import torch
    *("--report-api-errors", "no"),  # libraries probe the driver with calls that fail by design
]
# PyTorch's kernels have mangled names, and the rest are cuBLAS's. Watching them would take most of the time.
NOT_OURS = ("_Z", "gemm", "gemv", "nvjet")
ENVIRONMENT = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}  # or an overrun would land in the allocator's own block

# A clean report means something only where the tool can see a fault.
CONTROL = "a faulty kernel is caught"
CONTROLS = {
    "memcheck": ("x[threadIdx.x] = x[threadIdx.x + 64];", "Invalid __global__ read"),
    "racecheck": (
        "__shared__ float s[64]; s[threadIdx.x] = x[threadIdx.x]; x[threadIdx.x] = s[63 - threadIdx.x];",
        "Race reported",
    ),
}


def _under(program: str, tool: str, job: Job) -> Job:
    excluded = [word for name in NOT_OURS for word in ("--kernel-name-exclude", f"kns={name}")]
    command = [program, "--tool", tool, *OPTIONS, *excluded]
    return Job(f"{tool}: {job.name}", [*command, *job.command], {**job.environment, **ENVIRONMENT})


def run(part: Part) -> None:
    program = shutil.which(PROGRAM, path=os.pathsep.join([*os.get_exec_path(), USUAL_FOLDER]))
    if program is None or part.rehearsing:  # with no driver it does not even start the process
        cause = "needs a card" if part.rehearsing else "is not on the PATH"
        part.results.add(part.name, PROGRAM, "skipped", brief=f"{PROGRAM} {cause}")
        return
    faulty = {one["name"] for one in part.results.latest() if one["status"] in FAULTS}
    plain = sorted(kernels.jobs(part.device), key=lambda job: job.name not in faulty)
    jobs = [_under(program, tool, Job(CONTROL, python(__spec__.name, tool))) for tool in CONTROLS]
    jobs += [_under(program, tool, job) for tool in TOOLS for job in plain]
    for outcome in part.run(jobs, LANES):
        if UNSUPPORTED in outcome.output:  # the tests can use the time
            part.record(outcome._replace(status="skipped"), brief=f"{PROGRAM} says: {UNSUPPORTED}")
            return
        tool, _, name = outcome.name.partition(": ")
        if name == CONTROL and outcome.status != "out of time":
            caught = CONTROLS[tool][1] in outcome.output
            outcome = outcome._replace(status="passed" if caught else "failed")
        elif outcome.status == "passed" and not re.search(r"SUMMARY: 0 (errors|hazards)", outcome.output):
            outcome = outcome._replace(status="failed")  # the exit status can be 0 even so
        part.record(outcome)


def main(tool: str) -> None:
    import cupy
    import torch

    x = torch.zeros(64, device="cuda")
    kernel = cupy.RawKernel(
        f'extern "C" __global__ void faulty(float* x) {{ {CONTROLS[tool][0]} }}', "faulty"
    )
    kernel((1,), (64,), (x.data_ptr(),))  # CuPy passes a Python integer in 64 bits
    torch.cuda.synchronize()


if __name__ == "__main__":
    main(*sys.argv[1:])
