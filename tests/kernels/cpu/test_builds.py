"""The CPU kernels on other instruction sets and under AddressSanitizer, and the build cache."""

import ctypes
import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from rnnlg_cuda import BackendError
from rnnlg_cuda.kernels.cpu.build import build, build_text
from tests.support import arm
from train.console import library_notices

ROOT = Path(__file__).parents[3]
KERNEL_TESTS = [
    "tests/ops/test_parity.py",
    "tests/ops/test_hard_inputs.py",
    "tests/ops/test_beam_topk.py",
    "tests/ops/test_adamw.py",
    "tests/ops/test_linear.py",
    "tests/ops/test_dropout_mask.py",
    "tests/decoding/test_built_in.py",
    "tests/kernels/cpu/test_threads.py",
    "tests/kernels/cpu/test_narrow.py",
]
# Every operation, narrow weights, and a generated step in a search.
QUICK = [
    *("tests/ops/test_parity.py", "tests/kernels/cpu/test_narrow.py", "tests/decoding/test_built_in.py"),
    *("-k", "(parity and cpu or narrow or references_model and encdec) and not 2048 and not 2100"),
]
CHECKS_AS_CALLS = "--param=asan-instrumentation-with-call-threshold=0"  # which compile faster
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")


def assert_kernel_tests_pass(*arguments, **environment):
    chosen = "(cpu or references_model and encdec or any_weights and encdec) and not 2048 and not 2100"
    command = [sys.executable, "-m", "pytest", "-q", "-x", "-p", "no:cacheprovider"]
    command += arguments or ["-k", chosen, *KERNEL_TESTS]
    done = subprocess.run(
        command,
        cwd=ROOT,
        env=os.environ | {"RNNLG_EXAMPLES": "6"} | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


@on_x86
@pytest.mark.parametrize("flags", ["-march=x86-64-v3", "-march=x86-64"], ids=["avx2", "sse2"])
def test_narrower_vectors(flags):
    if flags.endswith("v3") and torch.backends.cpu.get_cpu_capability() != "AVX512":
        pytest.skip("this processor's own vectors are no wider")
    assert_kernel_tests_pass(RNNLG_CXXFLAGS=flags)


@on_x86
def test_under_address_sanitizer():
    found = [
        subprocess.run(["g++", f"-print-file-name={name}"], capture_output=True, text=True).stdout.strip()
        for name in ("libasan.so", "libstdc++.so")
    ]
    if not Path(found[0]).is_absolute():
        pytest.skip("g++ has no AddressSanitizer runtime here")
    assert_kernel_tests_pass(
        CXX="g++",
        RNNLG_CXXFLAGS=f"-march=native -O1 -fsanitize=address {CHECKS_AS_CALLS}",
        LD_PRELOAD=" ".join(found),
        ASAN_OPTIONS="detect_leaks=0",
    )


def test_with_clang():
    if not shutil.which("clang++"):
        pytest.skip("needs clang++")
    assert_kernel_tests_pass(*QUICK, CXX="clang++", RNNLG_EXAMPLES="3")


@on_x86
def test_on_arm_under_qemu():
    if not (shutil.which(arm.COMPILER) and shutil.which(arm.EMULATOR)):
        pytest.skip(f"needs {arm.COMPILER} and {arm.EMULATOR}")
    assert_kernel_tests_pass("-p", "tests.support.arm", *QUICK, RNNLG_EXAMPLES="3")


def test_with_no_compiler_on_the_path_the_extra_brings_one(sources, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", "")
    if not find_spec("ziglang"):
        with pytest.raises(BackendError, match=r"rnnlg-cuda\[compiler\]"):
            build(sources)
        return
    (sources / "one.cpp").write_text(
        'extern "C" __attribute__((visibility("default"))) int one() { return 1; }'
    )
    assert ctypes.CDLL(str(build(sources))).one() == 1


@pytest.fixture
def sources(tmp_path, monkeypatch):
    monkeypatch.setenv("RNNLG_CACHE", str(tmp_path / "cache"))
    (tmp_path / "one.cpp").write_text("int one() { return 1; }")
    return tmp_path


def test_racing_builds_leave_one_library_and_the_key_follows_source_and_flags(sources, monkeypatch):
    with ThreadPoolExecutor(3) as pool:
        (first,) = set(pool.map(build, [sources] * 3))
    assert list(first.parent.iterdir()) == [first]
    built = first.stat().st_mtime_ns
    assert build(sources).stat().st_mtime_ns == built
    (sources / "one.cpp").write_text("int one() { return 2; }")
    second = build(sources)
    monkeypatch.setenv("RNNLG_CXXFLAGS", "-O1")
    assert len({first, second, build(sources)}) == 3


def test_only_a_real_build_is_announced(sources, capsys):
    with library_notices():
        for _ in range(2):
            build(sources), build_text("int two() { return 2; }")
    kernels, cell = capsys.readouterr().err.splitlines()
    assert kernels.startswith("compiling the CPU kernels") and cell.startswith("compiling a cell")


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("CXX", "no-such-compiler", r"install g\+\+"),
        ("RNNLG_CXXFLAGS", "-march=abacus", "abacus"),
        ("RNNLG_CACHE", "/dev/null/cache", "RNNLG_CACHE"),
    ],
)
def test_a_build_that_cannot_work_says_why(sources, monkeypatch, variable, value, cause):
    monkeypatch.setenv(variable, value)
    with pytest.raises(BackendError, match=cause):
        build(sources)


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: b"", lambda b: bytes(len(b))])
def test_a_damaged_library_is_built_again(sources, damage):
    for make in (lambda: build(sources), lambda: build_text("int two() { return 2; }")):
        whole = (library := make()).read_bytes()
        library.write_bytes(damage(whole))
        assert len(make().read_bytes()) == len(whole) and make().read_bytes().startswith(whole[:4])


def test_a_warm_cache_needs_no_compiler_but_serves_only_its_own_processor(sources, monkeypatch):
    libraries = build(sources), build_text("int two() { return 2; }")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("rnnlg_cuda.kernels.cpu.build.find_spec", lambda name: None)
    assert (build(sources), build_text("int two() { return 2; }")) == libraries
    monkeypatch.setattr("rnnlg_cuda.kernels.cpu.build._processor", lambda: "another")
    with pytest.raises(BackendError, match=r"install g\+\+"):
        build(sources)
