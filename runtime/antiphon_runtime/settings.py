"""How a service is asked to run. Free of torch, so that a command line can import it quickly."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from antiphon.errors import InvalidInput
from antiphon.options import Precision, check_choice

DEFAULT_MODEL = "kyutai/moshiko-pytorch-bf16"
BUILT_IN_MODELS = Path(__file__).parent / "models"
DEMO_CLIP = BUILT_IN_MODELS / "caller.flac"


@dataclass(frozen=True)
class Overrides:
    """Files to use in place of a checkpoint's own: paths, `hf://` names, or names within it."""

    revision: str | None = None
    config_file: str | None = None
    lm_file: str | None = None
    mimi_file: str | None = None
    mimi_config_file: str | None = None
    tokenizer_file: str | None = None
    lora_file: str | None = None


@dataclass(frozen=True)
class Settings:
    """The flags of `antiphon serve`, for one service."""

    model: str = DEFAULT_MODEL
    host: str = "127.0.0.1"
    port: int = 0  # 0 takes any free port
    slots: int | None = None  # None takes as many as memory allows
    precision: Precision = "auto"
    device: str = "auto"
    idle_timeout: float = 60.0  # seconds
    overrides: Overrides = field(default_factory=Overrides)
    prompt_cache: float = 1.0  # GB
    full_window: bool = False  # for benchmarks: calls start as if they had run for minutes
    cpu_offload: bool = False
    device_memory: float | None = None  # GB; None takes what is free

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, Precision)
        if self.slots is not None and self.slots < 1:
            raise InvalidInput(f"the slot count must be at least 1, not {self.slots}")
        if not 0 <= self.port <= 65_535:
            raise InvalidInput(f"a port must be from 0 to 65535, not {self.port}")
        if not 0 <= self.prompt_cache < math.inf:
            raise InvalidInput(f"the prompt cache must be 0 GB or more, not {self.prompt_cache}")
        if self.device_memory is not None and not 0 < self.device_memory < math.inf:
            raise InvalidInput(f"the device memory must be above 0 GB, not {self.device_memory}")
        if not 0 < self.idle_timeout < math.inf:
            raise InvalidInput(f"the idle timeout must be above 0 seconds, not {self.idle_timeout}")
