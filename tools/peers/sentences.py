"""Sentences that a person spoke: Asterisk's telephone prompts, which `make tools` unpacks."""

import re
from dataclasses import dataclass
from pathlib import Path

import av
import numpy as np
import soxr

from antiphon.frames import SAMPLE_RATE, Samples

_FOLDER = Path(__file__).parents[2] / ".tools" / "sentences"
_G722_RATE = 16_000
# 6 to 30 words, with no figures and no remarks in brackets, so that all are spoken as written.
_PLAIN_LINE = re.compile(r"^([\w-]+): ((?:[A-Za-z',.?!-]+ +){5,29}[A-Za-z',.?!-]+) *$", re.M)


@dataclass(frozen=True)
class Sentence:
    path: Path
    text: str

    def audio(self) -> Samples:
        with av.open(self.path, format="g722") as file:
            pcm = np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
        samples: Samples = soxr.resample(pcm / np.float32(32768), _G722_RATE, SAMPLE_RATE)
        return samples


def spoken_sentences() -> list[Sentence]:
    """Every plainly worded prompt, in the transcripts' order."""
    lines = _PLAIN_LINE.findall((_FOLDER / "transcripts.txt").read_text())
    sentences = (Sentence(_FOLDER / f"{name}.g722", text) for name, text in lines)
    return [sentence for sentence in sentences if sentence.path.exists()]
