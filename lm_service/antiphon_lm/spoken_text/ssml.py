"""The elements of SSML that change how their content is read."""

import re
from html.parser import HTMLParser

from antiphon_lm.spoken_text.english.dates import MONTHS
from antiphon_lm.spoken_text.english.numerals import cardinal, digits, ordinal
from antiphon_lm.spoken_text.reading import Reading

_NAMES = "(?i:sub|say-as|desc)"
UNFINISHED = rf"<{_NAMES}(?![\w-])(?:(?!</{_NAMES}).)*+"
ELEMENT = rf"{UNFINISHED}</{_NAMES}\s*+>"
_BY_CHARACTER = ("characters", "character", "spell-out", "verbatim", "letters")
_BY_DIGIT = ("digits", "number_digit", "number:digits", "telephone")


class _Element(HTMLParser):
    def __init__(self, markup: str) -> None:
        super().__init__()
        self.name = self.content = ""
        self.attributes: dict[str, str] = {}
        self.feed(markup.replace("<![", ""))  # on which some versions of the parser fail

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if not self.name:
            self.name, self.attributes = tag, {name: value or "" for name, value in attrs}

    def handle_data(self, data: str) -> None:
        self.content += data


def read_element(markup: str, reading: Reading) -> str:
    element = _Element(markup)
    if element.name == "desc":  # of a sound, for those who cannot hear it
        return ""
    kind, content = element.attributes.get("interpret-as", "").lower(), element.content.strip()
    if reading.is_shown or not kind:
        return content if reading.is_shown else element.attributes.get("alias", content)
    apart = digits if reading.spells else " ".join
    if kind in _BY_CHARACTER:
        characters = filter(str.isalnum, content.upper())
        return " ".join(apart(one) if one in "0123456789" else one for one in characters)
    if kind in _BY_DIGIT:
        groups = re.sub(r"(?<=[0-9])[-. ()]+(?=[0-9])", ", ", content).lstrip("(")
        return re.sub("[0-9]+", lambda group: f" {apart(group[0])} ", groups)
    if kind in ("expletive", "bleep"):
        return "bleep"
    if not reading.spells:
        return content
    if number := re.fullmatch(r"([0-9][0-9,]{0,20})(?:st|nd|rd|th)?", content):
        if kind in ("cardinal", "number"):
            return cardinal(f"{int(number[1].replace(',', '')):,}")
        if kind == "ordinal":
            return ordinal(number[1])
    return _as_date(content, element.attributes.get("format", "")) if kind == "date" else content


def _as_date(content: str, format: str) -> str:
    """A date in an order such as `dmy`, written so that the rules need not guess."""
    order, fields = (
        dict.fromkeys(re.findall("[dmy]", format.lower())),
        re.findall("[0-9]+", content),
    )
    date = dict(zip(order, fields, strict=False))
    if len(order) != len(fields) or not 1 <= int(date.get("m", "0")[:3]) <= 12:
        return content
    day_and_year = ", ".join(
        date[field].lstrip("0" * (field == "d")) for field in "dy" if field in date
    )
    return f"{MONTHS[int(date['m'][:3]) - 1]} {day_and_year}"
