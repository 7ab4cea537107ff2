"""How a service is asked to run. Free of torch, so that a command line can import it quickly."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from antiphon.errors import InvalidInput
from antiphon.options import Precision, check_choice
from antiphon.security import Tls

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
class AccessSettings:
    """Who may call, and how the connection is protected."""

    token: str | None = field(default=None, repr=False)  # or several, joined by commas
    keys: str | None = None  # a file
    no_auth: bool = False  # whether it may be open to the network with neither
    service_token: str | None = field(default=None, repr=False)  # for the services that it calls
    tls_cert: str | None = None
    tls_key: str | None = None
    tls_client_ca: str | None = None
    tls_ca: str | None = None  # of the services that it calls
    tls_server_name: str | None = None

    @property
    def outgoing(self) -> tuple[str | None, Tls | None]:
        """The token and the TLS for its calls to other services. It shows its own certificate."""
        tls = Tls(self.tls_ca, self.tls_cert, self.tls_key, self.tls_server_name)
        return self.service_token or self.token, tls if self.tls_ca else None

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key) or (self.tls_client_ca and not self.tls_cert):
            raise InvalidInput("TLS needs both --tls-cert and --tls-key")
        if self.no_auth and (self.token or self.keys):
            raise InvalidInput("--no-auth takes every caller, so it goes with no token or keys")


@dataclass(frozen=True)
class Settings:
    """The flags of `antiphon serve`, for one service."""

    model: str = DEFAULT_MODEL
    host: str = "127.0.0.1"
    port: int = 0  # 0 takes any free port
    slots: int | None = None  # None takes as many as memory allows
    reserved_slots: int | None = None  # that bulk work leaves free; None is a quarter
    precision: Precision = "auto"
    device: str = "auto"
    idle_timeout: float = 60.0  # seconds
    history: float = 120.0  # seconds that an LM replays on resuming, or its window if longer
    drain_timeout: float = 30.0  # seconds
    stuck_after: float = 20.0  # seconds that one step may take
    metrics_port: int | None = None
    codec: str | None = None  # the codec service that `Converse` uses
    access: AccessSettings = field(default_factory=AccessSettings)
    overrides: Overrides = field(default_factory=Overrides)
    language: str | None = None  # of a text-to-speech model whose files do not say
    prompt_cache: float = 1.0  # GB
    full_window: bool = False  # for benchmarks: calls start as if they had run for minutes
    cpu_offload: bool = False
    device_memory: float | None = None  # GB; None takes what is free

    @property
    def memory_limit(self) -> int | None:
        """`device_memory` in bytes."""
        return None if self.device_memory is None else max(1, int(self.device_memory * 1e9))

    def __post_init__(self) -> None:
        check_choice("precision", self.precision, Precision)
        if self.slots is not None and self.slots < 1:
            raise InvalidInput(f"the slot count must be at least 1, not {self.slots}")
        if (self.reserved_slots or 0) < 0:
            raise InvalidInput(f"--reserved-slots must be 0 or more, not {self.reserved_slots}")
        for port in (self.port, self.metrics_port or 0):
            if not 0 <= port <= 65_535:
                raise InvalidInput(f"a port must be from 0 to 65535, not {port}")
        for name in ("history", "drain_timeout"):
            if not 0 <= getattr(self, name) <= 3600:
                raise InvalidInput(f"--{name.replace('_', '-')} must be from 0 to 3600 seconds")
        if not self.stuck_after > 0:
            raise InvalidInput(f"--stuck-after must be above 0 seconds, not {self.stuck_after}")
        if not 0 <= self.prompt_cache < math.inf:
            raise InvalidInput(f"the prompt cache must be 0 GB or more, not {self.prompt_cache}")
        if self.device_memory is not None and not 0 < self.device_memory < math.inf:
            raise InvalidInput(f"the device memory must be above 0 GB, not {self.device_memory}")
        if not 0 < self.idle_timeout < math.inf:
            raise InvalidInput(f"the idle timeout must be above 0 seconds, not {self.idle_timeout}")
