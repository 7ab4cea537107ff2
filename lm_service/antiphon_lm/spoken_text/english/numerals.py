"""Numbers in words, by Unicode's rules for English."""

from functools import lru_cache

from unicode_rbnf import RbnfEngine

_ENGLISH = RbnfEngine.for_language("en")

WHOLE = r"(?:[0-9]{1,3}(?:,[0-9]{3}){1,8}|[0-9]{1,2}(?:,[0-9]{2}){1,3},[0-9]{3}|[0-9]{1,40}+)"
NUMBER = rf"(?:{WHOLE}(?:\.[0-9]{{1,60}}+)?|(?<![\w.])\.[0-9]{{1,60}}+)"
SIGN = r"(?P<sign>(?<![\w)%-])[-+\N{MINUS SIGN}]|(?<![^\s(])\N{EN DASH})?"
YEAR = r"(?:1[1-9]|20)[0-9]{2}"


def sign(written: str | None) -> str:
    return "" if not written else "plus" if written == "+" else "minus"


def digits(written: str) -> str:
    return " ".join(cardinal(digit) for digit in written if digit in "0123456789")


def cardinal(written: str) -> str:
    return _whole(written, "spellout-cardinal")


def ordinal(written: str) -> str:
    return _whole(written.lstrip("0"), "spellout-ordinal")


@lru_cache(maxsize=4096)
def _whole(written: str, rules: str) -> str:
    """A whole number. One with a leading zero, or very long, is read digit by digit."""
    bare = written.replace(",", "") or "0"
    # In floats, as the rules are: they end at 1e18, to which the last few numbers below it round.
    if bare[0] == "0" or float(bare) >= (1e18 if "," in written else 1e9):
        return f"{digits(bare[:-1])} {_spell(bare[-1], rules)}".lstrip()
    return _spell(bare, rules)


def _spell(number: str, rules: str) -> str:
    return _ENGLISH.format_number(int(number), ruleset_names=[rules]).text


def decimal(written: str) -> str:
    whole, _, fraction = written.partition(".")
    return f"{cardinal(whole)} point {digits(fraction)}" if fraction else cardinal(whole)


def pair(written: str, even_word: str) -> str:
    """The last two digits of a year or a time."""
    if written == "00":
        return even_word
    return f"oh {digits(written[1])}" if written[0] == "0" else cardinal(written)


def year(written: str) -> str:
    if len(written) == 2:
        return pair(written, even_word="two thousand")
    if written[1:3] == "00":
        return cardinal(written)
    return f"{cardinal(written[:2])} {pair(written[2:], even_word='hundred')}"
