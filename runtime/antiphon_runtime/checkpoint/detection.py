"""Tells Pocket TTS from the other models. Free of torch, which reads its settings on import."""

import re
from pathlib import Path

from safetensors import SafetensorError, safe_open

POCKET_PREFIXES = "flow_lm.", "mimi."  # of the LM's tensors, and of the codec's
POCKET_WEIGHTS = "model.safetensors"
POCKET_ON_HUB = re.compile(
    r"(\w[\w.-]*/[\w.-]*pocket[-_]?tts[\w.-]*)(?:/(?:languages/)?(.+))?", re.I
)


def is_pocket_tts(model: str) -> bool:
    """Decided without the network: by the keys of a local file, or by a hub repository's name."""
    path = Path(model).expanduser()
    if not path.exists():
        return bool(POCKET_ON_HUB.fullmatch(model))
    if (path / "languages").is_dir():
        return True
    keys = peek_keys(path if path.is_file() else path / POCKET_WEIGHTS)
    return any(key.startswith(POCKET_PREFIXES[0]) for key in keys or ())


def peek_keys(path: Path | None) -> list[str] | None:
    """The names in a safetensors file, or None if it is not one."""
    try:
        return list(safe_open(path, "np", backend="pread").keys()) if path else None
    except (OSError, SafetensorError):
        return None
