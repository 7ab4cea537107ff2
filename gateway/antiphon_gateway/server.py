"""The gateway's life: its ports, its one process or its workers, and its drain."""

import asyncio
import contextlib
import signal
from collections.abc import Callable

from antiphon.transport.addresses import join_address
from antiphon_gateway.http_site import Site
from antiphon_gateway.settings import GatewaySettings
from antiphon_gateway.token_check import TokenCheck
from antiphon_gateway.workers import Workers
from antiphon_runtime.serving.listening import listen
from antiphon_runtime.serving.probes import serving_probes
from antiphon_runtime.serving.signals import on_signal


async def serve(settings: GatewaySettings, on_ready: Callable[[str], None]) -> None:
    """Runs the gateway, and calls `on_ready` with its URL.

    SIGINT stops it at once. After SIGTERM, open requests get `drain_timeout` to finish.
    """
    server = Site(settings) if settings.workers == 1 else Workers(settings)
    on_signal(signal.SIGINT, lambda: server.stop(0))
    on_signal(signal.SIGTERM, lambda: server.stop(settings.drain_timeout))
    async with contextlib.AsyncExitStack() as stack:
        listener = stack.enter_context(listen(settings.host, settings.port))
        address = join_address(settings.host, listener.getsockname()[1])
        if settings.metrics_port is not None:
            check = TokenCheck(await stack.enter_async_context(settings.connect()))
            await check.run_once()
            stack.callback(asyncio.create_task(check.keep_running()).cancel)
            probes = serving_probes(
                settings.host,
                settings.metrics_port,
                server.registry,
                is_live=lambda: True,
                is_ready=lambda: server.is_ready and check.passes,
                update_metrics=server.update_metrics if isinstance(server, Workers) else None,
            )
            await stack.enter_async_context(probes)
        scheme = "https" if settings.access.tls_cert else "http"
        await server.run(listener, lambda: on_ready(f"{scheme}://{address}"))
