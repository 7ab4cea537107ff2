"""Runs the services, and perhaps the gateway, as children of `antiphon serve`."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from queue import SimpleQueue
from typing import Any

from antiphon.errors import Error
from antiphon.hosting.local import LocalServices, describe_exit
from antiphon.hosting.models import addresses_of, plan_services
from antiphon.transport.addresses import join_address
from antiphon_runtime.access.keys import new_secret
from antiphon_runtime.serving.logs import announce, configure_logging
from antiphon_runtime.serving.signals import ignore_hang_ups

_GATEWAYS_FLAGS = (
    "host", "allow-origin", "drain-timeout", "log-level", "tls-cert", "tls-key", "tls-ca",
    "tls-server-name", "no-auth",
)  # fmt: skip


def supervise(
    arguments: Mapping[str, Any], models: list[str], agent_flags: Mapping[str, object]
) -> None:
    """Runs until it is told to stop, or until any child dies. SIGTERM lets them drain."""
    own = {name: value for name, value in arguments.items() if name not in agent_flags}
    flags = {name.replace("_", "-"): value for name, value in own.items()}
    environment = {name: value for name, value in os.environ.items() if name != "ANTIPHON_WEB"}
    # Secrets go in variables, as anyone on the machine can read a child's flags.
    token, keys, service_token = (flags.pop(name) for name in ("token", "keys", "service-token"))
    inner = service_token or (new_secret() if keys else None)  # what the children show each other
    for name in ("TOKEN", "KEYS", "SERVICE_TOKEN"):
        environment.pop(f"ANTIPHON_{name}", None)
    environment |= {"ANTIPHON_SERVICE_TOKEN": inner} if inner else {}
    environment |= {f"ANTIPHON_{name.upper()}": str(value) for name, value in agent_flags.items()}
    has_web, metrics = flags.pop("web"), flags["metrics-port"]
    flags["tls-ca"] = flags["tls-ca"] or flags["tls-client-ca"]
    configure_logging("serve", flags["log-level"])
    groups: list[LocalServices] = []
    exits: SimpleQueue[str] = SimpleQueue()

    def watch(name: str, process: "subprocess.Popen[bytes]") -> None:
        exits.put(describe_exit(name, process.wait()))

    def start(children: Mapping[str, Mapping[str, object]], *tokens: str | None) -> dict[str, str]:
        accepted = {"ANTIPHON_TOKEN": ",".join(filter(None, tokens))} if any(tokens) else {}
        groups.append(group := LocalServices(children, environment | accepted))
        addresses = group.addresses()
        for child in group.processes.items():
            threading.Thread(target=watch, args=child, daemon=True).start()
        return {name: _reachable(address) for name, address in addresses.items()}

    def drain(*_: object) -> None:
        processes = [process for group in groups for process in group.processes.values()]
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()
        sys.exit(0)

    def pass_on(number: int, _: object) -> None:
        for process in [process for group in groups for process in group.processes.values()]:
            process.send_signal(number)

    ignore_hang_ups()  # which the children inherit, until they can act on it
    signal.signal(signal.SIGINT, lambda *_: sys.exit(0))
    signal.signal(signal.SIGTERM, drain)
    try:
        # A caller's key for the gateway must not open the services behind it.
        own_keys = {"keys": None if has_web else keys}
        addresses = start(
            _flags_of_services(flags | own_keys, models), (token or keys) and inner, token
        )
        services = {service: addresses_of(service, addresses) for service in ("codec", "lm")}
        _report(f"Ready: --codec {services['codec']} --lm {services['lm']}", **services)
        if has_web:
            own = {"port": flags["web-port"], "metrics-port": metrics and metrics + 2, "keys": keys}
            gateway = {name: flags[name] for name in _GATEWAYS_FLAGS} | services | own
            url = start({"gateway": gateway}, token)["gateway"]
            _report(f"Open {url}", url=url)
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, pass_on)
        raise Error(exits.get())
    finally:
        for group in groups:
            group.stop()


def _report(line: str, **fields: str) -> None:
    """Logs a line that scripts wait for, and prints it too unless that would land in the log."""
    announce(line, **fields)
    with contextlib.suppress(AttributeError, OSError):  # there is no output, or no reader
        if not os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno()):
            os.write(sys.stdout.fileno(), f"{line}\n".encode())


def _flags_of_services(flags: Mapping[str, Any], models: list[str]) -> dict[str, dict[str, Any]]:
    """Gives each service its model and its ports.

    After the first LM's port come the other LMs', and then any further codecs'. Their metrics ports
    follow in the same order, after those of the first codec, the first LM and the gateway.
    """
    plan = plan_services(models)
    further = sorted(
        plan.keys() - {"codec", "lm"}, key=lambda name: (name[0] != "l", len(name), name)
    )
    first_port, metrics = flags["lm-port"], flags["metrics-port"]
    ports = {"codec": flags["codec-port"]}
    ports |= {name: first_port and first_port + n for n, name in enumerate(["lm", *further])}
    probes = {name: metrics and metrics + n for n, name in enumerate(["codec", "lm", "", *further])}
    listening = {
        n: _reachable(join_address(flags["host"], port)) for n, port in ports.items() if port
    }
    shared = {"codec": flags["codec"] or addresses_of("codec", listening) or None}  # for Converse
    return {
        name: {**flags, **shared, "model": model, "metrics-port": probes[name]}
        | {f"{name.split()[0]}-port": ports[name]}
        for name, model in plan.items()
    }


def _reachable(address: str) -> str:
    return re.sub(r"(?<![\d.])0\.0\.0\.0:", "127.0.0.1:", address).replace("[::]", "[::1]")
