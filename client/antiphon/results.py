"""What a session yields."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from antiphon.frames import Codes, Samples


@dataclass(frozen=True, eq=False)
class Chunk:
    """The model's answer to one 80 ms frame. Fields that the model lacks are empty."""

    index: int  # from 0
    audio: Samples  # 1920 samples at 24 kHz
    text: str  # often empty: most frames are padding
    text_token: int
    codes: Codes  # the Mimi codes of `audio`
    pause: NDArray[np.float32]  # for each pause head, the probability that the caller has paused
