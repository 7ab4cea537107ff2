"""Languages, as callers and the names of checkpoints give them."""

import re
from dataclasses import dataclass
from typing import Self

from babel import Locale

from antiphon.errors import InvalidInput

_CODES = {name.lower(): code for code, name in Locale("en").languages.items() if len(code) == 2}
_CODES |= {"bengali": "bn", "cymraeg": "cy", "eng": "en", "farsi": "fa", "mandarin": "zh"}
_DOTTED_ORDINALS = "cs da de et fi hr hu nb no pl sk sl sr tr"
_TAG = re.compile(r"([a-z]{2,12})(?:[-_]([a-z0-9]{2,8}))?(?:[-_][a-z0-9]{1,8}){0,3}")


@dataclass(frozen=True)
class Language:
    code: str = ""  # such as "en"; empty if it is not known
    region: str = ""

    @classmethod
    def parse(cls, tag: str) -> Self:
        """Reads a tag such as `en` or `en-GB`, or a name in English. An empty one is unknown."""
        if not tag:
            return cls()
        parts = _TAG.fullmatch(tag.lower())
        if not parts or (len(parts[1]) > 3 and parts[1] not in _CODES):
            raise InvalidInput(
                f"unknown language {tag[:40]!r}; give a code such as en, en-GB or cs"
            )
        name: str = parts[1]
        return cls(_CODES.get(name, name), parts[2] or "")

    @property
    def is_english(self) -> bool:
        return self.code == "en"

    @property
    def has_dotted_ordinals(self) -> bool:
        """Whether `3.` is how it writes "third"."""
        return self.code in _DOTTED_ORDINALS.split()

    @property
    def writes_day_first(self) -> bool:
        return self.region not in ("", "us", "ca", "ph")


def language_named_in(name: str) -> str:
    """The code of the language that a name such as `pocket-tts-czech` mentions, or nothing."""
    codes = [_CODES[word] for word in re.findall("[a-z]+", name.lower()) if word in _CODES]
    # "english-to-czech" is Czech, and "latin-american-spanish" is Spanish.
    return min(codes, key=lambda code: code in ("en", "la"), default="")
