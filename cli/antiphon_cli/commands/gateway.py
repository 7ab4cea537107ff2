"""`antiphon gateway`: the web page and the protocols of existing clients."""

import asyncio
from typing import Annotated

from typer import Context, Option

from antiphon import __version__
from antiphon.errors import Error
from antiphon_cli.commands import options, server_options
from antiphon_cli.commands.server_options import OPERATIONS, flag
from antiphon_cli.processes.child import Parent
from antiphon_gateway.settings import GatewaySettings
from antiphon_runtime.serving.logs import announce, configure_logging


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
        float, Option(envvar="ANTIPHON_MAX_UPLOAD", min=0.001, max=1e6, help="MB in a request.")
    ] = GatewaySettings.max_upload,
    max_duration: Annotated[
        float, Option(envvar="ANTIPHON_MAX_DURATION", min=0, help="Seconds of audio in an upload.")
    ] = GatewaySettings.max_duration,
    max_uploads: Annotated[
        int, Option(envvar="ANTIPHON_MAX_UPLOADS", min=1, help="At once, in each worker.")
    ] = GatewaySettings.max_uploads,
    request_timeout: Annotated[
        float,
        Option(
            envvar="ANTIPHON_REQUEST_TIMEOUT",
            min=0.1,
            max=3600,
            help="Seconds for a request's header, and for a stall in its body.",
        ),
    ] = GatewaySettings.request_timeout,
    workers: Annotated[
        int, Option(envvar="ANTIPHON_WORKERS", min=1, max=256, help="Processes; one fills a core.")
    ] = GatewaySettings.workers,
    metrics_port: Annotated[
        int | None, flag("metrics-port", "For probes and metrics.", OPERATIONS)
    ] = None,
    drain_timeout: server_options.DrainTimeout = GatewaySettings.drain_timeout,
    log_level: server_options.Logging = "info",
    token: server_options.Token = None,
    tls_cert: server_options.TlsCert = None,
    tls_key: server_options.TlsKey = None,
    tls_ca: server_options.TlsCa = None,
    tls_server_name: server_options.TlsServerName = None,
    child: Annotated[bool, Option("--child", hidden=True)] = False,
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
    access = server_options.access_in(context.params)
    settings = GatewaySettings(
        codec,
        lm,
        host,
        port,
        metrics_port,
        token=access.token,
        tls_cert=access.tls_cert,
        tls_key=access.tls_key,
        services_tls=server_options.outgoing_tls(context.params),
        origins=tuple(origin.strip() for origin in allow_origin.split(",") if origin.strip()),
        max_upload=max_upload,
        max_duration=max_duration,
        drain_timeout=drain_timeout,
        max_uploads=max_uploads,
        request_timeout=request_timeout,
        workers=workers,
    )
    try:
        asyncio.run(serve(settings, on_ready))
    except Error as error:
        if not parent:
            raise
        parent.tell(error=str(error))
