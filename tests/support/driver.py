"""Runs Triton's real JIT and launcher against a stand-in for libcuda, and checks what each launch passes.

    python -m tests.support.driver FOLDER

It needs a process of its own, since the stand-in stays loaded.
"""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.runtime.jit import JITFunction

from bench.kernels import gpu_cells, gpu_steps
from bench.steps.problem import Sizes, built
from rnnlg_cuda.kernels.cuda import launch

# Every pointer is its own address on the device, and every limit is generous. Other calls only succeed.
OWN = """
void (*on_launch)(unsigned*, void**);
int cuLaunchKernelEx(unsigned* config, void* f, void** params) { on_launch(config, params); return 0; }
int cuCtxGetCurrent(long* context) { *context = 1; return 0; }
int cuDeviceGetAttribute(int* value, int what, int device) { *value = 227 * 1024; return 0; }
int cuFuncGetAttribute(int* value, int what, void* f) { *value = what ? 0 : 1024; return 0; }
int cuModuleLoadData(long* module, void* image) { *module = 1; return 0; }
int cuModuleGetFunction(long* f, void* module, char* name) { *f = 1; return 0; }
int cuPointerGetAttribute(long* value, int what, long pointer) { *value = pointer; return 0; }
int cuPointerGetAttributes(unsigned count, int* what, void** values, long pointer) {
  for (unsigned i = 0; i < count; ++i)
    if (what[i] == 3) *(long*)values[i] = pointer; else if (what[i] == 2) *(int*)values[i] = 2;
  return 0;
}
"""


def stand_in(folder):
    driver = (Path(triton.__file__).parent / "backends" / "nvidia" / "driver.c").read_text()
    names = set(re.findall(r"\bcu[A-Z]\w+", driver)) - set(re.findall(r"\bcu[A-Z]\w+", OWN))
    others = "".join(
        f"int {name}{version}() {{ return 0; }}\n" for name in sorted(names) for version in ("", "_v2")
    )
    path = folder / "libcuda.so.1"
    command = ["gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=OWN + others, text=True, check=True)
    (folder / "libcuda.so").symlink_to(path)
    os.environ["TRITON_LIBCUDA_PATH"] = str(folder)
    return ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)


def main(folder):
    library, run, seen, checked = stand_in(folder), JITFunction.run, {}, []

    @ctypes.CFUNCTYPE(None, ctypes.POINTER(ctypes.c_uint), ctypes.POINTER(ctypes.c_void_p))
    def on_launch(config, params):
        seen["grid"], seen["threads"] = tuple(config[:3]), config[3]
        seen["bytes"] = [ctypes.string_at(params[i], 8) for i in range(seen["count"])]

    def checking(function, *arguments, grid, **named):
        seen["count"] = len(arguments)
        kernel = run(function, *arguments, grid=grid, **named)
        widths = re.findall(r"\.param \.[ubs](\d+) .*_param_\d+,?$", kernel.asm["ptx"], re.M)
        names = re.findall(r"%(\w+): ", re.search(r"tt.func public .*", kernel.asm["ttir"])[0])
        found = [
            int.from_bytes(b[: int(w) // 8], "little") for b, w in zip(seen["bytes"], widths, strict=False)
        ]
        given = [a.data_ptr() if isinstance(a, torch.Tensor) else a for a in arguments]
        assert dict(zip(names, found, strict=True)) == dict(zip(function.arg_names, given, strict=True))
        assert (seen["grid"], seen["threads"]) == (grid, 32 * named["num_warps"])
        checked.append(kernel.name)

    ctypes.c_void_p.in_dll(library, "on_launch").value = ctypes.cast(on_launch, ctypes.c_void_p).value
    from triton.backends.nvidia.driver import CudaDriver

    driver = CudaDriver()
    driver.get_current_device, driver.get_current_stream = lambda: 0, lambda device: 0
    driver.get_device_capability = lambda device: (9, 0)
    triton.runtime.driver.set_active(driver)
    card = {"shared_limit": lambda device: 227 * 1024, "has_clusters": lambda device: True}
    with mock.patch.object(JITFunction, "run", checking), mock.patch.multiple(launch, **card):
        for case in (
            gpu_cells.Case("minGRU", 20, "tiled", "ieee"),
            gpu_cells.Case("SpikingLIF", 16, "stepped", "float16"),
        ):
            gpu_cells.run(built(gpu_steps.STEPS[case.cell], Sizes(2, 1, case.H)), case)
    print(len(checked), "launches of", *sorted(set(checked)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
