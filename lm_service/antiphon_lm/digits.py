"""The limit of the demo models, which know only the English digits."""

import re

REMARK = "it knows only the English digits, zero to nine"
_DIGIT = re.compile(r"(?i)[0-9]|\b(zero|one|two|three|four|five|six|seven|eight|nine)\b")


def has_digit(text: str) -> bool:
    """Whether a text has a digit, as a numeral or as a word."""
    return bool(_DIGIT.search(text))
