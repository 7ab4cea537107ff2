"""How a service is asked to run. Free of torch, so that a command line can import it quickly."""

import math
from dataclasses import dataclass

from antiphon.errors import InvalidInput
from antiphon.options import Precision, check_choice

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
        check_choice("precision", self.precision, Precision)
        if self.slots is not None and self.slots < 1:
            raise InvalidInput(f"the slot count must be at least 1, not {self.slots}")
        if not 0 <= self.port <= 65_535:
            raise InvalidInput(f"a port must be from 0 to 65535, not {self.port}")
        if not 0 < self.idle_timeout < math.inf:
            raise InvalidInput(f"the idle timeout must be above 0 seconds, not {self.idle_timeout}")
