"""Checks a caller's options before they go on the wire."""

import numbers
import os
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from antiphon.errors import InvalidInput

Precision: TypeAlias = Literal["auto", "float32", "bfloat16", "int16", "int8", "int4"]

MAX_FLOW_STEPS = 64
LONGEST_SPEECH = 50_000  # characters, which is about an hour

_LARGEST_FLOAT = float(np.finfo(np.float32).max)
_LONGEST_INJECTION = 4000  # characters


def check_choice(name: str, value: str, literal: Any) -> None:
    if value not in (choices := get_args(literal)):
        raise InvalidInput(f"unknown {name} {value!r}; choose one of {', '.join(choices)}")


def check_ranges(options: object, ranges: Mapping[str, tuple[float, float]]) -> None:
    """Each attribute that `ranges` names must lie between its least and its most."""
    for name, (least, most) in ranges.items():
        if not least <= (value := getattr(options, name)) <= most:
            raise InvalidInput(f"{name} must be from {least} to {most}, not {value:g}")


def check_keywords(given: Mapping[str, object], known: type) -> None:
    """Refuses any keyword argument that the `TypedDict` lacks, as a plain signature would."""
    if unknown := given.keys() - known.__annotations__.keys():
        raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")


def checked_integer(name: str, value: int | None, least: int = 0, bits: int = 32) -> int | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Integral) or not least <= int(value) < 2**bits:
        raise InvalidInput(f"{name} must be an integer from {least} to 2^{bits} - 1, not {value!r}")
    return int(value)


def checked_number(name: str, value: float | None) -> float | None:
    if value is None:
        return None
    if not isinstance(value, numbers.Real) or not abs(float(value)) <= _LARGEST_FLOAT:
        raise InvalidInput(f"{name} must be a finite number, not {value!r}")
    return float(value)


def random_seed() -> int:
    return int.from_bytes(os.urandom(8))


def checked_text(name: str, text: str) -> str:
    if not isinstance(text, str):
        raise InvalidInput(f"{name} must be a string, not {type(text).__name__}")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidInput(f"{name} is not valid Unicode; check how it was decoded") from None
    return text


def checked_injection(text: str) -> str:
    if not checked_text("the text to inject", text).strip() or len(text) > _LONGEST_INJECTION:
        raise InvalidInput(f"the text to inject must have 1 to {_LONGEST_INJECTION:,} characters")
    return text


def check_speech_length(characters: int) -> None:
    if characters > LONGEST_SPEECH:
        raise InvalidInput(
            f"the text is too long: one utterance may have {LONGEST_SPEECH:,} characters"
        )
