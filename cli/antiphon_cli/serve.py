"""`antiphon serve`: one service in this process, or both as its children."""

import signal
import sys
import threading
from queue import SimpleQueue
from typing import Annotated, Literal

from typer import Argument, Option

from antiphon.errors import Error, StartupError
from antiphon.local import LocalServices, describe_exit
from antiphon.options import Precision
from antiphon_cli.service_process import run_service
from antiphon_cli.terminal import note
from antiphon_runtime.settings import DEFAULT_MODEL, Settings


def _flag(name: str, help: str) -> object:
    return Option(f"--{name}", envvar=f"ANTIPHON_{name.upper().replace('-', '_')}", help=help)


def serve(
    service: Annotated[
        Literal["codec", "lm"] | None, Argument(help="Run only this service. Default: both.")
    ] = None,
    model: Annotated[str, _flag("model", "A checkpoint's folder or hub id.")] = DEFAULT_MODEL,
    host: Annotated[
        str, _flag("host", "Listen here; 0.0.0.0 opens to the network.")
    ] = Settings.host,
    codec_port: Annotated[int, _flag("codec-port", "0 takes any free port.")] = 50051,
    lm_port: Annotated[int, _flag("lm-port", "0 takes any free port.")] = 50052,
    slots: Annotated[
        int | None, _flag("slots", "Callers at once. Default: what memory allows.")
    ] = None,
    precision: Annotated[Precision, _flag("precision", "Of the LM; float32 is exact.")] = "auto",
    codec_precision: Annotated[
        Literal["float32", "bfloat16"], _flag("codec-precision", "Rounding changes some codes.")
    ] = "float32",
    device: Annotated[str, _flag("device", "auto, cpu, cuda or cuda:N.")] = Settings.device,
    idle_timeout: Annotated[
        float, _flag("idle-timeout", "Seconds until a silent caller loses its slot.")
    ] = Settings.idle_timeout,
    child: Annotated[bool, Option("--child", hidden=True)] = False,
) -> None:
    """Serve a model: the codec service and the LM service, each in a process of its own."""
    settings = {
        "codec": Settings(model, host, codec_port, slots, codec_precision, device, idle_timeout),
        "lm": Settings(model, host, lm_port, slots, precision, device, idle_timeout),
    }
    if service is not None:
        run_service(service, settings[service], child)
    if codec_port == lm_port != 0:
        raise StartupError(f"the services cannot share port {lm_port}; give each its own")
    _supervise(
        {
            "model": model,
            "host": host,
            "codec-port": codec_port,
            "lm-port": lm_port,
            "slots": slots,
            "precision": precision,
            "codec-precision": codec_precision,
            "device": device,
            "idle-timeout": idle_timeout,
        }
    )


def _supervise(flags: dict[str, object]) -> None:
    """Runs both services until told to stop, or until either dies."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit(0))
    services = LocalServices(("codec", "lm"), flags)
    exits: SimpleQueue[str] = SimpleQueue()

    def watch(name: str) -> None:
        exits.put(describe_exit(name, services.processes[name].wait()))

    try:
        addresses = services.addresses()
        note(f"Ready: --codec {addresses['codec']} --lm {addresses['lm']}")
        for name in addresses:
            threading.Thread(target=watch, args=(name,), daemon=True).start()
        raise Error(exits.get())
    finally:
        services.stop()
