"""How the gateway is asked to run."""

from dataclasses import dataclass, field

from antiphon import AsyncSession, InvalidInput
from antiphon.agents.loop import USUAL_TIMEOUT
from antiphon_runtime.settings import AccessSettings


@dataclass(frozen=True)
class GatewaySettings:
    codec: str | None = None
    lm: str | None = None
    host: str = "127.0.0.1"
    port: int = 8998
    metrics_port: int | None = None
    access: AccessSettings = field(default_factory=AccessSettings)
    origins: tuple[str, ...] = ()  # of other sites whose pages may call
    max_upload: float = 50.0  # MB
    max_duration: float = 7200.0  # seconds of an upload, once decoded
    drain_timeout: float = 30.0  # seconds
    max_uploads: int = 256  # files that a worker holds at once, running or waiting
    request_timeout: float = 20.0  # seconds for a request's header, and for a stall in its body
    workers: int = 1  # processes
    shared_folder: str | None = None  # in which the workers count each key's calls
    agent: str | None = None  # MODULE:FUNCTION
    agent_timeout: float = USUAL_TIMEOUT  # seconds
    chat_url: str | None = field(default=None, repr=False)  # which may hold a password
    chat_model: str | None = None
    chat_prompt: str | None = None
    chat_key: str | None = field(default=None, repr=False)
    chat_timeout: float = 15.0  # seconds for each part of a reply
    record: str | None = None  # a folder
    twilio_auth_token: str | None = field(default=None, repr=False)
    twilio_api: str = "https://api.twilio.com"

    def connect(self) -> AsyncSession:
        token, tls = self.access.outgoing
        return AsyncSession(self.codec, self.lm, token=token, tls=tls or False)

    def __post_init__(self) -> None:
        if self.agent and self.chat_url:
            raise InvalidInput("give either --agent or --chat-url, not both")
        if (self.chat_model or self.chat_prompt) and not self.chat_url:
            raise InvalidInput("--chat-model and --chat-prompt go with --chat-url")
        if self.twilio_auth_token == "":
            raise InvalidInput("Twilio's auth token is empty; leave it unset to check no signature")
