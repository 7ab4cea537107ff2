"""What each precision of Kyutai's Mimi costs on real speech: in codes, in audio and in words."""

from typing import Literal, TypeAlias

import numpy as np

from antiphon.frames import FRAME_SAMPLES, SAMPLE_RATE, Codes, Samples
from antiphon_codec.families.mimi.engines import DecoderEngine, EncoderEngine
from antiphon_codec.network.stacks import MAX_STEP_FRAMES
from antiphon_runtime.settings import Settings
from demo_training.listener import Listener
from demo_training.measures import word_errors
from loading import load_codec
from peers.sentences import spoken_sentences

_Precision: TypeAlias = Literal["float32", "auto", "int16", "bfloat16"]
_PRECISIONS: tuple[_Precision, ...] = ("float32", "auto", "int16", "bfloat16")
_CODEBOOKS = (1, 8, 32)  # the semantic one, Moshi's, and those of speech-to-text
_DECODED_CODEBOOKS = 8
_WHISPER = "openai/whisper-base"


def report() -> None:
    sentences, listener = spoken_sentences(), Listener(_WHISPER)
    recordings = [sentence.audio() for sentence in sentences]
    said = [listener.normalised(sentence.text) for sentence in sentences]
    words, seconds = sum(map(len, said)), sum(map(len, recordings)) / SAMPLE_RATE

    def error_rate(clips: list[Samples]) -> str:
        heard = (listener.normalised(listener.text_in(clip)) for clip in clips)
        errors = sum(map(word_errors, heard, said))
        return f"{errors} word errors, or {errors / words:.1%}"

    print(f"kyutai/mimi and {_WHISPER}, on {len(said)} sentences: {words} words, {seconds:.0f} s")
    print(f"{'no codec':10}{error_rate(recordings)}", flush=True)
    for precision in _PRECISIONS:
        mimi = _Mimi(precision)
        codes = list(map(mimi.encode, recordings))
        decoded = list(map(mimi.decode, codes))
        print(f"{precision:10}{error_rate(decoded)}", flush=True)
        if precision == "float32":
            exact_codes, exact_audio = codes, np.concatenate(decoded)
            continue
        equal = np.concatenate(codes) == np.concatenate(exact_codes)
        shares = ", ".join(f"{equal[:, :n].mean():.1%} of {n}" for n in _CODEBOOKS)
        error = np.concatenate(list(map(mimi.decode, exact_codes))) - exact_audio
        decibels = 10 * np.log10(np.square(exact_audio).sum() / np.square(error).sum())
        print(f"{'':10}equal codes: {shares}; audio {decibels:.0f} dB", flush=True)


class _Mimi:
    """The engines that the service runs, with one slot."""

    def __init__(self, precision: _Precision) -> None:
        mimi = load_codec(Settings("kyutai/mimi", slots=1, device="cpu", precision=precision)).mimi
        self._encoder, self._decoder = EncoderEngine(mimi, 1), DecoderEngine(mimi, 1)

    def encode(self, audio: Samples) -> Codes:
        frames = np.pad(audio, (0, -len(audio) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)
        self._encoder.reset(0, max(_CODEBOOKS))
        parts = np.split(frames, _cuts(len(frames)))
        return np.concatenate([self._encoder.step([0], [list(part)])[0] for part in parts])

    def decode(self, codes: Codes) -> Samples:
        self._decoder.reset(0, _DECODED_CODEBOOKS)
        parts = np.split(codes[:, :_DECODED_CODEBOOKS], _cuts(len(codes)))
        return np.concatenate([self._decoder.step([0], [list(part)])[0] for part in parts]).ravel()


def _cuts(frames: int) -> range:
    return range(MAX_STEP_FRAMES, frames, MAX_STEP_FRAMES)
