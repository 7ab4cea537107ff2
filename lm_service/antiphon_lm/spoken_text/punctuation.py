"""The marks that end sentences and clauses, and the full stops that do not."""

import re

CLOSERS = "\"'”\N{RIGHT SINGLE QUOTATION MARK})]»*_`」』\N{FULLWIDTH RIGHT PARENTHESIS}"
_OPENERS = "\"'“\N{LEFT SINGLE QUOTATION MARK}„([«*_¡¿"
DASHES = "\N{EN DASH}\N{EM DASH}"
# Chinese and Japanese put no space after these, and writers of Hindi often do not.
_UNSPACED_ENDS = "。\N{FULLWIDTH EXCLAMATION MARK}\N{FULLWIDTH QUESTION MARK}｡।॥"
_UNSPACED_PAUSES = "、\N{FULLWIDTH COMMA}\N{FULLWIDTH SEMICOLON}\N{FULLWIDTH COLON}"
UNSPACED_MARKS = _UNSPACED_ENDS + _UNSPACED_PAUSES
SENTENCE_MARKS = tuple(
    f".!?…‽{_UNSPACED_ENDS}؟\N{ARABIC FULL STOP}\N{ARMENIAN FULL STOP}።။។\N{GREEK QUESTION MARK}"
)
CLAUSE_MARKS = tuple(f",;:{DASHES}{_UNSPACED_PAUSES}،؛")

# Ph.D., e.g. and J., but not "I."
_INITIALS = re.compile(r"(?:(?:[A-Z][a-z]|[^\W\d])\.){2,8}|[A-HJ-Za-zÀ-ž\u0370-\u04ff]\.")
_ABBREVIATION = re.compile(
    r"(mr|mrs|ms|dr|prof|sr|jr|st|mt|vs|etc|approx|inc|ltd|co|corp|dept|fig|vol|gen|col|lt|sgt|capt"
    r"|rev|sen|gov|ave|blvd|rd|jan|feb|apr|aug|sep|sept|oct|nov|dec|cf|pp|ext|mme|mlle|mm|hr|fr|bzw"
    r"|usw|ca|nr|str|ggf|evtl|vgl|sra|srta|dra|ud|uds|sig|dott|ing|ecc|dhr|mevr|bijv|enz|např|tzv"
    r"|tj|np|tzw|\S{0,20}[0-9][ap]\.m)\.",
    re.IGNORECASE,
)
_DOUBTFUL = re.compile(
    r"([Nn]o|Mar|Jun|Jul|Ch|Art|ft|in|lbs?|oz|sq|tsp|tbsp|min|sec|hrs?|mm|ms|m|g)\."
)


def is_abbreviation(word: str) -> bool:
    known = (pattern.fullmatch(word.lstrip(_OPENERS)) for pattern in (_ABBREVIATION, _INITIALS))
    return any(known) and not may_abbreviate(word)


def may_abbreviate(word: str) -> bool:
    """Whether a word's full stop ends its sentence only if a capital follows: `No. 5`, `6 ft.`"""
    return bool(_DOUBTFUL.fullmatch(word.lstrip(_OPENERS)))


def has_sentence_mark(word: str) -> bool:
    word = word.rstrip(CLOSERS)
    return word.endswith(SENTENCE_MARKS) and not is_abbreviation(word)


def has_clause_mark(word: str) -> bool:
    return word.rstrip(CLOSERS).endswith(CLAUSE_MARKS)


def with_full_stop(text: str) -> str:
    """The text as the end of a heading, an item, a row or a paragraph is read."""
    text = text.removesuffix(",")
    return text if text.rstrip(CLOSERS).endswith(SENTENCE_MARKS + CLAUSE_MARKS) else f"{text}."


def has_words(text: str) -> bool:
    return any(map(str.isalnum, text))
