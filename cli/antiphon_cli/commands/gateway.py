"""`antiphon gateway`: the web page and the protocols of existing clients."""

import asyncio
import os
from typing import Annotated, Any

from typer import Context, Option

from antiphon import __version__
from antiphon.errors import Error
from antiphon_cli.commands import options, server_options
from antiphon_cli.commands.server_options import flag, from_arguments, operations_flag
from antiphon_cli.processes.child import Parent
from antiphon_gateway.settings import GatewaySettings
from antiphon_runtime.access.keyring import check_closed
from antiphon_runtime.serving.logs import announce, configure_logging
from antiphon_runtime.serving.signals import ignore_hang_ups
from antiphon_runtime.settings import AccessSettings


@server_options.with_agent_flags
def gateway(
    context: Context,
    codec: options.CodecAddress = None,
    lm: options.LmAddress = None,
    host: server_options.Host = GatewaySettings.host,
    port: Annotated[
        int, Option(envvar="ANTIPHON_WEB_PORT", help="0 takes any free port.")
    ] = GatewaySettings.port,
    allow_origin: server_options.AllowOrigin = "",
    max_upload: Annotated[
        float, flag("max-upload", "MB in a request.", min=0.001, max=1e6)
    ] = GatewaySettings.max_upload,
    max_duration: Annotated[
        float, flag("max-duration", "Seconds of audio in an upload.", min=0)
    ] = GatewaySettings.max_duration,
    max_uploads: Annotated[
        int, flag("max-uploads", "At once, in each worker.", min=1)
    ] = GatewaySettings.max_uploads,
    request_timeout: Annotated[
        float,
        flag(
            "request-timeout",
            "Seconds for a request's header, and for a stall in its body.",
            min=0.1,
            max=3600,
        ),
    ] = GatewaySettings.request_timeout,
    workers: Annotated[
        int, flag("workers", "Processes; one fills a core.", min=1, max=256)
    ] = GatewaySettings.workers,
    metrics_port: Annotated[
        int | None, operations_flag("metrics-port", "For probes and metrics.")
    ] = None,
    drain_timeout: server_options.DrainTimeout = GatewaySettings.drain_timeout,
    log_level: server_options.Logging = "info",
    token: server_options.Token = None,
    keys: server_options.Keys = None,
    no_auth: server_options.NoAuth = False,
    service_token: server_options.ServiceToken = None,
    tls_cert: server_options.TlsCert = None,
    tls_key: server_options.TlsKey = None,
    tls_ca: server_options.TlsCa = None,
    tls_server_name: server_options.TlsServerName = None,
    child: Annotated[bool, Option("--child", hidden=True)] = False,
    *,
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
    tls = server_options.outgoing_tls(context.params)
    given = {name: value for name, value in context.params.items() if value is not None}
    own = {"origins": origins, "services_tls": tls, "chat_key": os.environ.get("ANTIPHON_CHAT_KEY")}
    try:
        check_closed(host, from_arguments(AccessSettings, context.params))
        settings = from_arguments(GatewaySettings, given, **own, **agent_flags)
        asyncio.run(serve(settings, on_ready))
    except Error as error:
        if not parent:
            raise
        parent.tell(error=str(error))
