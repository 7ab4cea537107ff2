"""The flags that choose a checkpoint and say how to run it, and their environment variables."""

import functools
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

from typer import Option

from antiphon.security import Tls
from antiphon_runtime.serving.logs import LogLevel
from antiphon_runtime.settings import Overrides

Fields = TypeVar("Fields")


def flag(name: str, help: str, **more: Any) -> object:
    variable = f"ANTIPHON_{name.upper().replace('-', '_')}"
    return Option(f"--{name}", envvar=variable, help=help, **more)


operations_flag = functools.partial(flag, rich_help_panel="Operations")
_access_flag = functools.partial(flag, rich_help_panel="Access")
_agent_flag = functools.partial(flag, rich_help_panel="The gateway's agent")
_file_flag = functools.partial(
    flag,
    rich_help_panel=(
        "Files in place of the checkpoint's own: a path, hf://owner/repo/file, or a name in it"
    ),
)

_OVERRIDE_FLAGS = {
    "revision": flag("revision", "A branch, tag or commit on the hub."),
    "config_file": _file_flag("config-file", "The config.json."),
    "lm_file": _file_flag("lm-file", "The LM's weights."),
    "mimi_file": _file_flag("mimi-file", "Mimi's weights."),
    "mimi_config_file": _file_flag("mimi-config-file", "Mimi's configuration."),
    "tokenizer_file": _file_flag("tokenizer-file", "The tokenizer."),
    "lora_file": _file_flag("lora-file", "A moshi-finetune LoRA to merge."),
}
_AGENT_FLAGS = {
    "agent": Annotated[
        str | None, _agent_flag("agent", "MODULE:FUNCTION, which answers each conversation.")
    ],
    "agent_timeout": Annotated[
        float | None,
        _agent_flag("agent-timeout", "Seconds that it may keep a caller waiting; 30.", min=0.1),
    ],
    "chat_url": Annotated[
        str | None,
        _agent_flag(
            "chat-url",
            "An OpenAI-compatible chat server to answer instead, such as "
            "http://localhost:8000/v1. Its key is ANTIPHON_CHAT_KEY.",
        ),
    ],
    "chat_model": Annotated[str | None, _agent_flag("chat-model", "That server's model.")],
    "chat_prompt": Annotated[str | None, _agent_flag("chat-prompt", "Its system prompt.")],
    "chat_timeout": Annotated[
        float | None, _agent_flag("chat-timeout", "Seconds for each part of a reply; 15.", min=0.1)
    ],
    "record": Annotated[
        str | None, _agent_flag("record", "Keep each call's audio and transcript in this folder.")
    ],
    "twilio_auth_token": Annotated[
        str | None, _agent_flag("twilio-auth-token", "To check signatures, and to transfer calls.")
    ],
    "twilio_api": Annotated[
        str | None, _agent_flag("twilio-api", "The URL of Twilio's REST API, for another region.")
    ],
}
Model: TypeAlias = Annotated[
    str, flag("model", "A folder, file or hub id, or `demo`, `demo-stt` or `demo-tts`.")
]
Device: TypeAlias = Annotated[str, flag("device", "auto, cpu, cuda, cuda:N or mps.")]
CodecPrecision: TypeAlias = Annotated[
    Literal["auto", "float32", "bfloat16", "int16"],
    flag("codec-precision", "auto gives exact codes. On a CPU, int16 is the fastest."),
]
PromptCache: TypeAlias = Annotated[
    float, flag("prompt-cache", "GB kept for voices and prompts that have been run before.")
]
Host: TypeAlias = Annotated[
    str, flag("host", "Listen here; 0.0.0.0 opens to the network, and needs a key.")
]
Logging: TypeAlias = Annotated[
    LogLevel, operations_flag("log-level", "At info, each stream has a line.")
]
DrainTimeout: TypeAlias = Annotated[
    float, operations_flag("drain-timeout", "Seconds that SIGTERM waits for callers to leave.")
]
AllowOrigin: TypeAlias = Annotated[
    str,
    _access_flag("allow-origin", "Other sites whose pages may call the gateway, joined by commas."),
]
Token: TypeAlias = Annotated[
    str | None, _access_flag("token", "Callers must show this, or one of several joined by commas.")
]
Keys: TypeAlias = Annotated[
    str | None, _access_flag("keys", "Callers may show a key from this file; see `antiphon keys`.")
]
NoAuth: TypeAlias = Annotated[
    bool, _access_flag("no-auth", "Take every caller, even beyond this machine.")
]
ServiceToken: TypeAlias = Annotated[
    str | None,
    _access_flag(
        "service-token", "To show the services that it calls. Default: the first --token."
    ),
]
TlsCert: TypeAlias = Annotated[str | None, _access_flag("tls-cert", "This server's certificate.")]
TlsKey: TypeAlias = Annotated[str | None, _access_flag("tls-key", "Its private key.")]
TlsClientCa: TypeAlias = Annotated[
    str | None,
    _access_flag("tls-client-ca", "Callers must show a certificate from this authority."),
]
TlsCa: TypeAlias = Annotated[
    str | None, _access_flag("tls-ca", "Call other services over TLS, trusting this authority.")
]
TlsServerName: TypeAlias = Annotated[
    str | None, _access_flag("tls-server-name", "What their certificates name, if not their host.")
]


def _with_flags(
    group: str, annotations: Mapping[str, object], gather: Callable[..., object]
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replaces a command's parameter `group` with several flags. It gets those that are given."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [p for p in signature(command).parameters.values() if p.name != group]
        flags = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in annotations.items()
        ]

        @functools.wraps(command)
        def with_flags(**arguments: Any) -> None:
            others = {parameter.name: arguments[parameter.name] for parameter in own}
            given = {name: arguments[name] for name in annotations if arguments[name] is not None}
            command(**others, **{group: gather(**given)})

        with_flags.__signature__ = Signature(own + flags)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {one.name: one.annotation for one in own + flags}
        return with_flags

    return decorate


with_overrides = _with_flags(
    "overrides",
    {name: Annotated[str | None, how] for name, how in _OVERRIDE_FLAGS.items()},
    Overrides,
)
with_agent_flags = _with_flags("agent_flags", _AGENT_FLAGS, dict)


def from_arguments(kind: Callable[..., Fields], arguments: Mapping[str, Any], **own: Any) -> Fields:
    """A dataclass whose fields are `own`, or else the command's arguments of the same names."""
    shared = signature(kind).parameters.keys() & arguments.keys()
    return kind(**{name: arguments[name] for name in shared} | own)


def outgoing_tls(arguments: Mapping[str, Any]) -> Tls | None:
    """The TLS settings for a server's calls to another. It presents its own certificate."""
    if not arguments["tls_ca"]:
        return None
    names = ("tls_ca", "tls_cert", "tls_key", "tls_server_name")
    return Tls(*(arguments[name] for name in names))
