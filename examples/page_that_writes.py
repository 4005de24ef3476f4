"""Trains a character model with `Scan`, exports its sampler, and builds a web page in which it writes.

    python examples/page_that_writes.py FOLDER [TEXT_FILE]

Then open FOLDER/writer.html. With no file it learns from Python's own manual. It needs a clang that builds
WebAssembly: on Debian, the packages clang, lld, wasi-libc and libclang-rt-dev-wasm32.
"""

import argparse
import base64
import json
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import torch
from torch import Tensor

import rnnlg_cuda
from rnnlg_cuda import cells, nn

State = tuple[Tensor, tuple[Tensor, ...]]  # the last character, and the cell's own
EMBEDDING, HIDDEN, TEMPERATURE = 32, 128, 0.7

# All that JavaScript needs, since it cannot hold a C struct.
GLUE = """#include "writer.h"

static writer_state state;

void start(uint32_t seed) {
  writer_reset(&state);
  writer_seed(&state, seed);
}

int32_t next(void) {
  int64_t token;
  return writer_step(&state, &token) == WRITER_OK ? (int32_t)token : -1;
}
"""
PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>A page that writes</title>
<body style="max-width: 48em; margin: 2em auto; font-family: sans-serif">
<h1>A page that writes</h1>
<label>Seed <input id="seed" type="number" min="0" value="7"></label>
<pre id="text" style="white-space: pre-wrap"></pre>
<script type="module">
const { alphabet, code } = MODEL;
const bytes = Uint8Array.from(atob(code), (letter) => letter.charCodeAt(0));
const { start, next } = new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports;
const seed = document.getElementById("seed"), text = document.getElementById("text");
let left;
seed.oninput = () => {
  start(Number(seed.value));
  text.textContent = "";
  left = 1500;
};
seed.oninput();
setInterval(() => {
  for (let i = 0; i < 3 && left > 0; i++, left--) text.textContent += alphabet[next()];
}, 20);
</script>
"""


class Characters(torch.nn.Module):
    def __init__(self, V: int) -> None:
        super().__init__()
        self.embed, self.out = torch.nn.Embedding(V, EMBEDDING), torch.nn.Linear(HIDDEN, V)
        self.layer = nn.Scan(cells.LayerNormLSTM(EMBEDDING, HIDDEN))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.out(self.layer(self.embed(tokens))[0])

    def write(self, _: None, state: State) -> State:
        """The sampler is a cell too. Its output is its state's first tensor, the character."""
        token, memory = state
        memory = self.layer.cell(self.embed(token), memory)
        odds = (self.out(memory[0]) / TEMPERATURE).softmax(1)
        return torch.multinomial(odds, 1)[:, 0], memory


def train(text: str, updates: int) -> tuple[Characters, list[str]]:
    torch.manual_seed(0)
    alphabet = sorted(set(text))
    numbers = {letter: number for number, letter in enumerate(alphabet)}
    tokens, model = torch.tensor([numbers[letter] for letter in text]), Characters(len(alphabet))
    optimiser = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(updates):
        batch = tokens[(torch.randint(len(tokens), (16,)) + torch.arange(65)[:, None]) % len(tokens)]
        loss = torch.nn.functional.cross_entropy(model(batch[:-1]).flatten(0, 1), batch[1:].flatten())
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    print(f"loss {loss.item():.2f}")
    return model.eval(), alphabet


def build(model: Characters, alphabet: list[str], folder: Path) -> Path:
    first = torch.tensor([0]), model.layer.cell.initial_state(torch.zeros(1, EMBEDDING))
    source = rnnlg_cuda.export(model.write, (None, first), folder / "writer").source
    glue, module, page = (folder / name for name in ("writer_glue.c", "writer.wasm", "writer.html"))
    glue.write_text(GLUE)
    flags = ["--target=wasm32-wasi", "-O2", "-msimd128", "-nostartfiles"]
    linking = "-Wl,--no-entry,--export=start,--export=next,--strip-all"
    subprocess.run(["clang", *flags, linking, source, glue, "-o", module], check=True)
    # The page holds the module, so it opens from a file with no server.
    held = {"alphabet": alphabet, "code": base64.b64encode(module.read_bytes()).decode()}
    page.write_text(PAGE.replace("MODEL", json.dumps(held)), "utf-8")
    return page


def manual() -> str:
    return "".join(topics.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Builds a web page in which a character model writes.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("text", type=Path, nargs="?", help="in UTF-8")
    parser.add_argument("--updates", type=int, default=600)
    given = parser.parse_args()
    text = given.text.read_text("utf-8-sig") if given.text else manual()
    if not text or given.updates < 1:
        parser.error("there must be some text, and at least one update")
    print("Open", build(*train(text, given.updates), given.folder))
