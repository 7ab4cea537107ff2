"""Services that run as child processes, and never outlive their parent."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import Future, as_completed
from typing import IO, Self

from antiphon.errors import StartupError

_STOP_TIMEOUT = 5  # seconds


# What must not reach services that only this process will call.
_PUBLIC_ONLY = (
    *("ANTIPHON_TOKEN", "ANTIPHON_KEYS", "ANTIPHON_SERVICE_TOKEN", "ANTIPHON_TLS"),
    *("ANTIPHON_METRICS_PORT", "ANTIPHON_CODEC="),
)


class LocalServices:
    """Runs `antiphon serve NAME`, or `antiphon gateway`, for each name, with its flags.

    Where there are several of a service, the later ones have a number, as in "lm 2".

    A child writes lines of JSON on its standard output. Each time that all the services have
    written their demands for memory, each is sent the whole list. Then each child reports its
    addresses or its error. It exits when its standard input closes, as it does if the parent dies.
    """

    def __init__(
        self,
        services: Mapping[str, Mapping[str, object]],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._reports: dict[str, Future[dict[str, str]]] = {}
        self.stop = weakref.finalize(self, _stop, self.processes, os.getpid())
        exchange = _DemandExchange([name for name in services if name != "gateway"])
        for name, flags in services.items():
            command = [name] if name == "gateway" else ["serve", name.split()[0], "--shares-device"]
            options = [
                f"--{flag}" if value is True else f"--{flag}={value}"
                for flag, value in flags.items()
                if value is not None and value is not False
            ]
            self.processes[name] = process = subprocess.Popen(
                [*antiphon_command(), *command, "--child", *options],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the parent, which then stops its children
            )
            report = self._reports.setdefault(name, Future())
            threading.Thread(
                target=_await_report, args=(name, process, exchange, report), daemon=True
            ).start()

    @classmethod
    def on_loopback(cls, services: Mapping[str, Mapping[str, object]]) -> Self:
        """Services that only this process will call, on any free ports."""
        own = {"host": "127.0.0.1", "codec-port": 0, "lm-port": 0, "log-level": "warning"}
        kept = {k: v for k, v in os.environ.items() if not f"{k}=".startswith(_PUBLIC_ONLY)}
        return cls({name: {**flags, **own} for name, flags in services.items()}, kept)

    @classmethod
    def private(cls, flags: Mapping[str, object], names: tuple[str, ...] = ("codec", "lm")) -> Self:
        """As `on_loopback`, for one model."""
        return cls.on_loopback(dict.fromkeys(names, flags))

    def addresses(self, port: str = "address") -> dict[str, str]:
        """Waits until every service is warm. If one cannot start, stops all and says why.

        `port` may also be "metrics", for services that have that one.
        """
        try:
            for report in as_completed(self._reports.values()):
                report.result()
        except BaseException:
            self.stop()
            raise
        return {name: report.result()[port] for name, report in self._reports.items()}


def antiphon_command() -> list[str]:
    if not importlib.util.find_spec("antiphon_cli"):
        raise StartupError(
            "running a model needs the servers, and only the client is installed. Give the "
            "addresses of running services, or install all of Antiphon: pip install . in its "
            "repository"
        )
    return [sys.executable, "-P", "-m", "antiphon_cli"]


class _DemandExchange:
    """Passes the services' demands round, so that all of them make the same memory plan."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._arrived: dict[str, tuple[object, IO[bytes]]] = {}
        self._lock = threading.Lock()

    def add(self, name: str, demand: object, pipe: IO[bytes]) -> None:
        with self._lock:
            self._arrived[name] = (demand, pipe)
            if len(self._arrived) < len(self._names):
                return
            arrived, self._arrived = self._arrived, {}
        line = json.dumps([arrived[name][0] for name in self._names]) + "\n"
        for _, pipe in arrived.values():
            with contextlib.suppress(OSError, ValueError):  # it has died, or been stopped
                os.write(pipe.fileno(), line.encode())


def _await_report(
    name: str,
    process: "subprocess.Popen[bytes]",
    exchange: _DemandExchange,
    report: "Future[dict[str, str]]",
) -> None:
    assert process.stdin is not None and process.stdout is not None
    with process.stdout as lines:
        for message in (json.loads(line) for line in lines if line.startswith(b'{"')):
            if "demand" not in message:
                break
            exchange.add(name, message["demand"], process.stdin)
        else:
            message = {"error": describe_exit(name, process.wait())}
    if "error" in message:
        report.set_exception(StartupError(message["error"]))
    else:
        report.set_result(message)


def describe_exit(name: str, status: int) -> str:
    if status == -9:
        return f"the {name} service was killed, which usually means that memory ran out"
    return f"the {name} service exited with status {status}"


def _stop(processes: "dict[str, subprocess.Popen[bytes]]", parent: int) -> None:
    if os.getpid() != parent:  # a fork, whose end is not theirs
        return
    for process in processes.values():
        assert process.stdin is not None
        process.stdin.close()
    for process in processes.values():
        try:
            process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
