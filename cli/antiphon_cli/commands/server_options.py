"""The flags that choose a checkpoint and say how to run it, and their environment variables."""

import functools
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, Literal, TypeAlias, get_type_hints

from typer import Option

from antiphon_gateway.settings import GatewaySettings
from antiphon_runtime.serving.logs import LogLevel
from antiphon_runtime.settings import AccessSettings, Overrides

_Command: TypeAlias = Callable[..., None]
OPERATIONS, ACCESS = "Operations", "Access"  # panels of the help


def flag(name: str, help: str, panel: str | None = None, **more: Any) -> object:
    variable = f"ANTIPHON_{name.upper().replace('-', '_')}"
    return Option(f"--{name}", envvar=variable, help=help, rich_help_panel=panel, **more)


def with_flags(
    group: str, settings: type, panel: str | None = None, **flags: str | Mapping[str, Any]
) -> Callable[[_Command], _Command]:
    """Replaces a command's parameter `group` with a flag for some of the fields of `settings`.

    Each flag is given as its help, or as the arguments of `flag`. Its type and its default are its
    field's. The parameter gets a dictionary of the flags that the user has set.
    """
    types, added = get_type_hints(settings), []
    for name, how in flags.items():
        default = getattr(settings, name)
        usual = {"panel": panel, "show_default": str(default) if default else False}
        own = {"help": how} if isinstance(how, str) else dict(how)
        kind = Annotated[types[name] | None, flag(name.replace("_", "-"), **usual | own)]  # type: ignore[valid-type]
        added.append(Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind))

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def run(**arguments: Any) -> None:
            given = {name: value for name in flags if (value := arguments.pop(name)) is not None}
            command(**arguments, **{group: given})

        kept = [one for one in signature(command).parameters.values() if one.name != group]
        run.__signature__ = Signature(kept + added)  # type: ignore[attr-defined]
        run.__annotations__ = {one.name: one.annotation for one in kept + added}
        return run

    return decorate


with_overrides = with_flags(
    "overrides",
    Overrides,
    "Files in place of the checkpoint's own: a path, hf://owner/repo/file, or a name in it",
    revision={"help": "A branch, tag or commit on the hub.", "panel": None},
    config_file="The config.json.",
    lm_file="The LM's weights.",
    mimi_file="Mimi's weights.",
    mimi_config_file="Mimi's configuration.",
    tokenizer_file="The tokenizer.",
    lora_file="A moshi-finetune LoRA to merge.",
)
with_access = with_flags(
    "access_flags",
    AccessSettings,
    ACCESS,
    token="Callers must show this, or one of several joined by commas.",
    keys="Callers may show a key from this file; see `antiphon keys`.",
    no_auth="Take every caller, even beyond this machine.",
    service_token="To show the services that it calls. Default: the first --token.",
    tls_cert="This server's certificate.",
    tls_key="Its private key.",
    tls_ca="Call other services over TLS, trusting this authority.",
    tls_server_name="What their certificates name, if not their host.",
)
with_agent_flags = with_flags(
    "agent_flags",
    GatewaySettings,
    "The gateway's agent",
    agent="MODULE:FUNCTION, which answers each conversation.",
    agent_timeout={"help": "Seconds that it may keep a caller waiting.", "min": 0.1},
    chat_url="An OpenAI-compatible chat server to answer instead, such as "
    "http://localhost:8000/v1. Its key is ANTIPHON_CHAT_KEY.",
    chat_model="That server's model.",
    chat_prompt="Its system prompt.",
    chat_timeout={"help": "Seconds for each part of a reply.", "min": 0.1},
    record="Keep each call's audio and transcript in this folder.",
    twilio_auth_token="To check signatures, and to transfer calls.",
    twilio_api="The URL of Twilio's REST API, for another region.",
)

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
    LogLevel, flag("log-level", "At info, each stream has a line.", OPERATIONS)
]
DrainTimeout: TypeAlias = Annotated[
    float, flag("drain-timeout", "Seconds that SIGTERM waits for callers to leave.", OPERATIONS)
]
AllowOrigin: TypeAlias = Annotated[
    str,
    flag("allow-origin", "Other sites whose pages may call the gateway, joined by commas.", ACCESS),
]
