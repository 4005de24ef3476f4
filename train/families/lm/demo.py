"""Demo text, in which every second line follows from the one before."""

from train.readers.demos import events


def story_lines() -> list[str]:
    lines = []
    for (_, kind), (_, animal), (_, deed), (_, thing), (_, time) in events(400):
        lines += [
            f"The {kind} {animal} {deed} the {thing} {time}.",
            f"Now the {thing} belongs to the {animal}.",
        ]
    return lines
