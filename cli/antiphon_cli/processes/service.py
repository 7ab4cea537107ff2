"""The life of a process that runs one service."""

import asyncio
import gc
import logging
import os
import signal
import sys
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NoReturn

from antiphon import __version__
from antiphon.errors import Error
from antiphon.tasks import until_first_ends
from antiphon_cli.families import find_family
from antiphon_cli.io.terminal import report_error
from antiphon_cli.processes.child import Parent
from antiphon_runtime.access.keyring import check_closed
from antiphon_runtime.exiting import exit_now
from antiphon_runtime.serving.logs import LogLevel, announce, configure_logging
from antiphon_runtime.serving.signals import ignore_hang_ups, on_signal
from antiphon_runtime.settings import Settings

if TYPE_CHECKING:
    from antiphon_runtime.serving.service import Service

_SERVICES = {"codec": "antiphon_codec.service:CodecService", "lm": "antiphon_lm.service:LmService"}

log = logging.getLogger(__name__)


def run_service(
    name: str, settings: Settings, log_level: LogLevel, parent: Parent | None
) -> NoReturn:
    """SIGINT stops it, and SIGTERM drains it. If its device breaks, it exits with 1."""
    for stop in (signal.SIGINT, signal.SIGTERM):  # until the loop takes them over
        signal.signal(stop, lambda *_: exit_now(0))
    ignore_hang_ups()
    if sys.platform == "linux":  # torch asks for huge pages: faster to fill, and to stream from
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    configure_logging(name, log_level)
    status = 1
    try:
        status = asyncio.run(_serve(name, settings, parent))
    except Error as error:
        if parent:
            parent.tell(error=str(error))
        else:
            report_error(error)
    except Exception:
        log.exception("the %s service failed", name)
    # The model thread may be deep in a download or a step, and cannot be unwound.
    exit_now(status)


def _create(name: str, settings: Settings) -> "Service":
    """Imports only the one service that is needed."""
    gc.disable()  # torch's many objects live for ever, and scanning them slows the start
    family = find_family(name, settings)
    # How long an idle OpenMP thread spins, and so keeps its core from the other service.
    os.environ.setdefault("GOMP_SPINCOUNT", "300" if family.overlaps else "10000")
    created: Service = resolve_name(_SERVICES[name])(settings, family)
    return created


async def _serve(name: str, settings: Settings, parent: Parent | None) -> int:
    check_closed(settings.host, settings.access)
    service, told_to_drain = _create(name, settings), asyncio.Event()
    # Only now, as they import torch.
    from antiphon_runtime.devices.memory import tune_collector_for_streams
    from antiphon_runtime.serving.server import drain, serving

    tune_collector_for_streams()

    async def serve() -> None:
        exchange = parent.exchange_demands if parent and parent.shares_device else None
        async with serving(service, exchange) as addresses:
            summary = f"{service.summary()}; Antiphon {__version__}"
            announce(f"Serving {name} on {addresses['address']}: {summary}")
            if parent:
                parent.tell(**addresses)
            await until_first_ends(told_to_drain.wait(), service.state.batcher.broken.wait())
            await drain(service.state)

    def terminate() -> None:
        if service.state.is_loading:
            task.cancel()
        told_to_drain.set()

    task = asyncio.create_task(serve())
    on_signal(signal.SIGINT, task.cancel)
    on_signal(signal.SIGTERM, terminate)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    return int(service.state.batcher.broken.is_set())
