"""What the families' demo corpora share. Those are made by grammars, so that every command works offline."""

import random

# German and English. All the nouns are masculine, so one article serves each case.
ANIMALS = [
    ("Hund", "dog"),
    ("Vogel", "bird"),
    ("Fuchs", "fox"),
    ("Igel", "hedgehog"),
    ("Esel", "donkey"),
    ("Frosch", "frog"),
]
KINDS = [("kleine", "small"), ("alte", "old"), ("müde", "tired"), ("braune", "brown"), ("hungrige", "hungry")]
DEEDS = [("gesehen", "saw"), ("gefunden", "found"), ("versteckt", "hid"), ("gebracht", "brought")]
THINGS = [("Apfel", "apple"), ("Ball", "ball"), ("Hut", "hat"), ("Schuh", "shoe"), ("Korb", "basket")]
TIMES = [
    ("Gestern", "yesterday"),
    ("Heute", "today"),
    ("Am Montag", "on Monday"),
    ("Letzte Nacht", "last night"),
]


def events(count: int) -> list[tuple[tuple[str, str], ...]]:
    rng = random.Random(0)
    return [tuple(map(rng.choice, (KINDS, ANIMALS, DEEDS, THINGS, TIMES))) for _ in range(count)]


def demo_notice(what: str) -> str:
    return f"using the built-in demo corpus of synthetic {what}; give --data for a real one"
