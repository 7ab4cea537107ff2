"""Joins the words that a line's end has broken, as in text from a PDF."""

import re

_MARK = "[-\N{HYPHEN}\N{SOFT HYPHEN}\x02\ufffe]"  # PDF readers copy a break as any of these
UNFINISHED = rf"[^\W\d_]{_MARK}"
BROKEN = rf"{UNFINISHED}[ \t]*+(?:\r\n|[\n\r\f\u2028])\f?[ \t]*+(?!(?:and|und)\b)[^\W_]"
_BROKEN = re.compile(BROKEN)
_HALVES = re.compile(rf"(?<![\w-])((?:\w++-)*\w*[^\W\d_])({_MARK})\s++(?=([^\W_][\w-]*+))")
# With no dictionary, only these are known to keep their hyphen.
_COMPOUNDS = re.compile(
    r"well|self|half|high|low|long|short|full|cross|(?:twen|thir|for|fif|six|seven|eigh|nine)ty",
    re.IGNORECASE,
)
_ENDINGS = re.compile("er|est|ly|ing|ish|ness|es|en|ened|ered|way|ways|light|lights")


def join_broken_words(text: str) -> str:
    """`text` is one token, so any white space after a hyphen in a word is such a break."""
    return _HALVES.sub(_first_half, text) if _BROKEN.search(text) else text


def _first_half(halves: re.Match[str]) -> str:
    first, mark, second = halves[1], halves[2], halves[3]
    is_compound = (
        "-" in first + second.rstrip("-")
        or not (second[0].islower() or (first + second).isupper())
        or second[0].isdigit()
        or len(first) == 1
        or (_COMPOUNDS.fullmatch(first) and not _ENDINGS.fullmatch(second))
    )
    return f"{first}-" if is_compound and mark in "-\N{HYPHEN}" else first
