"""A server's log: one JSON object a line, or plain text on a terminal."""

import json
import logging
import os
import sys
import threading
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from antiphon import tracing
from antiphon.printable import printable
from antiphon_runtime.exiting import clean_ups

LogLevel: TypeAlias = Literal["debug", "info", "warning", "error"]

current_call: ContextVar[str] = ContextVar("current_call")  # its id goes in every line
_announcements = logging.getLogger(f"{__name__}.announcements")


def configure_logging(service: str, level: LogLevel) -> None:
    """Logs Antiphon's packages at `level`, to stderr, and names the service in any traces.

    Other libraries log only warnings, because their request logs can hold tokens.
    """
    handler, as_json = logging.StreamHandler(), not sys.stderr.isatty()
    handler.setFormatter(_Formatter(service, as_json))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    for package in ("", "_runtime", "_codec", "_lm", "_gateway", "_cli"):
        logging.getLogger(f"antiphon{package}").setLevel(level.upper())
    _announcements.setLevel(logging.INFO)
    tracing.name_service(service)
    clean_ups.add(tracing.flush)
    if as_json:
        _log_what_would_be_printed()


def announce(message: str, **fields: str) -> None:
    """Says where a server can be reached, at any log level."""
    if sys.stderr.isatty():
        print(printable(message), file=sys.stderr, flush=True)
    else:
        _announcements.info(message, extra={"fields": fields})


def _log_what_would_be_printed() -> None:
    """Keeps warnings and stray tracebacks from breaking a log of JSON lines."""

    def uncaught(error: BaseException | None) -> None:
        if not isinstance(error, SystemExit):
            logging.getLogger(__name__).error("uncaught exception", exc_info=error)

    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: uncaught(error)
    sys.unraisablehook = lambda report: uncaught(report.exc_value)
    threading.excepthook = lambda report: uncaught(report.exc_value)
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its C core writes plain text


class _Formatter(logging.Formatter):
    """Formats a record, with the values in its `fields`, as JSON or as a line of text."""

    def __init__(self, service: str, as_json: bool) -> None:
        super().__init__()
        self._service = service
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "service": self._service, "level": record.levelname.lower()}
        fields = {"call_id": call_id} if (call_id := current_call.get(None)) else {}
        fields |= getattr(record, "fields", {})
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            fields |= {"trace": trace} if trace else {}
            return json.dumps(head | {"message": record.getMessage()} | fields)
        pairs = (f"{name}={value}" for name, value in fields.items())
        line = " ".join([*head.values(), record.getMessage(), *pairs]).replace("\n", " ")
        return printable(line + (trace and f"\n{trace}"))
