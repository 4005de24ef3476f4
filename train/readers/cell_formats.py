"""A workbook's numbers and dates as its formats show them: 4.5 as £4.50, and day 45426 as 14 May.

The computer that opens a workbook chooses the decimal mark, the language of months and the order of a short
date. So a cell is written as in English, and can also find itself in a sentence as others would see it.
"""

import datetime
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import ROUND_HALF_UP, Context, Decimal
from typing import Any

_PART = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|General|AM/PM|y+|m+|d+|h+|s+|[#0?][#0?,]*(?:\.[#0?]+)?|\.[#0?]+|.',
    re.IGNORECASE,
)
_CONDITION = re.compile(r"\[[<>=]")
# These stand for the computer's own short and long date.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}
_DATE_ORDERS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"
_WHOLE = r"(?<!\d)(?<!\d[.,:/])(?:{})(?![.,:/]?\d)"
_WORD = r"[^\W\d_]+"


class Shown(str):
    """A number or a date. `patterns` match the ways in which it may be written, the likeliest first."""

    patterns: Sequence[str]

    def as_in(self, sentence: str) -> str:
        """As the sentence has it, or else as it is."""
        for pattern in self.patterns:
            if found := re.search(_WHOLE.format(pattern), sentence, re.IGNORECASE):
                return found[0]
        return str(self)


def shown(value: Any, code: str | None) -> str:
    """`code` is the cell's format, such as `"£"#,##0.00` or `d mmmm`."""
    if value is None or isinstance(value, str | bool):
        return "" if value is None else str(value)
    code = code or "General"
    if isinstance(value, int | float):
        text, patterns = _number(value, code)
    else:
        text, patterns = _moment(value, _LOCAL_DATES.get(code, code))
    cell = Shown(" ".join(text.split()))
    cell.patterns = patterns
    return cell


def typed(text: str) -> Shown:
    """Text that may be a number or a date, as a workbook that was saved as CSV has them. `1.250` and
    `03/04/2024` have two readings each, and the sentence shows which is meant."""
    cell, plain, patterns = Shown(text), unicodedata.normalize("NFKC", text), list[str]()
    if number := re.fullmatch(r"[$£€¥]? ?((?!0\d)\d[\d., ]{0,20}?) ?[$£€¥]?", plain):
        for thousands, point in (",.", ".,"):
            if re.fullmatch(rf"\d+(?:[{thousands} ]\d{{3}})*(?:[{point}]\d+)?", number[1]):
                digits = re.sub(f"[{thousands} ]", "", number[1]).replace(point, ".")
                patterns.append("[$£€¥]?" * (plain[0] in "$£€¥") + _unformatted(float(digits)))
    for order in _DATE_ORDERS if re.search(r"\d{4}", plain) and len(plain) <= 20 else ():
        with suppress(ValueError):
            day = re.sub(r"[-./, ]+", " ", plain.removesuffix(" 00:00:00"))
            patterns += _dates(datetime.datetime.strptime(day, order))
    cell.patterns = patterns
    return cell


def _sections(code: str) -> list[list[str]]:
    """The parts of the formats for positive numbers, negative ones and zero."""
    sections: list[list[str]] = [[]]
    for part in _PART.findall(code):
        if part == ";":
            sections.append([])
        else:
            sections[-1].append(part)
    return sections


def _literal(part: str) -> str:
    if part[0] == "[":  # a currency's sign and its locale, or else a colour
        return part[2:-1].partition("-")[0] if part[1] == "$" else ""
    if part[0] in "_*":  # padding
        return ""
    return part.strip('"') if part[0] == '"' else part.removeprefix("\\")


def _number(value: float, code: str) -> tuple[str, list[str]]:
    stored, sections = f"{value:.15g}", _sections(code)
    own = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    parts = sections[own]
    places = [index for index, part in enumerate(parts) if re.match(r"\.?[#0?]", part)]
    # Fractions, exponents, thousands and conditions are rare in what a sentence says.
    unusual = _CONDITION.search(code) or {"/", "E", "e", "@"} & set(parts) or any(p[-1] == "," for p in parts)
    if unusual or not any(re.search("[#0]|General", part) for part in parts if part[0] not in '"['):
        return stored, [_unformatted(value)]
    size = abs(Decimal(stored)) * 100 ** parts.count("%")
    written = [stored.lstrip("-") if part == "General" else _literal(part) for part in parts]
    if len(places) == 1:
        written[places[0]] = _digits(size, parts[places[0]])
    elif places:  # as in a telephone number, `(000) 000-0000`, which is filled from the right
        digits = _digits(size, "0" * sum(parts[index].count("0") for index in places))
        for index in reversed(places):
            cut = max(0, len(digits) - len(parts[index])) if index != places[0] else 0
            digits, written[index] = digits[:cut], digits[cut:]
    text = "-" * (value < 0 and own == 0) + "".join(written).strip()
    bare = [written[places[0]]] if len(places) == 1 and value >= 0 else []
    return text, [*map(_in_any_locale, [text, *bare]), _unformatted(value)]


def _unformatted(value: float) -> str:
    """A pattern by which 1234.5 also finds `1,234.50`."""
    return _in_any_locale(f"{value:,.15g}") + ("0*" if value % 1 else "(?:[.,]00)?")


def _digits(size: Decimal, picture: str) -> str:
    """`picture` is such as `#,##0.0#`, where 0 is a digit that is always shown."""
    before, _, after = picture.partition(".")
    rounded = size.quantize(Decimal(10) ** -len(after), ROUND_HALF_UP, Context(prec=600))
    whole, _, fraction = format(rounded, ",f" if "," in before else "f").partition(".")
    fraction = fraction.rstrip("0").ljust(after.count("0"), "0")
    return whole.lstrip("0").zfill(before.count("0")) + (f".{fraction}" if fraction else "")


def _in_any_locale(text: str) -> str:
    """A pattern by which `1,234.50 €` also finds `1.234,50 €` and `1 234,50€`."""
    marks = {",": r"[,.'’\s]?", ".": "[.,]", " ": r"\s?"}
    return "".join(marks.get(character, re.escape(character)) for character in text)


def _moment(value: datetime.date | datetime.time | datetime.timedelta, code: str) -> tuple[str, list[str]]:
    parts, elapsed = _sections(code)[0], datetime.timedelta()
    if isinstance(value, datetime.timedelta):
        elapsed, moment = abs(value), datetime.datetime.min + abs(value)
    elif isinstance(value, datetime.time):
        moment = datetime.datetime.combine(datetime.date.min, value)
    else:
        moment = datetime.datetime.fromisoformat(value.isoformat())
    codes = [part.lower() for part in parts]
    written = [_field(codes, index, moment, elapsed) or _literal(part) for index, part in enumerate(parts)]
    if not any(re.match(r"\[?[ymdhs]", one) for one in codes):
        return str(value), []
    # In another language a day or a month is some other word.
    translated = "".join(
        _WORD if re.fullmatch("m{3,}|d{3,}", one) else re.escape(text)
        for one, text in zip(codes, written, strict=True)
    )
    timed, dated = (any(one[0] in letters for one in codes) for letters in ("hs", "d"))
    usual = [] if timed == dated else _times(moment) if timed else _dates(moment)
    has_day = any(one in ("d", "dd") for one in codes)  # with no number in it, any word would match
    own = rf"\b{re.escape(text := ''.join(written))}(?!\w)"
    # "Tuesday 14 May" is taken whole, though the cell shows only a part of it.
    return text, [*usual[:1], own, *usual[1:], *[translated] * has_day]


def _field(codes: list[str], index: int, moment: datetime.datetime, elapsed: datetime.timedelta) -> str:
    code = codes[index]
    if code == "am/pm":
        return "AM" if moment.hour < 12 else "PM"
    if total := re.fullmatch(r"\[(h+|m+|s+)\]", code):
        seconds = {"h": 3600, "m": 60, "s": 1}[code[1]]
        return str(round(elapsed.total_seconds()) // seconds).zfill(len(total[1]))
    if code[0] not in "ymdhs":
        return ""
    if code[0] == "y":
        return str(moment.year)[-2 if len(code) <= 2 else 0 :]
    if len(code) > 2 and code[0] in "md":
        name = _MONTHS.split()[moment.month - 1] if code[0] == "m" else _DAYS.split()[moment.weekday()]
        return name[:3] if len(code) == 3 else name
    # `m` is the minute after an hour or before a second, and otherwise the month.
    letters = [re.sub(r"[^ymdhs]|^\W.*", "", one.strip("[]"))[:1] for one in codes]
    minutes = "".join(letters[:index]).endswith("h") or "".join(letters[index + 1 :]).startswith("s")
    hour = (moment.hour % 12 or 12) if "am/pm" in codes else moment.hour
    numbers = {
        "m": moment.minute if minutes else moment.month,
        "d": moment.day,
        "h": hour,
        "s": moment.second,
    }
    return str(numbers[code[0]]).zfill(min(2, len(code)))


def _dates(moment: datetime.datetime) -> list[str]:
    """Patterns for a date as people write it, the fullest first."""
    day, month, year = f"0?{moment.day}", f"0?{moment.month}", f"(?:{moment.year}|{moment.year % 100:02})"
    names = _MONTHS.split()[moment.month - 1], _DAYS.split()[moment.weekday()]
    name, weekday = (rf"\b(?:{word}|{word[:3]})\b" for word in names)
    nth = rf"{day}(?:st|nd|rd|th|\.)?"
    orders = (day, month, year), (month, day, year), (str(moment.year), month, day)
    return [
        rf"(?:{weekday},? )?(?:{nth} (?:of )?{name}|{name} {day}(?:st|nd|rd|th)?)(?:,? {moment.year})?",
        *("[-./]".join(order) for order in orders),
        rf"{day}\.? (?:de )?{_WORD} (?:de )?{moment.year}",
        f"(?:{moment.year}年)?{month}月{day}日",
    ]


def _times(moment: datetime.datetime) -> list[str]:
    minutes, half = f"[:.h]{moment.minute:02}", "a" if moment.hour < 12 else "p"
    on_the_hour = "?" * (moment.minute == 0)
    return [
        rf"0?{moment.hour % 12 or 12}(?:{minutes}){on_the_hour}\s?(?:{half}m\b|{half}\.m\.)",
        f"0?{moment.hour}{minutes}",
    ]
