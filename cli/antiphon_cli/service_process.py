"""The life of a process that runs one service."""

import asyncio
import importlib
import json
import logging
import os
import signal
import sys
import threading
import traceback
from typing import TYPE_CHECKING, NoReturn

from antiphon.errors import Error
from antiphon_cli.terminal import note, report_error
from antiphon_runtime.settings import Settings

if TYPE_CHECKING:
    from antiphon_runtime.server import Service

# By the service's name, and whether the model is Pocket TTS.
_SERVICES = {
    ("codec", False): ("antiphon_codec.service", "CodecService"),
    ("codec", True): ("antiphon_codec.pocket.service", "LatentCodecService"),
    ("lm", False): ("antiphon_lm.service", "LmService"),
    ("lm", True): ("antiphon_lm.pocket.service", "TtsService"),
}


def run_service(name: str, settings: Settings, child: bool) -> NoReturn:
    """Serves until SIGINT or SIGTERM. A child also follows `antiphon.local`'s protocol."""
    if child:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    # By default idle compute threads spin for milliseconds, on cores that the other service needs.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if sys.platform == "linux":  # torch asks for huge pages: faster to fill, and to stream from
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    logging.basicConfig(format=f"%(asctime)s {name} %(levelname)s %(message)s")
    status = 1
    try:
        asyncio.run(_serve(name, _create(name, settings), child))
        status = 0
    except Error as error:
        if child:
            _tell_parent(error=str(error))
        else:
            report_error(error)
    except Exception:
        traceback.print_exc()
    # The model thread may be deep in a download or a step, and cannot be unwound.
    os._exit(status)


def _create(name: str, settings: Settings) -> "Service":
    """Imports only the one service that is needed."""
    from antiphon_runtime.checkpoint.pocket import is_pocket_tts

    module, service = _SERVICES[name, is_pocket_tts(settings.model)]
    created: Service = getattr(importlib.import_module(module), service)(settings)
    return created


async def _serve(name: str, service: "Service", child: bool) -> None:
    from antiphon_runtime.server import serving

    async def serve_forever() -> None:
        async with serving(service) as address:
            note(f"Serving {name} on {address}: {service.summary()}")
            if child:
                _tell_parent(address=address)
            await asyncio.Future()

    task = asyncio.create_task(serve_forever())
    for stop in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(stop, task.cancel)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()


def _tell_parent(**message: str) -> None:
    print(json.dumps(message), flush=True)


def _exit_with_parent() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(0)
