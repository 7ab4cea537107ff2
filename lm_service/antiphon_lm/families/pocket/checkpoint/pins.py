"""The commits at which `pocket-tts` 4.0.1 takes Kyutai's files from the hub.

Kyutai replaces weights under the same name, and a voice that was made for other weights never ends
its speech. The same commits also find the files in a cache that `pocket-tts` filled.
"""

from typing import NamedTuple

from antiphon_lm.families.pocket.checkpoint.variants import Variant


class Pins(NamedTuple):
    """Revisions. The first is of the gated repository, and the others of the ungated one."""

    gated_weights: str
    ungated_weights: str
    tokenizer: str
    voices: str


_VOICES = "a7056f505a4a8ca72d8b5fb1440071d6f1a35739"
_NEWEST_ENGLISH = ("db04f0e653473e5c7333c69686ac92b7460b0c1d", _VOICES)
_OTHER_LANGUAGES = (
    "3e82814a68665eec246ff649b14c71331f955c06", "1e08e6a23401048648a9fdcfde2f89348215c2a7",
)  # fmt: skip
# The gated and the ungated weights of the variants that have commits of their own.
_WEIGHTS = {
    **dict.fromkeys(
        ["dutch_24l", "german_24l", "portuguese_24l", "spanish_24l"],
        ("2dd944b099d06bb9edbd221fef138685711d9bf0", "4e1e0a3e611c51c0b4ed8174fc10f32a54644303"),
    ),
    "english_2026-01":
        ("39592ff23c9ef80098bb74895d104c26275fe2c9", "d29db7978e464fb90cb3359ee0c69a273b9142cc"),
    "english_2026-04":
        ("19f95fe2df36e79fbd9f10008595cc4c977a0fcc", "d29db7978e464fb90cb3359ee0c69a273b9142cc"),
    "english_2026-04_24l":
        ("492522650173a0653b7575cdc25ae09810e5d741", "e81d79e8194ad4c7ce879c87a4258ef20cbf2487"),
    **dict.fromkeys(
        ["english_2026-09", "english_2026-09_24l"],
        ("983151f13aaeab1b13c1e5e3c2c383d49a9edf3f", "e7205b6ee50e654a5ea19f0e9df2b0813b05e921"),
    ),
    "english_2026-09_2":
        ("7f364c05d1be3faf2b234cdbe4cbb68a026d4218", "575d14372df89a4534bcb989870a34e77544b09f"),
    "english_drifting_26-09":
        ("75cfe24e3142233bb81887fed3482e9652bb4a6e", "a5ce31f3eba7a3b0cb9c24ba2015b098f278eaae"),
}  # fmt: skip
_TOKENIZERS = {
    "english": "00eac05ed3d16bdc3f6b5d598874019c34a89214",
    "french": "8843db76457a91db32077edf8dfcd1c0e3e755fd",
}
_SMALL_TOKENIZERS = "08ffc58775e62aad9409511b9591c9af626270f3"
_OTHER_TOKENIZERS = "4e1e0a3e611c51c0b4ed8174fc10f32a54644303"


def pins_of(variant: Variant) -> Pins:
    language = variant.name.partition("_")[0]
    usual = _NEWEST_ENGLISH if language == "english" else _OTHER_LANGUAGES
    tokenizer = _TOKENIZERS.get(language, _OTHER_TOKENIZERS)
    return Pins(
        *_WEIGHTS.get(variant.name, usual),
        _SMALL_TOKENIZERS if variant.is_small else tokenizer,
        _VOICES,
    )
