"""Pocket TTS models that come with a YAML file."""

import shutil
from dataclasses import replace

import pytest
import yaml

from antiphon import StartupError
from antiphon.v1.speech_pb2 import SpeakConfig
from antiphon_lm.families.pocket import FAMILY
from antiphon_lm.families.pocket.checkpoint.community import find_yaml
from antiphon_lm.families.pocket.checkpoint.files import Checkpoint
from antiphon_lm.families.pocket.checkpoint.variants import VARIANTS, Variant
from antiphon_lm.families.pocket.preprocessing import load_previewer
from antiphon_runtime.languages import Language
from antiphon_runtime.settings import Overrides, Settings
from helpers import POCKET_TTS, antiphon, import_or_skip
from mock_hub import mock_hub, use_hub

TOKENIZER = POCKET_TTS / "tokenizer.model"


def community_model(folder, file="config.yaml", **values):
    folder.mkdir()
    (folder / "model.safetensors").symlink_to(POCKET_TTS / "model.safetensors")
    shutil.copy(TOKENIZER, folder / "pieces.model")
    table = {"lookup_table": {"tokenizer_path": "hf://someone/pocket-tts-x/pieces.model"}}
    values = {
        "weights_path": "hf://someone/pocket-tts-x/model.safetensors",
        "flow_lm": table,
    } | values
    (folder / file).write_text(yaml.safe_dump(values))
    return folder


def given_to(model, text="stojí to 25 korun", language=None, **config):
    settings = Settings(str(model), language=language)
    assert FAMILY.detect(settings)
    return [piece.text for piece in load_previewer(settings)(SpeakConfig(**config), text)]


def test_a_community_model_gets_english_words_only_if_it_is_english(tmp_path):
    digits, words = ["Stojí to 25 korun."], ["Stojí to twenty-five korun."]
    unknown = community_model(tmp_path / "mine")
    assert given_to(unknown) == given_to(unknown / "config.yaml") == digits
    assert given_to(unknown, language="en") == words
    assert given_to(community_model(tmp_path / "a", "english_mine.yaml")) == words
    assert given_to(community_model(tmp_path / "b", language="en")) == words
    assert given_to(shutil.copytree(POCKET_TTS, tmp_path / "pocket-tts-czech")) == digits
    czech = community_model(tmp_path / "c", "czech.yaml")
    assert given_to(czech, "Dne 3. května. Ano") == ["Dne 3. května.", "Ano."]


def test_a_community_models_settings_are_read(tmp_path):
    folder = community_model(
        tmp_path / "mine",
        capitalize_first_letter=False,
        append_terminal_punctuation=False,
        remove_semicolons=True,
        replace_characters={"x": "ks"},
        default_temperature=0.5,
        default_eos_threshold=-2,
        model_recommended_frames_after_eos=8,
    )
    assert given_to(folder, "salAm; ax") == ["salAm, aks"]
    variant = Checkpoint.open(str(folder), Overrides()).variant
    assert (variant.temperature, variant.end_threshold, variant.tail_frames) == (0.5, -2, 8)


@pytest.mark.parametrize(
    ("values", "phrase"),
    [
        ({"flow_lm": {"flow": {"type": "flow_matching"}}}, "flow.type is flow_matching"),
        ({"default_temperature": "warm"}, "default_temperature cannot be 'warm'"),
        ({"replace_characters": {"ab": ""}}, "must map characters"),
        ({"language": "Elvish"}, "unknown language"),
    ],
)
def test_a_wrong_yaml_is_refused_by_name(tmp_path, values, phrase):
    with pytest.raises(StartupError, match=phrase):
        given_to(community_model(tmp_path / "mine", **values))


def test_one_of_several_yamls_must_be_chosen(tmp_path):
    folder = community_model(tmp_path / "mine")
    shutil.copy(folder / "config.yaml", folder / "polish.yaml")
    with pytest.raises(StartupError, match=r"--config-file: config\.yaml, polish\.yaml"):
        given_to(folder)
    chosen = Checkpoint.open(str(folder), Overrides(config_file="polish.yaml"))
    assert chosen.variant.language == "pl"


def test_a_dry_run_of_a_hub_model_downloads_no_weights(tmp_path, monkeypatch):
    with mock_hub({"someone/pocket-tts-x": community_model(tmp_path / "x", "x.yaml")}) as hub:
        use_hub(hub, tmp_path, monkeypatch)
        result = antiphon(
            "say", "Stojí to 25 korun.", "--dry-run", "--model", "someone/pocket-tts-x"
        )
    assert result.stdout == "Stojí to 25 korun.\n", result.stderr
    assert [path.parent.name for path in tmp_path.rglob("model.safetensors")] == ["x"]


def test_upstreams_yamls_give_the_published_variants_settings():
    import_or_skip("pocket_tts")
    from pocket_tts.utils.config import CONFIGS_DIR

    for name in VARIANTS:
        described = find_yaml(str(CONFIGS_DIR / f"{name}.yaml"), Overrides()).variant
        published = Variant.named(name)
        assert described == replace(published, language=Language.parse(published.language).code)
