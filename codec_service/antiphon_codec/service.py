"""The codec service's servicer."""

from typing import Any

from antiphon.frames import FRAME_SAMPLES, SAMPLE_RATE
from antiphon.transport.services import CODEC
from antiphon_runtime.serving.service import Service


class CodecService(Service):
    """Serves a codec whose pools are named `encode` and `decode`."""

    descriptor = CODEC.descriptor

    def describe(self) -> Any:
        info = super().describe()
        info.sample_rate, info.frame_samples = SAMPLE_RATE, FRAME_SAMPLES
        return info

    def _slots_field(self, pool: str) -> str:
        return f"{pool}_slots"

    def _link_pools(self) -> None:
        if {"encode", "decode"} <= self.pools.keys():
            self.pools["encode"].admission.follower = self.pools["decode"].admission
