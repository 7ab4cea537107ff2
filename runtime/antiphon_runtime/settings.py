"""How a service is asked to run. Free of torch, so that a command line can import it quickly."""

import math
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from antiphon.errors import InvalidInput

Precision: TypeAlias = Literal["auto", "float32", "bfloat16", "int8"]

DEFAULT_MODEL = "kyutai/moshiko-pytorch-bf16"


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

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            choices = ", ".join(get_args(Precision))
            raise InvalidInput(f"unknown precision {self.precision!r}; choose one of {choices}")
        if self.slots is not None and self.slots < 1:
            raise InvalidInput(f"the slot count must be at least 1, not {self.slots}")
        if not 0 <= self.port <= 65_535:
            raise InvalidInput(f"a port must be from 0 to 65535, not {self.port}")
        if not 0 < self.idle_timeout < math.inf:
            raise InvalidInput(f"the idle timeout must be above 0 seconds, not {self.idle_timeout}")
