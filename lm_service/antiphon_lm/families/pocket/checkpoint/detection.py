"""Tells Pocket TTS from the other models. Free of torch, which reads its settings on import."""

import re
from pathlib import Path

from antiphon_runtime.checkpoint.headers import peek_keys
from antiphon_runtime.settings import Settings

LM, CODEC = "flow_lm.", "mimi."  # the prefixes of their tensors
WEIGHTS = "model.safetensors"
ON_HUB = re.compile(r"(\w[\w.-]*/[\w.-]*pocket[-_]?tts[\w.-]*)(?:/(?:languages/)?(.+))?", re.I)


def detect(settings: Settings) -> bool:
    """Whether a model is Pocket TTS, by a YAML, a local file's keys or a hub repository's name."""
    path = Path(settings.model).expanduser()
    if is_yaml(settings.model) or is_yaml(settings.overrides.config_file or ""):
        return True
    if not path.exists():
        return bool(ON_HUB.fullmatch(settings.model))
    if (path / "languages").is_dir() or any(map(is_model_yaml, path.glob("*.y*ml"))):
        return True
    keys = peek_keys(path if path.is_file() else path / WEIGHTS)
    return any(key.startswith(LM) for key in keys or ())


def is_yaml(name: str) -> bool:
    return bool(re.search(r"\.ya?ml(@[\w.-]+)?$", name))


def is_model_yaml(path: Path) -> bool:
    """Whether a file describes a model, and not, say, how it was trained."""
    try:
        with path.open("rb") as file:
            start = file.read(1 << 16).replace(b"\0", b"")  # which makes ASCII of UTF-16
    except OSError:
        return False
    return bool(re.search(rb"(?m)^[\x80-\xff]{0,3}flow_lm:", start))
