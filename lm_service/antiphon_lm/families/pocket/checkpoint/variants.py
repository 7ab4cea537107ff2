"""The settings of each Pocket TTS variant that cannot be read from its tensors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from antiphon_runtime.languages import language_named_in

_DEFAULT_VOICES = {
    "english": "alba",
    "french": "estelle",
    "german": "juergen",
    "italian": "giovanni",
    "spanish": "lola",
    "portuguese": "rafael",
    "dutch": "daan",
}
PREDEFINED_VOICES = (
    *_DEFAULT_VOICES.values(), "anna", "azelma", "bill_boerst", "caro_davy", "charles", "cosette",
    "eponine", "eve", "fantine", "george", "jane", "javert", "jean", "marius", "mary", "michael",
    "paul", "peter_yearsley", "stuart_bell", "vera",
)  # fmt: skip
_ENGLISH_RELEASES = (
    "2026-01", "2026-04", "2026-04_24l", "2026-09", "2026-09_2", "2026-09_24l", "2026-10",
    "drifting_26-09",
    *(f"{size}{kind}_2026-10" for size in ("18m", "7m", "2m") for kind in ("", "_refl")),
)  # fmt: skip
VARIANTS = (
    *_DEFAULT_VOICES,
    *(f"{language}_24l" for language in _DEFAULT_VOICES if language != "english"),
    *(f"english_{release}" for release in _ENGLISH_RELEASES),
)
_EN_DASH, _EM_DASH = "\N{EN DASH}", "\N{EM DASH}"
_APOSTROPHES = "\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
_QUOTES_AND_BRACKETS = '"“”„«»()[]'
_AS_COMMAS = {"french": ";:", "german": f";{_EM_DASH}"}  # beside the en dash


@dataclass(frozen=True)
class TextFormat:
    """The form of the text that a model was trained on."""

    replacements: Mapping[str, str]  # of single characters
    pads_short_text: bool = False
    capitalizes: bool = True
    adds_full_stop: bool = True


@dataclass(frozen=True)
class Variant:
    """A Pocket TTS model's settings. `named` gives those of a published one."""

    name: str  # such as `english` or `french_24l`
    language: str = "english"  # a name or a code; empty if it is not known
    text_format: TextFormat = TextFormat({})
    is_small: bool = False  # whether its decoder has the small models' heads and window
    is_pointwise: bool = False  # whether a head without time embeddings adds to its noise
    end_threshold: float = -4.0
    temperature: float = 0.3
    tail_frames: int | None = None  # spoken after a piece's end; None leaves it to its length

    @staticmethod
    def named(name: str) -> "Variant":
        """The published variant. Any other name is `english`, unless it names a language."""
        if name not in VARIANTS:
            language = language_named_in(name)
            return Variant.named(VARIANTS[0]) if language in ("", "en") else Variant(name, language)
        language, is_small = name.partition("_")[0], bool(re.match(r"english_\d+m_", name))
        return Variant(
            name,
            language,
            TextFormat(
                _replacements(language, is_small), pads_short_text=name == "english_2026-01"
            ),
            is_small,
            is_pointwise=name.startswith("english_2m_"),
            end_threshold=-1.0 if is_small else -4.0,
        )

    @property
    def default_voice(self) -> str:
        return _DEFAULT_VOICES.get(self.language, _DEFAULT_VOICES["english"])

    @property
    def tokenizer_folders(self) -> tuple[str, ...]:
        """Where the hub keeps its tokenizer. Some variants borrow another's."""
        own = f"languages/{self.name}/"
        if self.name in ("english_2026-09_2", "english_2026-10", "english_drifting_26-09"):
            return "languages/english_2026-09/", own
        return ("", own) if self.name == "english_2026-01" else (own,)


def _replacements(language: str, is_small: bool) -> dict[str, str]:
    commas, dropped = _EN_DASH + _EM_DASH if is_small else "", ""
    if language != "english":
        commas = _EN_DASH + _AS_COMMAS.get(language, "")
        dropped = _QUOTES_AND_BRACKETS + ("¡¿" if language == "spanish" else "")
    groups = {"'": _APOSTROPHES, ",": commas, "": dropped}
    return {old: new for new, group in groups.items() for old in group}
