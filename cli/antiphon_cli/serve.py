"""`antiphon serve`: one service in this process, or both as its children."""

import signal
import sys
import threading
from dataclasses import fields, replace
from queue import SimpleQueue
from typing import Annotated, Literal

from typer import Argument, Context, Option

from antiphon.errors import Error, StartupError
from antiphon.local import LocalServices, describe_exit
from antiphon.options import Precision
from antiphon_cli import server_options
from antiphon_cli.server_options import flag
from antiphon_cli.service_process import run_service
from antiphon_cli.terminal import note
from antiphon_runtime.settings import DEFAULT_MODEL, Settings


def serve(
    context: Context,
    service: Annotated[
        Literal["codec", "lm"] | None, Argument(help="Run only this service. Default: both.")
    ] = None,
    model: server_options.Model = DEFAULT_MODEL,
    host: Annotated[
        str, flag("host", "Listen here; 0.0.0.0 opens to the network.")
    ] = Settings.host,
    codec_port: Annotated[int, flag("codec-port", "0 takes any free port.")] = 50051,
    lm_port: Annotated[int, flag("lm-port", "0 takes any free port.")] = 50052,
    slots: Annotated[
        int | None, flag("slots", "Callers at once. Default: what memory allows.")
    ] = None,
    precision: Annotated[Precision, flag("precision", "Of the LM; float32 is exact.")] = "auto",
    codec_precision: server_options.CodecPrecision = "float32",
    device: server_options.Device = Settings.device,
    cpu_offload: Annotated[
        bool, flag("cpu-offload", "Run the LM's layers that do not fit the GPU on the CPU.")
    ] = False,
    device_memory: Annotated[
        float | None, flag("device-memory", "GB of the device for the LM. Default: what is free.")
    ] = None,
    prompt_cache: server_options.PromptCache = Settings.prompt_cache,
    idle_timeout: Annotated[
        float, flag("idle-timeout", "Seconds until a silent caller loses its slot.")
    ] = Settings.idle_timeout,
    revision: server_options.Revision = None,
    config_file: server_options.ConfigFile = None,
    lm_file: server_options.LmFile = None,
    mimi_file: server_options.MimiFile = None,
    mimi_config_file: server_options.MimiConfigFile = None,
    tokenizer_file: server_options.TokenizerFile = None,
    lora_file: server_options.LoraFile = None,
    full_window: Annotated[bool, Option("--full-window", hidden=True)] = False,
    child: Annotated[bool, Option("--child", hidden=True)] = False,
) -> None:
    """Serve a model: the codec service and the LM service, each in a process of its own."""
    arguments = context.params
    lm = Settings(
        **{
            field.name: arguments[field.name]
            for field in fields(Settings)
            if field.name in arguments
        },
        port=lm_port,
        overrides=server_options.overrides_in(arguments),
    )
    settings = {"lm": lm, "codec": replace(lm, port=codec_port, precision=codec_precision)}
    if service is not None:
        run_service(service, settings[service], child)
    if codec_port == lm_port != 0:
        raise StartupError(f"the services cannot share port {lm_port}; give each its own")
    _supervise({name.replace("_", "-"): value for name, value in arguments.items()})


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
