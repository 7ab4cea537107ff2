"""The queue between a session's socket and its calls."""

import asyncio
from dataclasses import dataclass
from typing import Literal, TypeAlias

from antiphon.frames import Samples, frames_covering

FEED_LENGTH = frames_covering(30)  # read ahead, so that a `response.cancel` behind them is seen


@dataclass(frozen=True, eq=False)
class CallerFrame:
    samples: Samples
    seconds: float  # of the client's audio, up to this frame's end


@dataclass(frozen=True)
class DeferredAction:
    """Something to do once the model has heard the audio before it."""

    kind: Literal["commit", "clear", "respond", "end call"]
    seconds: float = 0.0  # of the client's audio


END_CALL = DeferredAction("end call")

Feed: TypeAlias = asyncio.Queue[CallerFrame | DeferredAction]
