"""`antiphon serve`: one service in this process, or both as its children."""

import os
from dataclasses import replace
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from antiphon.errors import InvalidInput, StartupError
from antiphon_cli.commands import server_options
from antiphon_cli.commands.default_model import check_default_suits
from antiphon_cli.commands.server_options import flag
from antiphon_cli.processes.child import Parent
from antiphon_cli.processes.service import run_service
from antiphon_cli.processes.supervisor import supervise
from antiphon_gateway.settings import GatewaySettings
from antiphon_runtime.access.keyring import Keyring, check_closed
from antiphon_runtime.settings import DEFAULT_MODEL, AccessSettings, Overrides, Settings


@server_options.with_agent_flags
@server_options.with_overrides
@server_options.with_access
@server_options.with_flags(
    "running",
    Settings,
    slots="Callers at once. Default: those that stay on time.",
    reserved_slots="That files leave to live callers. Default: a quarter.",
    precision="Of the LM; float32 is exact.",
    cpu_offload="Run the LM's layers that do not fit the GPU on the CPU.",
    device_memory="GB of the device for the LM. Default: what is free.",
    language="A text-to-speech model's, such as cs, if it does not say.",
    idle_timeout="Seconds until a silent caller loses its slot.",
    codec="The codec service that the LM's Converse uses.",
)
@server_options.with_flags(
    "operations",
    Settings,
    server_options.OPERATIONS,
    metrics_port="For probes and metrics. With both services, the LM takes the next.",
    stuck_after="Liveness fails if one step takes this many seconds.",
    history="Seconds that a resumed call replays; at least the window.",
)
def serve(
    context: Context,
    service: Annotated[
        Literal["codec", "lm"] | None, Argument(help="Run only this service. Default: both.")
    ] = None,
    model: Annotated[
        list[str] | None,
        flag(
            "model",
            "A folder, file or hub id; repeat for more. On a CPU, try `kyutai/stt-1b-en_fr` to "
            "transcribe, `kyutai/pocket-tts` to speak, or `demo` to talk. Default: Moshi 7B, a "
            "16 GB download that needs a GPU.",
        ),
    ] = None,
    host: server_options.Host = Settings.host,
    codec_port: Annotated[int, flag("codec-port", "0 takes any free port.")] = 50051,
    lm_port: Annotated[int, flag("lm-port", "Of the first LM; 0 takes any free port.")] = 50052,
    web: Annotated[bool, flag("web", "Run the gateway too, with its web page.")] = False,
    web_port: Annotated[int, flag("web-port", "The gateway's; 0 takes any free port.")] = 8998,
    codec_precision: server_options.CodecPrecision = "auto",
    device: server_options.Device = Settings.device,
    prompt_cache: server_options.PromptCache = Settings.prompt_cache,
    drain_timeout: server_options.DrainTimeout = Settings.drain_timeout,
    log_level: server_options.Logging = "info",
    allow_origin: server_options.AllowOrigin = "",
    tls_client_ca: Annotated[
        str | None,
        flag(
            "tls-client-ca",
            "Callers must show a certificate from this authority.",
            server_options.ACCESS,
        ),
    ] = None,
    full_window: Annotated[bool, Option("--full-window", hidden=True)] = False,
    child: Annotated[bool, Option("--child", hidden=True)] = False,
    shares_device: Annotated[bool, Option("--shares-device", hidden=True)] = False,
    *,
    running: dict[str, Any],
    operations: dict[str, Any],
    overrides: dict[str, Any],
    access_flags: dict[str, Any],
    agent_flags: dict[str, Any],
) -> None:
    """Serve a model, or several: the codec service and each LM service in a process of its own."""
    models = _models(model) if model else [DEFAULT_MODEL]
    access = AccessSettings(tls_client_ca=tls_client_ca, **access_flags)
    if web and access.tls_cert and not (access.tls_ca or tls_client_ca):
        raise InvalidInput(
            "with TLS, --web needs --tls-ca, by which the gateway trusts the services"
        )
    lm = Settings(
        *(models[0], host, lm_port),
        device=device,
        drain_timeout=drain_timeout,
        access=access,
        overrides=Overrides(**overrides),
        prompt_cache=prompt_cache,
        full_window=full_window,
        **running | operations,
    )
    settings = {"lm": lm, "codec": replace(lm, port=codec_port, precision=codec_precision)}
    if service is not None and web:
        raise InvalidInput("--web goes with both services; for one, run `antiphon gateway` apart")
    for name in () if web else agent_flags:  # its variable may be set for a gateway elsewhere
        if f"ANTIPHON_{name.upper()}" not in os.environ:
            raise InvalidInput(f"--{name.replace('_', '-')} is for the gateway; add --web")
    GatewaySettings(**agent_flags)  # which checks them before any model is loaded
    if len(models) > 1 and (service or overrides):
        raise InvalidInput(
            "one service, a revision and a checkpoint's files each go with one --model"
        )
    if web:  # the gateway asks for no client's certificate
        check_closed(host, replace(access, tls_client_ca=None), "the gateway")
    if not child:
        check_closed(host, access)
        Keyring(access.token, access.keys)  # which reads the file before any model is loaded
    if not model and service != "codec":
        check_default_suits(lm)
    if service is not None:
        run_service(service, settings[service], log_level, Parent(shares_device) if child else None)
    if codec_port == lm_port != 0:
        raise StartupError(f"the services cannot share port {lm_port}; give each its own")
    supervise(context.params, models, agent_flags)


def _models(given: list[str]) -> list[str]:
    """The models to serve. The variable names one, though the parser splits it at spaces."""
    variable = os.environ.get("ANTIPHON_MODEL", "")
    return [variable] if given == variable.split() else given
