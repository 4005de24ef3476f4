"""Results go to stdout; progress and notices go to stderr. Nothing that a user wrote is read as markup."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from train.processes import is_leader

Labels = Mapping[str, tuple[str, str]]  # for each figure that is shown, its heading and its format

SHARED_LABELS = {
    "bleu": ("BLEU", "{:.4f}"),
    "bleu_tokeniser": ("BLEU's tokeniser", "{}"),
    "meteor": ("METEOR", "{:.4f}"),
    "rouge_l": ("ROUGE-L", "{:.4f}"),
    "cider": ("CIDEr", "{:.4f}"),
    "nist": ("NIST", "{:.4f}"),
    "perplexity": ("perplexity", "{:.2f}"),
    "distinct_1": ("distinct-1", "{:.4f}"),
    "distinct_2": ("distinct-2", "{:.4f}"),
    "mean_length": ("mean length", "{:.1f}"),
    "generic_percent": ("generic", "{:.1f}%"),
}


def notice(*lines: str) -> None:
    for line in lines if is_leader() else ():
        print(line, file=sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


@contextmanager
def library_notices() -> Iterator[None]:
    """Shows what the library logs, such as that it is compiling."""
    logger, handler = logging.getLogger("rnnlg_cuda"), _Notices()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(title=title or None, title_justify="left")
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160).print(
        table
    )


def print_figures(title: str, figures: Mapping[str, Any], labels: Labels, as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(figures))
        return
    known = {**SHARED_LABELS, **labels}
    shown = {known[key][0]: known[key][1].format(value) for key, value in figures.items() if key in known}
    print_table("", ["", *shown], [[title, *shown.values()]])


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[str], None]]:
    """Yields a function to call after each unit of work. Away from a terminal, each call is a line."""
    console = Console(stderr=True)
    shown = console.is_terminal and is_leader()
    columns = (
        TextColumn(label),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}"),
    )
    # Refreshed by hand: a refresh thread would compete with the kernels' threads.
    with Progress(*columns, console=console, auto_refresh=False, disable=not shown) as bar:
        task = bar.add_task("", total=total, completed=done)

        def advance(status: str) -> None:
            bar.update(task, advance=1, description=status, refresh=True)
            if not console.is_terminal:
                notice(f"{label} {int(bar.tasks[0].completed)}/{total}: {status}")

        yield advance
