"""Time limits and errors for Xet, the store from which the hub's client takes large files.

Xet's client ignores the hub's time limit: it would try a silent connection six times, for five
minutes each. It tells its errors apart only by their text.
"""

import os
import re

from antiphon_runtime.checkpoint.hub_errors import Failure

_TRIES = 2


def limit_waits(seconds: float) -> None:
    """Has a request fail after that long without a byte, unless Xet's own variables are set."""
    each = f"{int(1000 * seconds / _TRIES)}ms"
    limits = {
        "CONNECT_TIMEOUT": each,
        "READ_TIMEOUT": each,
        "RETRY_MAX_ATTEMPTS": str(_TRIES - 1),
        "RETRY_BASE_DELAY": "500ms",
    }
    for name, value in limits.items():
        os.environ.setdefault(f"HF_XET_CLIENT_{name}", value)


def diagnose(error: Exception) -> tuple[Failure, str] | None:
    """The kind and the reason, if this is a failed request to the store."""
    if status := re.search(r"HTTP status \w+ error \((\d+)", str(error)):
        return Failure.of_status(int(status[1])), f"HTTP {status[1]} from its Xet store"
    if re.search("error (sending request|decoding response body)", str(error)):
        return Failure.STALLED, "its Xet store stopped sending, or cannot be reached"
    return None
