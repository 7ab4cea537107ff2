"""Roman numerals after a word that shows them to be numbers: `Chapter IV`, `Henry VIII`."""

import re

from antiphon_lm.spoken_text.english.numerals import cardinal, ordinal
from antiphon_lm.spoken_text.english.rules import Match, rule

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50}
_NUMERAL = r"(?P<numeral>(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3}))(?<=[IVXL])(?<!\ L)"
_COUNTED = "Chapter|Part|War|Act|Volume|Book|Phase|Type|Stage|Title|Level|Class|Article|Scene|Bowl"
_TITLES = "King|Queen|Pope|Emperor|Empress|Tsar|Czar|Kaiser|Sultan|Pharaoh|Prince|Duke"
_RULERS = (
    "Adrian|Albert|Alexander|Alfonso|Amenhotep|Baldwin|Benedict|Boniface|Carlos|Catherine|Charles"
    "|Christian|Clement|Cleopatra|Constantine|Darius|David|Edward|Elizabeth|Felipe|Ferdinand"
    "|Francis|Frederick|Frederik|George|Gregory|Gustaf|Gustav|Harald|Harold|Henri|Henry|Innocent"
    "|Isabella|Ivan|James|John|Joseph|Julius|Justinian|Leo|Leopold|Louis|Ludwig|Margrethe|Mary"
    "|Maximilian|Mehmed|Napoleon|Nicholas|Otto|Paul|Pedro|Peter|Philip|Pius|Ptolemy|Rama|Ramesses"
    "|Ramses|Richard|Robert|Rudolf|Sixtus|Stephen|Thutmose|Urban|Wilhelm|William|Xerxes"
)
_ADDRESSING = "[Tt]ell|told|promised|assured|reminded|warned|informed|showed|[Ss]orry|[Tt]hanks|Hi"
# What shows an `I` to be no pronoun, and a letter with a full stop to be no initial.
_AFTER_FIRST = re.compile(r"'s|[.,;:!?)]|\Z|\ (?:of|and|in|was|is|has|became|ruled|reigned|died)\b")
_AFTER_INITIAL = re.compile(r"\.\ (?!(?:He|She|His|Her|It|The|They|This|In|But)\b)[A-Z]")

LEADERS = f"{_COUNTED}|{_RULERS}"
BEFORE_NAMES = f"{_TITLES}|{_ADDRESSING}"  # which lead by two words


def _value(numbered: Match) -> str:
    values = [_VALUES[letter] for letter in numbered["numeral"]]
    pairs = zip(values, [*values[1:], 0], strict=True)
    return str(sum(-value if value < after else value for value, after in pairs))


def _regnal(ruler: Match) -> str:
    return f"{ruler['name']} the {ordinal(_value(ruler))}"


def _untitled(ruler: Match) -> str | None:
    numeral, rest = ruler["numeral"], ruler.string[ruler.end() :]
    is_pronoun = numeral == "I" and not _AFTER_FIRST.match(rest)
    return (
        None if is_pronoun or (len(numeral) == 1 and _AFTER_INITIAL.match(rest)) else _regnal(ruler)
    )


_END = r"(?![\w-]|['\N{RIGHT SINGLE QUOTATION MARK}](?!s))"
RULES = [
    rule(rf"\b({_COUNTED})\ {_NUMERAL}(?![\w'])", lambda it: f"{it[1]} {cardinal(_value(it))}"),
    rule(rf"\b(?:{_ADDRESSING})\ (?:{_RULERS})\ I(?=\ (?!of\b))", lambda sentence: sentence[0]),
    rule(rf"\b(?P<name>(?:{_TITLES})\ [A-Z][^\W\d]{{1,20}})\ {_NUMERAL}{_END}", _regnal),
    rule(rf"\b(?P<name>{_RULERS})\ {_NUMERAL}{_END}", _untitled),
]
