"""Whisper, as a judge of what a recording says."""

import re

import soxr
import torch

from antiphon.frames import SAMPLE_RATE, Samples

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_SOUND_ALIKE = {"won": 1, "to": 2, "too": 2, "for": 4, "ate": 8}


class Listener:
    def __init__(self, model: str) -> None:
        from transformers import WhisperForConditionalGeneration, WhisperProcessor, logging

        logging.set_verbosity_error()
        self._processor = WhisperProcessor.from_pretrained(model)
        self._model = WhisperForConditionalGeneration.from_pretrained(model, dtype=torch.float32)

    def text_in(self, audio: Samples, max_tokens: int = 100) -> str:
        features = self._processor(
            soxr.resample(audio, SAMPLE_RATE, 16_000), sampling_rate=16_000, return_tensors="pt"
        ).input_features
        tokens = self._model.generate(features, language="en", max_new_tokens=max_tokens)
        return str(self._processor.batch_decode(tokens, skip_special_tokens=True)[0])

    def normalised(self, text: str) -> list[str]:
        """Its words after Whisper's English normaliser, which evens out case, marks and numbers."""
        return str(self._processor.tokenizer.normalize(text)).split()

    def digits_in(self, audio: Samples) -> list[int]:
        text = self.text_in(audio, max_tokens=30)
        names = {name: digit for digit, name in enumerate(DIGITS)} | _SOUND_ALIKE
        words = re.findall(r"[0-9]|[a-z]+", text.lower())
        return [int(w) if w.isdigit() else names[w] for w in words if w.isdigit() or w in names]
