"""A synthetic restaurant corpus, generated from templates, so that everything can be tried offline."""

import random
import re
from dataclasses import replace

from rnnlg_cuda.families.acts.text.notation import Example, Item, format_act, parse_act
from train.families.acts.corpus import Corpus, split_examples

SIZE = 1500
NOTICE = "using the built-in synthetic demo corpus; choose a real one with --data"

_VALUES = {
    "name": (
        "Seven Days|The Copper Pot|Café Lumière|Salt & Ember|Nonna's Table|The Paper Lantern|Blue Heron|"
        "Juniper House|Two Spoons|The Slow Fox|Marigold|Old Mill Kitchen|Little Anchor|Fig Tree|Red Kite"
    ),
    "food": "Chinese|Italian|Indian|French|Thai|Mexican|Japanese|Greek|Ethiopian|Lebanese|vegetarian",
    "area": "the city centre|the old town|Riverside|Northgate|the harbour district|Elm Park",
    "pricerange": "cheap|moderate|expensive",
    "near": "the station|the cathedral|City Hall|the university|Market Square",
    "phone": "555-0114|555-0127|555-0139|555-0152|555-0168|555-0181",
    "address": "12 Mill Lane|48 High Street|7 Orchard Road|230 Bridge Street|91 Quay Side",
    "count": "2|3|4|6|9|14|27",
    "kidsallowed": "yes|no",
    "takeaway": "yes|no",
}
_TRAITS = ("food", "pricerange", "area", "near", "kidsallowed", "takeaway")

# What can follow a restaurant's name, and what can follow the plural "restaurants that".
_PREDICATES = {
    "food": "serves {} food|offers {} food|specialises in {} cuisine",
    "pricerange": "is in the {} price range|has {} prices",
    "area": "is in {}|is located in {}",
    "near": "is near {}|is close to {}",
    "kidsallowed=yes": "welcomes children|allows children",
    "kidsallowed=no": "does not allow children|is for adults only",
    "takeaway=yes": "offers takeaway|has a takeaway service",
    "takeaway=no": "does not offer takeaway|has no takeaway service",
    "phone": "can be reached on {}|takes calls on {}",
    "address": "is at {}|can be found at {}",
}
_PLURAL = {"is": "are", "has": "have", "does": "do"}
_QUESTIONS = {
    "food": "What kind of food would you like?|Which cuisine do you prefer?|What would you like to eat?",
    "area": "Which part of town do you prefer?|Where would you like to eat?|Which area suits you?",
    "pricerange": "How much would you like to spend?|Which price range suits you?|What is your budget?",
    "near": "Should it be near anywhere in particular?|What should it be close to?",
    "kidsallowed": "Will you be bringing children?|Are any children coming with you?",
    "takeaway": "Do you need takeaway?|Would you like to take your meal away?",
}
_INDIFFERENCE = {"food": "the kind of food", "area": "the area", "pricerange": "the price"}
_FRAMES = {
    "inform_no_match": (
        "Sorry, there is no restaurant that {}.|I could not find a restaurant that {}.|"
        "I am afraid no restaurant {}."
    ),
    "?confirm": (
        "Do you want a restaurant that {}?|Are you looking for a place that {}?|"
        "Just to check, you want a restaurant that {}?"
    ),
    "goodbye": "Goodbye!|Thank you, goodbye.|Enjoy your meal!|Thanks for calling. Goodbye!|Have a nice day!",
    "?reqmore": "Is there anything else I can help with?|Can I help with anything else?|Anything else?",
    "welcome": "Hello! How can I help?|Welcome! What are you looking for?|Hello, how may I help you?",
}
_WEIGHTS = {
    "inform": 42,
    "recommend": 12,
    "inform_count": 7,
    "inform_no_match": 7,
    "?confirm": 9,
    "?request": 9,
    "?select": 4,
    "?compare": 5,
    "goodbye": 3,
    "?reqmore": 2,
    "welcome": 2,
}


def demo_corpus() -> Corpus:
    """Always the same corpus, whatever the seed of a run."""
    rng = random.Random(0)
    examples = []
    for act_type in rng.choices(list(_WEIGHTS), list(_WEIGHTS.values()), k=SIZE):
        items, text = _compose(act_type, rng)
        text = re.sub(r"\ba (?=[AEIOUaeiou])", "an ", text)
        examples.append(Example(parse_act(format_act(act_type, tuple(items))), text))
    return replace(split_examples("demo", examples, 0, [NOTICE]), spare=[])  # its splits are its own


def _compose(act_type: str, rng: random.Random) -> tuple[list[Item], str]:
    def pick(options: str) -> str:
        return rng.choice(options.split("|"))

    def item(slot: str) -> Item:
        return Item(slot, pick(_VALUES[slot]))

    def pair(slot: str) -> list[Item]:
        return [Item(slot, value) for value in rng.sample(_VALUES[slot].split("|"), 2)]

    def traits(most: int, slots: tuple[str, ...] = _TRAITS) -> list[Item]:
        return [item(slot) for slot in sorted(rng.sample(slots, rng.randint(1, most)), key=slots.index)]

    def say(items: list[Item], plural: bool = False) -> str:
        phrases = []
        for slot, value, _ in items:
            verb, rest = pick(_PREDICATES.get(f"{slot}={value}") or _PREDICATES[slot]).split(" ", 1)
            phrases.append(f"{_PLURAL.get(verb, verb[:-1]) if plural else verb} {rest.format(value)}")
        return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))

    if act_type == "inform":
        name, facts = item("name"), traits(4, (*_TRAITS, "address", "phone"))
        if len(facts) > 2:
            return [name, *facts], f"{name.value} {say(facts[:2])}. It {pick('also |')}{say(facts[2:])}."
        if facts[0].slot in ("food", "pricerange") and rng.random() < 0.4:
            rest = f" that {say(facts[1:])}" if facts[1:] else ""
            return [name, *facts], f"{name.value} is a {facts[0].value} restaurant{rest}."
        return [name, *facts], f"{name.value} {pick('||is a restaurant that ')}{say(facts)}."
    if act_type == "recommend":
        name, facts = item("name"), traits(3)
        frame = pick("I recommend {}, which {}.|You might like {}. It {}.|How about {}? It {}.")
        return [name, *facts], frame.format(name.value, say(facts))
    if act_type == "inform_count":
        count, facts = item("count"), traits(2)
        frame = pick("There are {} restaurants that {}.|I found {} places that {}.")
        return [count, *facts], frame.format(count.value, say(facts, plural=True))
    if act_type == "?request":
        slot = rng.choice(_TRAITS)
        return [Item(slot, "?")], pick(_QUESTIONS[slot])
    if act_type == "?select":
        first, second = pair(rng.choice(["food", "area", "pricerange"]))
        ending = {"food": " food", "area": "", "pricerange": " prices"}[first.slot]
        frame = pick("Would you prefer {} or {}{}?|Which do you prefer, {} or {}{}?")
        return [first, second], frame.format(first.value, second.value, ending)
    if act_type == "?compare":
        names, facts = pair("name"), pair(rng.choice(["food", "area", "pricerange"]))
        clauses = [f"{name.value} {say([fact])}" for name, fact in zip(names, facts, strict=True)]
        frame = pick("{}, while {}. Which do you prefer?|{}, whereas {}. Which would you like?")
        return [names[0], facts[0], names[1], facts[1]], frame.format(*clauses)
    if act_type == "?confirm" and rng.random() < 0.25:
        slot = rng.choice(list(_INDIFFERENCE))
        frame = pick("So you do not mind about {}?|Just to check, {} does not matter?")
        return [Item(slot, "dontcare")], frame.format(_INDIFFERENCE[slot])
    if "{}" in _FRAMES[act_type]:
        facts = traits(2)
        return facts, pick(_FRAMES[act_type]).format(say(facts))
    return [], pick(_FRAMES[act_type])
