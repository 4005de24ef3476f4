"""Results go to stdout; progress and notices go to stderr. Nothing that a user wrote is read as markup."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from train.processes import is_leader

FIGURES = {
    "bleu": ("BLEU", "{:.4f}"),
    "slot_error_percent": ("slot error", "{:.2f}%"),
    "categorical_error_percent": ("categorical", "{:.2f}%"),
    "perplexity": ("perplexity", "{:.2f}"),
    "chrf": ("chrF", "{:.4f}"),
    "bits_per_character": ("bits a character", "{:.3f}"),
    "unknown_percent": ("unknown tokens", "{:.1f}%"),
    "kl": ("KL a reply", "{:.2f}"),
    "distinct_1": ("distinct-1", "{:.4f}"),
    "distinct_2": ("distinct-2", "{:.4f}"),
    "mean_length": ("mean length", "{:.1f}"),
    "generic_percent": ("generic", "{:.1f}%"),
    "perplexity_without_keywords": ("without keywords", "{:.2f}"),
    "form_percent": ("right form", "{:.1f}%"),
    "keyword_percent": ("hold their keyword", "{:.1f}%"),
    "regulated_percent": ("regulated", "{:.1f}%"),
    "copied_percent": ("copied lines", "{:.1f}%"),
    "tracker_percent": ("beliefs right", "{:.1f}%"),
    "request_percent": ("requests right", "{:.1f}%"),
    "match_percent": ("match", "{:.1f}%"),
    "success_percent": ("success", "{:.1f}%"),
    "corpus_success_percent": ("corpus's success", "{:.1f}%"),
}


def notice(*lines: str) -> None:
    for line in lines if is_leader() else ():
        print(line, file=sys.stderr)


def print_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(title=title or None, title_justify="left")
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160).print(
        table
    )


def print_figures(title: str, figures: Mapping[str, float], as_json: bool = False) -> None:
    if as_json:
        print(json.dumps(figures))
        return
    shown = {
        FIGURES[key][0]: FIGURES[key][1].format(value) for key, value in figures.items() if key in FIGURES
    }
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
