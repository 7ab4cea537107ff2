"""Services that run as child processes, and never outlive their parent."""

import json
import os
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping
from concurrent.futures import Future, as_completed
from typing import Self

from antiphon.errors import StartupError

_STOP_TIMEOUT = 5  # seconds


# What must not reach services that only this process will call.
_PUBLIC_ONLY = ("ANTIPHON_TOKEN", "ANTIPHON_TLS", "ANTIPHON_METRICS_PORT", "ANTIPHON_CODEC=")


class LocalServices:
    """Runs `antiphon serve NAME`, or `antiphon gateway`, for each name, with its flags.

    A child reports on its standard output, and exits when its standard input closes, which it does
    however the parent dies.
    """

    def __init__(
        self,
        services: Mapping[str, Mapping[str, object]],
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._reports: dict[str, Future[dict[str, str]]] = {}
        self.stop = weakref.finalize(self, _stop, self.processes)
        for name, flags in services.items():
            command = [name] if name == "gateway" else ["serve", name]
            options = [
                f"--{flag}" if value is True else f"--{flag}={value}"
                for flag, value in flags.items()
                if value is not None and value is not False
            ]
            self.processes[name] = process = subprocess.Popen(
                [sys.executable, "-P", "-m", "antiphon_cli", *command, "--child", *options],
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C is for the parent, which then stops its children
            )
            report = self._reports.setdefault(name, Future())
            threading.Thread(
                target=_await_report, args=(name, process, report), daemon=True
            ).start()

    @classmethod
    def private(cls, flags: Mapping[str, object], names: tuple[str, ...] = ("codec", "lm")) -> Self:
        """On loopback, and on any free ports."""
        own = {"host": "127.0.0.1", "codec-port": 0, "lm-port": 0, "log-level": "warning"}
        kept = {k: v for k, v in os.environ.items() if not f"{k}=".startswith(_PUBLIC_ONLY)}
        return cls({name: {**flags, **own} for name in names}, kept)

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


def _await_report(
    name: str, process: "subprocess.Popen[bytes]", report: "Future[dict[str, str]]"
) -> None:
    assert process.stdout is not None
    with process.stdout as lines:
        line = next((line for line in lines if line.startswith(b'{"')), None)
    if line is None:
        report.set_exception(StartupError(describe_exit(name, process.wait())))
    elif "error" in (message := json.loads(line)):
        report.set_exception(StartupError(message["error"]))
    else:
        report.set_result(message)


def describe_exit(name: str, status: int) -> str:
    if status == -9:
        return f"the {name} service was killed, which usually means that memory ran out"
    return f"the {name} service exited with status {status}"


def _stop(processes: "dict[str, subprocess.Popen[bytes]]") -> None:
    for process in processes.values():
        assert process.stdin is not None
        process.stdin.close()
    for process in processes.values():
        try:
            process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
