"""The flags that choose a checkpoint and say how to run it, and their environment variables."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import fields
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal, TypeAlias

from typer import Option

from antiphon.security import Tls
from antiphon_runtime.serving.logs import LogLevel
from antiphon_runtime.settings import AccessSettings, Overrides

OPERATIONS, _ACCESS = "Operations", "Access"
_FILES = "Files in place of the checkpoint's own: a path, hf://owner/repo/file, or a name in it"


def flag(name: str, help: str, panel: str | None = None) -> object:
    variable = f"ANTIPHON_{name.upper().replace('-', '_')}"
    return Option(f"--{name}", envvar=variable, help=help, rich_help_panel=panel)


Model: TypeAlias = Annotated[
    str, flag("model", "A folder, file or hub id, or `demo`, `demo-stt` or `demo-tts`.")
]
Revision: TypeAlias = Annotated[str | None, flag("revision", "A branch, tag or commit on the hub.")]
ConfigFile: TypeAlias = Annotated[str | None, flag("config-file", "The config.json.", _FILES)]
LmFile: TypeAlias = Annotated[str | None, flag("lm-file", "The LM's weights.", _FILES)]
MimiFile: TypeAlias = Annotated[str | None, flag("mimi-file", "Mimi's weights.", _FILES)]
MimiConfigFile: TypeAlias = Annotated[
    str | None, flag("mimi-config-file", "Mimi's configuration.", _FILES)
]
TokenizerFile: TypeAlias = Annotated[str | None, flag("tokenizer-file", "The tokenizer.", _FILES)]
LoraFile: TypeAlias = Annotated[
    str | None, flag("lora-file", "A moshi-finetune LoRA to merge.", _FILES)
]
_OVERRIDE_FLAGS = (Revision, ConfigFile, LmFile, MimiFile, MimiConfigFile, TokenizerFile, LoraFile)
Device: TypeAlias = Annotated[str, flag("device", "auto, cpu, cuda or cuda:N.")]
CodecPrecision: TypeAlias = Annotated[
    Literal["float32", "bfloat16", "int16"],
    flag("codec-precision", "Rounding changes some codes. On a CPU, int16 is the fastest."),
]
PromptCache: TypeAlias = Annotated[
    float, flag("prompt-cache", "GB kept for voices and prompts that have been run before.")
]
Host: TypeAlias = Annotated[str, flag("host", "Listen here; 0.0.0.0 opens to the network.")]
Logging: TypeAlias = Annotated[
    LogLevel, flag("log-level", "At info, each stream has a line.", OPERATIONS)
]
DrainTimeout: TypeAlias = Annotated[
    float, flag("drain-timeout", "Seconds that SIGTERM waits for callers to leave.", OPERATIONS)
]
AllowOrigin: TypeAlias = Annotated[
    str,
    flag(
        "allow-origin", "Other sites whose pages may call the gateway, joined by commas.", _ACCESS
    ),
]
Token: TypeAlias = Annotated[
    str | None,
    flag("token", "Callers must show this, or one of several joined by commas.", _ACCESS),
]
TlsCert: TypeAlias = Annotated[str | None, flag("tls-cert", "This server's certificate.", _ACCESS)]
TlsKey: TypeAlias = Annotated[str | None, flag("tls-key", "Its private key.", _ACCESS)]
TlsClientCa: TypeAlias = Annotated[
    str | None,
    flag("tls-client-ca", "Callers must show a certificate from this authority.", _ACCESS),
]
TlsCa: TypeAlias = Annotated[
    str | None, flag("tls-ca", "Call other services over TLS, trusting this authority.", _ACCESS)
]
TlsServerName: TypeAlias = Annotated[
    str | None, flag("tls-server-name", "What their certificates name, if not their host.", _ACCESS)
]


def with_overrides(command: Callable[..., None]) -> Callable[..., None]:
    """Replaces a command's parameter `overrides` with a flag for each of that class's fields."""

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        others = {name: value for name, value in arguments.items() if name not in flags}
        command(**others, overrides=overrides_in(arguments))

    flags = {
        field.name: Parameter(field.name, Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for field, kind in zip(fields(Overrides), _OVERRIDE_FLAGS, strict=True)
    }
    own = [p for p in signature(command).parameters.values() if p.name != "overrides"]
    with_flags.__signature__ = Signature([*own, *flags.values()])  # type: ignore[attr-defined]
    with_flags.__annotations__ = {p.name: p.annotation for p in [*own, *flags.values()]}
    return with_flags


def overrides_in(arguments: Mapping[str, Any]) -> Overrides:
    """The `Overrides` among a command's arguments."""
    return Overrides(**{field.name: arguments[field.name] for field in fields(Overrides)})


def access_in(arguments: Mapping[str, Any]) -> AccessSettings:
    return AccessSettings(
        **{field.name: arguments.get(field.name) for field in fields(AccessSettings)}
    )


def outgoing_tls(arguments: Mapping[str, Any]) -> Tls | None:
    """The TLS settings for a server's calls to another. It presents its own certificate."""
    if not arguments["tls_ca"]:
        return None
    names = ("tls_ca", "tls_cert", "tls_key", "tls_server_name")
    return Tls(*(arguments[name] for name in names))
