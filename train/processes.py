"""This process's place among those that `torchrun` started. No torch here."""

import os


def count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ["RANK"]) if count() > 1 else 0


def is_leader() -> bool:
    """The leader alone touches the run folder, and reports."""
    return rank() == 0
