"""How a text is to be read."""

from dataclasses import dataclass
from typing import Self

from antiphon.v1.speech_pb2 import SpeakConfig
from antiphon_runtime.languages import Language


@dataclass(frozen=True)
class Reading:
    language: Language
    clean: bool = True
    spell_numbers: bool = True
    is_shown: bool = False  # as subtitles are, which take no hints on how to say a word

    @classmethod
    def of(cls, config: SpeakConfig, model_language: str) -> Self:
        language = Language.parse(config.language or model_language)
        return cls(language, not config.keep_markup, not config.keep_digits)

    @property
    def spells(self) -> bool:
        """Whether numbers are put into words."""
        return self.spell_numbers and self.language.is_english
