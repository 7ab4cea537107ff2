"""`antiphon gateway`: the web page and the protocols of existing clients."""

import asyncio
import os
from typing import Annotated, Any

from typer import Option

from antiphon import __version__
from antiphon.errors import Error
from antiphon_cli.commands import options, server_options
from antiphon_cli.processes.child import Parent
from antiphon_gateway.settings import GatewaySettings
from antiphon_runtime.access.keyring import check_closed
from antiphon_runtime.serving.logs import announce, configure_logging
from antiphon_runtime.serving.signals import ignore_hang_ups
from antiphon_runtime.settings import AccessSettings


@server_options.with_agent_flags
@server_options.with_access
@server_options.with_flags(
    "limits",
    GatewaySettings,
    max_upload={"help": "MB in a request.", "min": 0.001, "max": 1e6},
    max_duration={"help": "Seconds of audio in an upload.", "min": 0},
    max_uploads={"help": "At once, in each worker.", "min": 1},
    request_timeout={
        "help": "Seconds for a request's header, and for a stall in its body.",
        "min": 0.1,
        "max": 3600,
    },
    workers={"help": "Processes; one fills a core.", "min": 1, "max": 256},
    metrics_port={"help": "For probes and metrics.", "panel": server_options.OPERATIONS},
)
def gateway(
    codec: options.CodecAddress = None,
    lm: options.LmAddress = None,
    host: server_options.Host = GatewaySettings.host,
    port: Annotated[
        int, Option(envvar="ANTIPHON_WEB_PORT", help="0 takes any free port.")
    ] = GatewaySettings.port,
    allow_origin: server_options.AllowOrigin = "",
    drain_timeout: server_options.DrainTimeout = GatewaySettings.drain_timeout,
    log_level: server_options.Logging = "info",
    child: Annotated[bool, Option("--child", hidden=True)] = False,
    *,
    limits: dict[str, Any],
    access_flags: dict[str, Any],
    agent_flags: dict[str, Any],
) -> None:
    """Serve a web page, and the protocols of Moshi's, Pocket TTS's and OpenAI's clients."""
    from antiphon_gateway.server import serve

    def on_ready(url: str) -> None:
        if parent:
            parent.tell(address=url)
        else:
            announce(f"Serving the gateway on {url}; Antiphon {__version__}", url=url)

    parent = Parent() if child else None
    configure_logging("gateway", log_level)
    ignore_hang_ups()
    origins = tuple(origin.strip() for origin in allow_origin.split(",") if origin.strip())
    own: Any = {"origins": origins, "chat_key": os.environ.get("ANTIPHON_CHAT_KEY")} | agent_flags
    try:
        check_closed(host, access := AccessSettings(**access_flags))
        settings = GatewaySettings(
            codec, lm, host, port, access=access, drain_timeout=drain_timeout, **limits, **own
        )
        asyncio.run(serve(settings, on_ready))
    except Error as error:
        if not parent:
            raise
        parent.tell(error=str(error))
