"""Writes the pages of `docs/` that hold measurements, and their plots, from the benchmarks' JSON."""

from pathlib import Path
from string import Template

from bench.pages import (
    export_tables,
    figures,
    generation_tables,
    kind_tables,
    more_text_tables,
    quality_tables,
    scan_tables,
    speed_tables,
    summaries,
    text_tables,
)
from bench.pages.markdown import machine
from bench.pages.other_models import other_model_tables
from bench.pages.timings import Timings
from rnnlg_cuda.core.run_format import read_json

TEMPLATES = Path(__file__).parent / "templates"


def _write(name: str, docs: Path, **parts: str) -> None:
    page = Template((TEMPLATES / name).read_text()).substitute(parts)
    (docs / name).write_text(
        f"<!-- Made by `python -m bench docs` from bench/pages/templates and bench/results. -->\n{page}"
    )


def _gpu_tables(gpu: Timings) -> str:
    left = f" **Cases not yet measured: {len(gpu.unfinished)}.**" if gpu.unfinished else ""
    tables = summaries.on_gpu(gpu), speed_tables.every_work(gpu)
    return "\n\n".join([f"Measured on {machine(gpu.environment)}.{left}", *tables])


def write_all(results: Path, docs: Path) -> None:
    parts = "", "-avx2", "-texts", "-handwriting", "-no-kernels"
    cpu, avx2, texts, handwriting, no_kernels = (
        Timings(read_json(results / f"cpu{part}.json")) for part in parts
    )
    decoder = Timings(read_json(results / "cpu-decoder.json"))
    gpu = Timings(read_json(results / "cuda.json")) if (results / "cuda.json").exists() else None
    others = other_model_tables(results)
    _write(
        "performance.md",
        docs,
        machine=machine(cpu.environment),
        ceilings=speed_tables.ceilings(cpu),
        cpu_summary=summaries.on_cpu(cpu),
        no_kernels=summaries.without_kernels(no_kernels),
        no_kernels_machine=machine(no_kernels.environment),
        **others,
        texts=speed_tables.text_models(texts),
        texts_machine=machine(texts.environment),
        handwriting=speed_tables.handwriting(handwriting),
        handwriting_machine=machine(handwriting.environment),
        gpu_tables=_gpu_tables(gpu) if gpu else "**Nothing has been measured on a GPU.**",
    )
    _write(
        "timings.md",
        docs,
        machine=machine(cpu.environment),
        cpu_tables=speed_tables.every_work(cpu),
        decoder_machine=machine(decoder.environment),
        decoder=speed_tables.summary(decoder),
        avx2_machine=machine(avx2.environment),
        avx2=speed_tables.summary(avx2),
        **others,
    )
    _write("generation-timings.md", docs, **generation_tables.all_tables(results))
    _write("export.md", docs, **export_tables.all_tables(results))
    _write("cell-timings.md", docs, **scan_tables.all_tables(results))
    quality, adaptation, text = (read_json(results / f"{n}.json") for n in ("quality", "adaptation", "texts"))
    facts = read_json(results / "facts.json")["results"]
    tables = quality_tables.all_tables(quality["results"], adaptation["results"], facts)
    tables |= text_tables.all_tables(text["results"])
    tables |= kind_tables.all_tables(results / "kinds.json")
    tables["more_texts"] = more_text_tables.more_texts(results / "more_texts.json")
    _write("results.md", docs, machine=machine(quality["environment"]), **tables)
    (docs / "images").mkdir(exist_ok=True)
    figures.speed(cpu, docs / "images/speed.png")
    figures.adaptation(adaptation["results"], docs / "images/adaptation.png")
