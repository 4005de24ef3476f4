"""Task-oriented corpora in CamRest676's format: dialogues, a database, and any ontology and synonyms."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from rnnlg_cuda.errors import InputError
from rnnlg_cuda.families.ndm.codec import NAME, Domain
from rnnlg_cuda.families.ndm.database import DONTCARE, Row
from rnnlg_cuda.text.lexicon import check_input, tokenise
from train.families.ndm.demo import bookings
from train.readers.demos import demo_notice
from train.readers.download import fetch
from train.readers.folders import files_named
from train.readers.schema import Record, Schema, column_key
from train.readers.tables import cell, read_object, read_records
from train.readers.texts import MAX_TURNS, Texts, existing

# Each file's usual stem, and CamRest676's.
FILES = {
    "dialogues": "CamRest676",
    "database": "CamRest",
    "ontology": "CamRestOTGY",
    "synonyms": "CamRestHDCSemiDict",
}
MAX_VALUE = 500  # characters in a cell that a reply could say
_ENTITIES = Schema({NAME: (NAME,)}, (NAME,), "a 'name' column", keeps_others=True)
_DIALOGUES = Schema(
    {key: (key,) for key in ("dial", "goal", "finished")}, ("dial",), "a dialogue with 'dial'"
)


class Turn(NamedTuple):
    user: str
    system: str
    informed: dict[str, str]
    requested: tuple[str, ...]


class Dialogue(NamedTuple):
    turns: list[Turn]
    constraints: dict[str, str]  # the user's goal
    requests: tuple[str, ...]
    finished: bool

    @property
    def heard(self) -> list[str]:
        """What the system had just said, at each of the user's turns."""
        return ["", *(turn.system for turn in self.turns[:-1])]


@dataclass(frozen=True)
class NdmCorpus(Texts[Dialogue]):
    domain: Domain = field(repr=False, kw_only=True)


def _plain(value: Any) -> str:
    return " ".join(cell({"label": value}, "label").lower().split())


def _text(value: Any) -> str:
    """A list's members, or an object's values, are joined by commas."""
    if not isinstance(value, list | dict):
        return "" if value is None else str(value)
    parts = value.values() if isinstance(value, dict) else value
    return ", ".join(str(part) for part in parts if part is not None)


def _entity(fields: Record) -> Row:
    texts = {key: _text(value) for key, value in fields.items()}
    cell(texts, NAME)
    return {key: " ".join(cell(texts, key).split()) for key, value in texts.items() if value.strip()}


def read_database(path: Path, notices: list[str]) -> list[Row]:
    return read_records(path, _ENTITIES, notices, _entity)


def under_slots(rows: list[Row], slots: Iterable[str]) -> list[Row]:
    """The rows, with each column that names a slot spelt as that slot is."""
    spelt = {column_key(slot): slot for slot in slots}
    return [{spelt.get(column_key(key), key): value for key, value in row.items()} for row in rows]


def check_columns(rows: list[Row], slots: Iterable[str], name: object) -> None:
    for slot in [NAME, *slots]:
        if not (longest := max(len(row.get(slot, "")) for row in rows)):
            raise InputError(f"{name}: no entity has a {slot!r}, which users search by")
        if longest > MAX_VALUE:
            raise InputError(f"{name}: a {slot!r} has {longest:,} characters; the limit is {MAX_VALUE}")


def _turn(exchange: Any) -> Turn:
    texts = [
        " ".join(cell(exchange[who], key).split()) for who, key in (("usr", "transcript"), ("sys", "sent"))
    ]
    for text in texts:
        check_input(len(tokenise(text, "words")))
    acts = [
        (_plain(a["act"]), _plain(slot), _plain(value))
        for a in exchange["usr"]["slu"]
        for slot, value in a["slots"]
    ]
    informed = {slot: value for act, slot, value in acts if act == "inform"}
    return Turn(texts[0], texts[1], informed, tuple(value for act, _, value in acts if act == "request"))


def _dialogue(fields: Record) -> Dialogue:
    """With no goal, it is what the user said in the end."""
    try:
        if not 0 < len(fields["dial"]) <= MAX_TURNS:
            raise InputError(f"a dialogue must have from 1 to {MAX_TURNS:,} exchanges")
        turns = list(map(_turn, fields["dial"]))
        goal = fields.get("goal") or {}
        constraints = goal.get("constraints") or [pair for turn in turns for pair in turn.informed.items()]
        requests = goal.get("request-slots", [slot for turn in turns for slot in turn.requested])
        wanted = {_plain(slot): _plain(value) for slot, value in constraints}
        return Dialogue(turns, wanted, tuple(map(_plain, requests)), bool(fields.get("finished", True)))
    except InputError:
        raise
    except (KeyError, AttributeError, TypeError, ValueError) as error:
        raise InputError(f"not a dialogue in CamRest676's format (bad or missing {error})") from None


def _read_dialogues(path: Path, notices: list[str]) -> list[Dialogue]:
    labels = set[str]()

    def read(fields: Record) -> Dialogue:
        dialogue = _dialogue(fields)
        labels.update(_plain(a["act"]) for one in fields["dial"] for a in one["usr"]["slu"] if a["slots"])
        return dialogue

    dialogues = read_records(path, _DIALOGUES, notices, read)
    if others := sorted(labels - {"inform", "request"}):
        notices.append(f"{path}: only inform and request are learnt; passed over the acts {others[:5]}")
    return dialogues


def _lists(mapping: Any, path: Path) -> dict[str, list[str]]:
    try:
        return {
            _plain(key): [*map(_plain, [texts] if isinstance(texts, str) else texts)]
            for key, texts in mapping.items()
        }
    except (AttributeError, TypeError, InputError):
        raise InputError(f"{path}: expected a list of strings for each slot or value") from None


def _domain(train: list[Dialogue], rows: list[Row], paths: dict[str, Path]) -> Domain:
    """The slots are those that the training dialogues use. An ontology adds values that no entity has."""
    turns = [turn for dialogue in train for turn in dialogue.turns]
    listed = _lists(read_object(path).get("informable"), path) if (path := paths.get("ontology")) else {}
    said = sorted({pair for turn in turns for pair in turn.informed.items()})
    slots = sorted(listed or {slot for slot, _ in said})
    if not slots:
        raise InputError("no user in the training dialogues informs the system of any slot")
    rows = under_slots(rows, [*sorted({slot for turn in turns for slot in turn.requested}), *slots])
    check_columns(rows, slots, paths.get("database"))
    informable = {
        slot: sorted({*listed.get(slot, ()), *(value for s, value in said if s == slot)} - {DONTCARE})
        for slot in slots
    }
    requestable = sorted(
        {slot for turn in turns for slot in turn.requested} & {key for row in rows for key in row}
    )
    check_columns(rows, requestable, paths.get("database"))
    synonyms = _lists(read_object(path), path) if (path := paths.get("synonyms")) else {}
    kept = [{slot: row[slot] for slot in (NAME, *slots, *requestable) if slot in row} for row in rows]
    return Domain(informable, requestable, synonyms, kept)


def load_dialogues(spec: str, database: str | None) -> NdmCorpus:
    """Split three to one to one, in the file's order."""
    notices: list[str] = []
    paths: dict[str, Path] = {}
    if spec == "camrest676":
        paths = {role: fetch(f"camrest676/{stem}.json", notices) for role, stem in FILES.items()}
    elif spec != "demo" and (path := existing(spec, "camrest676")).is_dir():
        paths = {
            role: file for role, stem in FILES.items() for file in files_named(path, [role, stem.lower()])
        }
    elif spec != "demo":
        paths = {"dialogues": path}
    paths |= {"database": Path(database)} if database else {}
    if spec == "demo":
        records, rows = bookings()
        dialogues = list(map(_dialogue, records))
        notices.append(demo_notice("dialogues"))
    elif missing := [role for role in ("dialogues", "database") if role not in paths]:
        raise InputError(
            f"{spec}: found no {missing[0]}.json" + "; or give --database" * (missing[0] == "database")
        )
    else:
        dialogues = _read_dialogues(paths["dialogues"], notices)
    if "database" in paths:
        rows = read_database(paths["database"], notices)
    if len(dialogues) < 3:
        raise InputError(f"{spec}: too few dialogues ({len(dialogues)}) to split into train, valid and test")
    first, second = len(dialogues) * 3 // 5, len(dialogues) * 4 // 5
    train, valid, test = dialogues[:first], dialogues[first:second], dialogues[second:]
    return NdmCorpus(spec, train, valid, test, notices, domain=_domain(train, rows, paths))
