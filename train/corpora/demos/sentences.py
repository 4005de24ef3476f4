"""Demo text, translations and small talk."""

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

TOPICS = {
    "music": ["jazz", "opera", "folk songs"],
    "food": ["noodles", "pancakes", "curry"],
    "sport": ["tennis", "rowing", "cycling"],
    "books": ["thrillers", "poems", "comics"],
}
OPENINGS = ["Hello!", "Hi there.", "Good morning!"]
QUESTIONS = ["Do you like {}?", "What do you think of {}?", "Shall we talk about {}?"]


def _events(count: int) -> list[tuple[tuple[str, str], ...]]:
    rng = random.Random(0)
    return [tuple(map(rng.choice, (KINDS, ANIMALS, DEEDS, THINGS, TIMES))) for _ in range(count)]


def story_lines() -> list[str]:
    lines = []
    for (_, kind), (_, animal), (_, deed), (_, thing), (_, time) in _events(400):
        lines += [
            f"The {kind} {animal} {deed} the {thing} {time}.",
            f"Now the {thing} belongs to the {animal}.",
        ]
    return lines


def translations() -> list[tuple[str, ...]]:
    """The two languages order their words differently, which gives attention something to show."""
    pairs = []
    for event in dict.fromkeys(_events(900)):
        german, english = zip(*event, strict=True)
        pairs.append(
            ("{4} hat der {0} {1} den {3} {2}.".format(*german), "The {} {} {} the {} {}.".format(*english))
        )
    return list(pairs)


def chats() -> list[tuple[str, ...]]:
    """The last reply recalls a turn that is not the latest."""
    rng, dialogues = random.Random(0), []
    for _ in range(300):
        topic = rng.choice(list(TOPICS))
        liked = rng.choice(TOPICS[topic])
        turns = [
            rng.choice(QUESTIONS).format(topic),
            f"Yes, I love {topic}. What kind do you like?",
            rng.choice(["I like {}.", "Mostly {}.", "My favourite is {}."]).format(liked),
            rng.choice(["That is a good choice.", "I have never tried that.", "Me too!"]),
            rng.choice(["What should I do today?", "Any ideas for the weekend?"]),
            f"Why not enjoy some {liked}?",
            rng.choice(["Thanks, goodbye.", "Good idea. Bye!"]),
            "Goodbye!",
        ]
        dialogues.append(
            (*[rng.choice(OPENINGS), "Hello! What shall we talk about?"] * rng.randrange(2), *turns)
        )
    return dialogues
