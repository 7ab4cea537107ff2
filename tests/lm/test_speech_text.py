"""The text that Pocket TTS is given by each variant, and as a dry run shows it."""

import json

import pytest

from antiphon_lm.families.pocket.checkpoint.variants import VARIANTS, Variant
from antiphon_lm.families.pocket.preprocessing import TextPreprocessor
from helpers import POCKET_TTS, antiphon, assert_fails, import_or_skip

TOKENIZER = POCKET_TTS / "tokenizer.model"
CHAT = "## Plan\n- **Buy** milk\n- See [docs](https://a.io/x) 😊"


def test_accents_are_spoken_alike_however_they_are_stored():
    preprocessor = TextPreprocessor(Variant.named("french"), TOKENIZER, 320)
    assert preprocessor.prepare("cafe\N{COMBINING ACUTE ACCENT}") == "Café."
    assert preprocessor.prepare("ठीक है।") == "ठीक है।"


SAMPLES = [
    "hello  world",
    "it\N{RIGHT SINGLE QUOTATION MARK}s one; two: three \N{EN DASH} four \N{EM DASH} five,",
    '¿qué «tal» (amigo) [x]?", dijo\nél',
    'he said "go -"',
    "really? (yes!)",
]


@pytest.mark.parametrize("name", VARIANTS)
def test_each_variants_settings_and_wording_are_upstreams(name):
    import_or_skip("pocket_tts")
    from pocket_tts.default_parameters import get_default_voice_for_language
    from pocket_tts.models.text_chunking import prepare_text_prompt
    from pocket_tts.utils.config import CONFIGS_DIR, load_config

    assert sorted(VARIANTS) == sorted(path.stem for path in CONFIGS_DIR.glob("*.yaml"))
    config, variant = load_config(CONFIGS_DIR / f"{name}.yaml"), Variant.named(name)
    assert variant.end_threshold == config.default_eos_threshold
    assert variant.is_pointwise == (config.flow_lm.flow.type == "pointwise")
    assert variant.default_voice == get_default_voice_for_language(name)
    folder = variant.tokenizer_folders[0]
    assert f"-cloning/{folder}tokenizer." in config.flow_lm.lookup_table.tokenizer_path
    preprocessor = TextPreprocessor(variant, TOKENIZER, 320)
    for sample in SAMPLES:
        expected = sample
        for _ in range(2):  # upstream prepares the whole text, and then each piece again
            expected, _ = prepare_text_prompt(
                expected,
                config.pad_with_spaces_for_short_inputs,
                config.remove_semicolons,
                replace_characters=config.replace_characters,
            )
        assert preprocessor.prepare(sample) == expected


def test_a_dry_run_prints_what_the_model_gets(tts, servers):
    def dry_run(text, *flags):
        result = antiphon("say", "--dry-run", "--lm", tts.lm, *flags, input=text)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    assert dry_run(CHAT) == ["Plan.", "Buy milk.", "See docs."]
    assert dry_run("H\0i \x1b[1m**5**") == ["Hi five."]
    assert dry_run("\x1b **5**", "--no-clean", "--language", "cs") == ["\ufffd **5**."]
    assert json.loads(dry_run("...", "--json")[0]) == {"text": "", "source": "...", "pause": 0.32}
    assert len(dry_run(("😊" * 998 + " A! ") * 40)) == 40, "many messages"
    for flag in ("--guidance", "--padding-bonus", "--codebooks"):
        refusal = f"Pocket TTS has no {flag[2:].replace('-', '_')}"
        assert_fails(antiphon("say", "Hi", "--json", flag, 2, *tts.flags), refusal)
    assert_fails(antiphon("say", "Hi", "--dry-run", *servers.flags), "not a text-to-speech model")


@pytest.mark.parametrize("model", [POCKET_TTS, "demo-tts"])
def test_cues_hold_the_text_as_written_in_two_lines(running, tmp_path, model):
    written = "Boarding at 5:30 (gate 2) costs $5, " + "and then we go on " * 8 + "to 9."
    marked = written.replace("2", '<say-as interpret-as="ordinal">2</say-as>')
    flags = "--subtitles", tmp_path / "a.srt", "--language=en", *running(model).flags
    assert antiphon("say", f"<think>7</think>**{marked}**", *flags).returncode == 0
    cues = [cue.splitlines()[2:] for cue in (tmp_path / "a.srt").read_text().strip().split("\n\n")]
    assert " ".join(line for cue in cues for line in cue) == written
    assert max(map(len, cues)) <= 2
