"""Demo translations, messages, small talk and interviews."""

import random
from typing import Any

from train.readers.demos import events

TOPICS = {
    "music": ["jazz", "opera", "folk songs"],
    "food": ["noodles", "pancakes", "curry"],
    "sport": ["tennis", "rowing", "cycling"],
    "books": ["thrillers", "poems", "comics"],
}
OPENINGS = ["Hello!", "Hi there.", "Good morning!"]
QUESTIONS = ["Do you like {}?", "What do you think of {}?", "Shall we talk about {}?"]
MESSAGES = {
    "upload failed: {file} ({number} bytes)": "We could not upload {file}, which has {number} bytes.",
    "user {name} deleted {file}": "The file {file} was deleted by {name}.",
    "rename {file} -> {other}": 'The file "{file}" is now called "{other}".',
    "quota user={name} used={number} limit={limit}": "{name} has used {number} MB, and the limit is {limit}.",
    "error {number} in {file} at line {limit}": "Line {limit} of {file} gave the error {number}.",
    "{name} shared '{file}' with {friend}": "{friend} can now read {file}, thanks to {name}.",
}
PEOPLE = {
    "Ada": ("Leeds", "baker", "parrot"),
    "Bruno": ("Porto", "pilot", "dog"),
    "Chen": ("Xiamen", "nurse", "turtle"),
    "Dara": ("Cork", "farmer", "cat"),
}
FACTS = [
    (["Where do you live?", "Which town are you from?"], "I live in {}."),
    (["What is your job?", "What do you do?"], "I am a {}."),
    (["Do you have a pet?", "What pet do you have?"], "I have a {}."),
]


def translations() -> list[tuple[str, ...]]:
    """The two languages order their words differently, which gives attention something to show."""
    pairs = []
    for event in dict.fromkeys(events(900)):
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


def messages(count: int = 1500, seed: int = 0) -> list[tuple[str, ...]]:
    """A program's log lines in plain words. Hardly any name, number or file name occurs twice."""
    rng = random.Random(seed)

    def word() -> str:
        return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(rng.randint(3, 4)))

    def file() -> str:
        stem = rng.choice([word(), f"{word()}_{rng.randrange(100)}", f"/{word()}/{word()}-{word()}"])
        return f"{stem}.{rng.choice(['txt', 'csv', 'tar.gz', 'PNG'])}"

    def number() -> str:
        return rng.choice(
            [str(rng.randrange(10**5)), f"{rng.randrange(10**7):,}", f"{rng.random() * 999:.2f}"]
        )

    pairs = []
    for _ in range(count):
        values = {"file": file(), "other": file(), "name": word().title(), "friend": word().title()}
        values |= {"number": number(), "limit": number()}
        pairs.append(tuple(text.format(**values) for text in rng.choice(list(MESSAGES.items()))))
    return pairs


def interviews() -> list[dict[str, Any]]:
    """One person greets another and asks about their life. Nothing that is said tells who they are."""
    rng, dialogues = random.Random(0), []
    for _ in range(300):
        asker, asked = rng.sample(list(PEOPLE), 2)
        turns = [rng.choice(OPENINGS), f"Hello, {asker}!"]
        for (questions, answer), fact in rng.sample(list(zip(FACTS, PEOPLE[asked], strict=True)), 2):
            turns += [rng.choice(questions), answer.format(fact)]
        dialogues.append({"turns": turns, "speakers": [asker, asked] * 3})
    return dialogues
