"""Brings a stored `config.json` up to today's format. No other code knows what an earlier format held.

A migration works on plain JSON and names models and fields as they were in its day, so it never changes.
"""

from collections.abc import Callable
from typing import Any

Config = dict[str, Any]


def _from_1(config: Config) -> None:
    """Version 1 grew optional fields. In version 2 all are written, and a run of acts has its evidence."""
    config.setdefault("precision", "float32")
    config["rows"] = ""  # which rows it learnt from is unknown
    model = config["model"]
    no_checker = {
        "lists": [],
        "joins": False,
        "checker": None,
        "subjects": [],
        "agreement": {"forms": [], "spelt": {}},
        "evidence": None,
    }
    if model in ("sclstm", "hlstm", "encdec"):
        config["ontology"] = no_checker | config["ontology"]
        if "recipe" in config:  # an imported model has none
            defaults = {"no_checker": True, "phrases": None, "skip_bad_rows": False, "no_refit": True}
            config["recipe"] = defaults | config["recipe"]
    elif model in ("knn", "ngram", "hdc", "planner"):
        config["baseline"]["codec"] = no_checker | config["baseline"]["codec"]
        if model == "knn":
            config["baseline"]["guarded"] = False
    elif model == "poetry":
        config["ontology"].setdefault("rhymes", [])


MIGRATIONS: dict[int, Callable[[Config], None]] = {1: _from_1}  # each leads to the next version
FORMAT_VERSION = max(MIGRATIONS) + 1


def migrate(config: Config, version: int) -> None:
    """In place. `started_in` remembers the run's first version, since a resumed run is written anew."""
    config.setdefault("started_in", version)
    for step in range(version, FORMAT_VERSION):
        MIGRATIONS[step](config)
