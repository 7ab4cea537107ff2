"""Each request's key: whether it may call, and what it uses."""

import contextlib
import functools
from collections import defaultdict
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge

from antiphon import Error
from antiphon.calls.tenant import Tenant, is_counted
from antiphon.transport.routing import LmInfo
from antiphon_gateway.call_counts import SharedCallCounts
from antiphon_gateway.errors import Forbidden, Unauthorized
from antiphon_gateway.settings import GatewaySettings
from antiphon_runtime.access.call_counts import CallCounts
from antiphon_runtime.access.keyring import Keyring, may_use
from antiphon_runtime.access.keys import Key


class Accounts:
    """What one worker's requests share."""

    def __init__(self, settings: GatewaySettings, registry: CollectorRegistry) -> None:
        self.keyring = Keyring(settings.access.token, settings.access.keys)
        folder = settings.shared_folder
        self.counts = SharedCallCounts(folder) if folder and settings.access.keys else CallCounts()
        shared: dict[str, Any] = {"namespace": "antiphon_gateway", "registry": registry}
        self.open_calls = Gauge("open_calls", "Those under way.", ["key"], **shared)
        self.ended = Counter("calls", "Those that ended.", ["key", "status"], **shared)
        labels = ["key", "model", "direction"]
        audio = Counter("audio_seconds", "From and to callers.", labels, **shared)
        self.audio = functools.cache(audio.labels)  # which is too slow to call for every frame


class Account(Tenant):
    """One request's."""

    def __init__(self, accounts: Accounts) -> None:
        self.key: Key | None = None
        self._accounts = accounts
        self._is_call = False
        self._held = contextlib.ExitStack()
        self._models: dict[str, LmInfo] = {}  # that it has used
        self._seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._supplied = 0.0  # seconds, in all
        self._discounted: defaultdict[str, float] = defaultdict(float)  # of those, by model

    def sign_in(self, secret: str | None) -> None:
        if not (key := self._accounts.keyring.identify(secret)):
            raise Unauthorized("the token is missing or wrong")
        self.key, self.name = key, key.name

    def begin_call(self) -> None:
        """Counts the request as one of its key's calls, until it ends. Raises `OverLimit`."""
        assert self.key is not None
        self._is_call = True
        self._held.enter_context(self._accounts.counts.admit(self.key))
        self._held.enter_context(self._accounts.open_calls.labels(self.name).track_inprogress())

    def end(self, status: int) -> dict[str, Any]:
        """Gives the fields for the request's last line in the log."""
        self._held.close()
        if not self._is_call:
            return {"key": self.name} if self.key else {}
        self._accounts.ended.labels(self.name, status).inc()
        audio: dict[str, dict[str, float]] = {}
        for (model, direction), seconds in self._seconds.items():
            audio.setdefault(model, {"in": 0, "out": 0})[direction] = round(seconds, 3)
        return {"key": self.name, "audio_seconds": audio}

    def find_objection(self) -> Error | None:
        """After the keys have changed: why the request may not go on, if it may not."""
        if not self.key:
            return None
        if not (current := self._accounts.keyring.current(self.key)):
            return Unauthorized("the key has been revoked")
        self.key = current
        refused = (name for name, model in self._models.items() if not self.may_use(model))
        return next(map(self._refusal, refused), None)

    def may_use(self, model: LmInfo) -> bool:
        return self.key is not None and may_use(self.key, model)

    def check_model(self, model: LmInfo) -> None:
        if not self.may_use(model):
            raise self._refusal(model.model)
        self._models[model.model] = model

    def discount(self, seconds: float) -> None:
        """For audio that a model is about to hear, and that did not come from the caller."""
        self._supplied += seconds

    def count(self, model: str, heard: float = 0, spoken: float = 0) -> None:
        if not is_counted.get():
            return
        self._discounted[model] += (free := min(heard, self._supplied - self._discounted[model]))
        for direction, seconds in (("in", heard - free), ("out", spoken)):
            if seconds > 0:
                self._seconds[model, direction] += seconds
                self._accounts.audio(self.name, model, direction).inc(seconds)

    def _refusal(self, model: str) -> Forbidden:
        return Forbidden(f"the key {self.name} may not use {model}")
