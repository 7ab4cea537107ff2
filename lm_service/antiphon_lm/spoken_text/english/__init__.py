"""Writes out English numbers, dates, units, addresses and symbols, as models read them poorly."""

import itertools
import re

from antiphon_lm.spoken_text.english import dates, identifiers, quantities, roman, symbols
from antiphon_lm.spoken_text.english.numerals import digits
from antiphon_lm.spoken_text.english.rules import Rule

_MOST_WORDS = 7  # that one rule reads, as in `+33 1 23 45 67 89`
_LONGEST_WORD = 200  # characters; trying every rule along a longer one would hold up the server


def _rules(day_first: bool) -> list[Rule]:
    """The rules, in the order in which they are tried: from the most particular to the least."""
    return [
        *identifiers.ADDRESSES,
        *dates.rules(day_first),
        *identifiers.NUMBERS,
        *roman.RULES,
        *quantities.RULES,
        *identifiers.MIXED,
        *symbols.RULES,
    ]


_RULES = {day_first: _rules(day_first) for day_first in (False, True)}
_LEADERS = "|".join(kind.LEADERS for kind in (dates, identifiers, quantities, roman))
_LEADER = re.compile(rf"\W*+(?:{_LEADERS})\.?|\W+")
_BEFORE_NAME = re.compile(rf"\W*+(?:{roman.BEFORE_NAMES})(?: [A-Z]\w*+)?")
_NUMERIC = re.compile(rf"[0-9{quantities.FRACTION_SIGNS}]|\A[IVXL]{{1,8}}\b")
_PLAIN = re.compile(r"[\"(]?[a-zA-Z']++[.,;:!?\")]*+")
_ATOM = re.compile(r"[^\W\d_¼-¾²³]++|.", re.DOTALL)
_RANGE_DASH = re.compile(
    rf"(?: ?[-\N{{EN DASH}}~] ?|\N{{EM DASH}}|--)(?=[{quantities.CURRENCY_SIGNS}]?\.?[0-9])"
    r"(?![-+*/0-9., ]{1,30}=)"  # then it is a sum
)


def needs_more(words: list[str]) -> bool:
    """Whether the word after these could change how the first is read."""
    if _LEADER.fullmatch(words[0]) and words[1:] in ([], ["is"]):  # as in "the code is 4821"
        return True
    if _BEFORE_NAME.fullmatch(" ".join(words)):
        return True
    return len(words) < _MOST_WORDS and any(map(_NUMERIC.search, words[:3]))


def spell_first(words: list[str], day_first: bool) -> tuple[str, int]:
    """How the first word is read, and how many of the words that reading takes in."""
    if len(words) == 1 and _PLAIN.fullmatch(words[0]):
        return words[0], 1
    if len(words[0]) > _LONGEST_WORD:
        return " ".join(re.sub("[0-9]+", lambda run: f" {digits(run[0])} ", words[0]).split()), 1
    words = list(itertools.takewhile(lambda word: len(word) <= _LONGEST_WORD, words))
    text = " ".join(words)
    ends = [end - 1 for end in itertools.accumulate(len(word) + 1 for word in words)]
    said, position, count = "", 0, 1
    while position < ends[count - 1]:
        part, end = _spell_at(text, position, _RULES[day_first])
        said += " " * (said[-1:].isalnum() and part[:1].isalnum()) + part
        position = end
        while position > ends[count - 1]:
            count += 1
    return re.sub(r"(?<=[(\"]) (?=\w)| (?=[.,;:!?)]+\Z)", "", " ".join(said.split())), count


def _spell_at(text: str, position: int, rules: list[Rule]) -> tuple[str, int]:
    """How the text at a position is read, and where that reading ends."""
    for rule in rules:
        if (found := rule.pattern.match(text, position)) and (said := rule.spell(found)):
            if rule.starts_range and (dash := _RANGE_DASH.match(text, found.end())):
                return f"{said} to ", dash.end()
            return said, found.end()
    atom = _ATOM.match(text, position)
    assert atom is not None
    return atom[0], atom.end()
