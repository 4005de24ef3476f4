"""One exported sampler, built by other compilers and run on other machines. Each test needs its tools."""

import os
import re
import subprocess

import pytest
import torch
from torch import nn

import rnnlg_cuda
from tests.support.exports import STRICT, run, tool

MAIN = r"""
#include <stdio.h>
#include "writer.h"

int main(void) {
  static writer_state state;
  float sources[5 * 3], surprise;
  int64_t token;
  for (int i = 0; i < 5 * 3; ++i) sources[i] = (float)(i * i % 7) / 4 - 1;
  writer_reset(&state);
  writer_seed(&state, 7);
  if (writer_context(&state, sources, 5)) return 1;
  for (int t = 0; t < 200; ++t) {
    if (writer_step(&state, &token, &surprise)) return 1;
    printf("%d %.6f\n", (int)token, (double)surprise);
  }
  return 0;
}
"""
IN_NODE = """
const wasi = new (require("node:wasi").WASI)({ version: "preview1" });
WebAssembly.instantiate(require("node:fs").readFileSync(process.argv[1]), wasi.getImportObject())
  .then(({ instance }) => process.exit(wasi.start(instance)));
"""


class Writer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.keys, self.gru = nn.Embedding(11, 6), nn.Linear(3, 17), nn.GRUCell(9, 17)
        self.out = nn.Linear(17, 11)

    def forward(self, _, state, sources):
        token, h = state
        place = torch.multinomial((self.keys(sources) @ h[..., None])[..., 0].softmax(1), 1)
        read = sources.gather(1, place[..., None].expand(1, 1, 3))[:, 0]
        h = self.gru(torch.cat([self.embed(token), read], 1), h)
        logits = (4 * self.out(h)).log_softmax(1)
        token = torch.multinomial(logits.exp(), 1)
        return (token, logits.gather(1, token)), (token[:, 0], h)


def parsed(printed):
    lines = [line.split() for line in printed.splitlines()]
    return [int(token) for token, _ in lines], [float(surprise) for _, surprise in lines]


class Program:
    def __init__(self, folder):
        torch.manual_seed(0)
        example = None, (torch.tensor([0]), torch.zeros(1, 17)), torch.zeros(1, 9, 3)
        self.folder, self.main = folder, folder / "main.c"
        self.source = rnnlg_cuda.export(Writer(), example, folder / "writer", weights="int8").source
        self.main.write_text(MAIN)
        self.tokens, self.surprises = parsed(run(self.built("gcc", "-std=c11", "-DRNNLG_LANES=1")))
        assert len(set(self.tokens)) > 8

    def built(self, compiler, *flags):
        made = self.folder / f"{len(list(self.folder.iterdir()))}.exe"
        run(tool(compiler), *STRICT, *flags, self.main, self.source, "-o", made, "-lm")
        return made

    def assert_same(self, printed):
        tokens, surprises = parsed(printed)
        assert tokens == self.tokens
        assert surprises == pytest.approx(self.surprises, abs=2e-5)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("writer"))


@pytest.mark.parametrize(
    "command",
    [
        "g++ -x c++ -std=c++11 -fsanitize=address",
        "clang -std=c11 -O1 -march=native",
    ],
)
def test_other_compilers(program, command):
    program.assert_same(run(program.built(*command.split())))


def test_arm_under_qemu(program):
    qemu = tool("qemu-aarch64")
    program.assert_same(run(qemu, program.built("aarch64-linux-gnu-gcc", "-std=c11", "-O1", "-static")))


def test_webassembly_in_node(program):
    node, flags = tool("node"), ["--target=wasm32-wasi", "-std=c11", "-O1", "-msimd128"]
    probe = [tool("clang"), *flags, "-x", "c", "-", "-o", program.folder / "probe.wasm"]
    if subprocess.run(probe, input=b"int main(void) { return 0; }", capture_output=True).returncode:
        pytest.skip("clang has no linker or C library for WebAssembly")
    program.assert_same(run(node, "-e", IN_NODE, program.built("clang", *flags)))


@pytest.mark.skipif("RNNLG_SLOW_TOOLS" not in os.environ, reason="set RNNLG_SLOW_TOOLS, since wine is slow")
def test_windows_under_wine(program):
    wine, server = tool("wine"), tool("wineserver")
    made = program.built("x86_64-w64-mingw32-gcc", "-std=c11", "-O2", "-march=native")
    own = {"WINEPREFIX": str(program.folder / "wine"), "WINEDLLOVERRIDES": "mscoree,mshtml="}
    try:
        program.assert_same(run(wine, made, env=os.environ | own))
    finally:
        subprocess.run([server, "-k"], env=os.environ | own)


def test_on_a_cortex_m_it_has_no_writable_global_and_calls_only_libm(program):
    compiler, made = tool("arm-none-eabi-gcc"), program.folder / "writer.o"
    flags = ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16", "-std=c11", "-Os"]
    run(
        compiler, *STRICT, *flags, "-Wdouble-promotion", "-Wstack-usage=512", "-c", program.source, "-o", made
    )
    symbols = re.findall(r"(?m) (\w) (\S+)$", run(tool("arm-none-eabi-nm"), made))
    assert {kind for kind, _ in symbols} == set("TtrU")  # code, constants, and what it calls
    called = {name for kind, name in symbols if kind == "U" and not name.startswith("__aeabi_")}
    assert called <= {"memcpy", "memset", "fabsf"}
