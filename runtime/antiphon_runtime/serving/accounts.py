"""What each key may do on a service, and what it has used."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Callable

import prometheus_client

from antiphon.errors import Denied
from antiphon.frames import FRAME_RATE
from antiphon_runtime.access.call_counts import CallCounts
from antiphon_runtime.access.keyring import Keyring
from antiphon_runtime.access.keys import Key
from antiphon_runtime.settings import AccessSettings

# A call has one stream of each of a codec's kinds, or one of any kind on an LM.
_KINDS = {"Encode": "encode", "Decode": "decode", "PreviewSpeech": "preview"}


class Accounts:
    def __init__(
        self, access: AccessSettings, service: str, registry: prometheus_client.CollectorRegistry
    ) -> None:
        self.keyring = Keyring(access.token, access.keys)
        self.may_use_model: Callable[[Key], bool] = lambda _: True  # the one that is served
        self._service = service
        self._counts = defaultdict[str, CallCounts](CallCounts)  # by the kind of stream
        audio = prometheus_client.Counter(
            "antiphon_audio_seconds",
            "Of audio that came in or went out, but for any that is sent again to resume.",
            ["service_name", "key", "model", "direction"],
            registry=registry,
        )
        self._audio = functools.cache(audio.labels)  # every stream asks for it each second
        self._ended = prometheus_client.Counter(
            "antiphon_key_streams", "Streams that ended.", ["key", "status"], registry=registry
        )

    def check(self, key: Key) -> Key:
        """The key as it is now. Raises `Denied` if it is no longer good for this server."""
        if not (current := self.keyring.current(key)):
            raise Denied("the key has been revoked")
        if not self.may_use_model(current):
            raise Denied(f"the key {current.name} may not use this model")
        return current

    def room_for(self, key: Key, pool: str) -> int | None:
        """How many more streams the key may open on a pool. None if it has no limit."""
        calls = self._counts[pool if pool in _KINDS.values() else "lm"].open[key.name]
        return None if key.max_calls is None else max(0, key.max_calls - calls)

    def admit(self, key: Key, rpc: str) -> contextlib.AbstractContextManager[None]:
        return self._counts[_KINDS.get(rpc, "lm")].admit(self.check(key))

    def count_audio(self, key: Key, model: str, frames_in: int, frames_out: int) -> None:
        for direction, frames in (("in", frames_in), ("out", frames_out)):
            if frames > 0:
                self._audio(self._service, key.name, model, direction).inc(frames / FRAME_RATE)

    def count_stream(self, key: Key, status: str) -> None:
        self._ended.labels(key.name, status).inc()
