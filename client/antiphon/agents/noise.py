"""Finds the sounds in a caller's audio that are surely no speech: tones, and our own echo."""

import functools
from collections import deque

import numpy as np
from numpy.typing import NDArray

from antiphon.frames import FRAME_RATE, FRAME_SAMPLES, SAMPLE_RATE, Samples

_KEY_FREQUENCIES = [697, 770, 852, 941, 1209, 1336, 1477, 1633]  # Hz: four rows, then four columns
_BLOCK = FRAME_SAMPLES // 4  # 20 ms
_LOWEST_BEEP = 27  # bins of 12.5 Hz; a voice may be as pure below that
_WORD_TIMES = 0.2  # seconds by which a word's start may be out

_STEP = 2  # echoes are sought at 12 kHz
_LONGEST_ECHO = 12  # frames of delay
_FFT_SIZE = 3 << 12
_SURE, _LIKELY = 0.96, 0.7  # correlations: at any delay, and at one that is known
_MEMORY, _ENOUGH_EVIDENCE = 0.93, 2.0  # of the squared correlations at each delay


class ToneDetector:
    """Finds key tones and steady beeps, which a speech-to-text model may take for words."""

    def __init__(self) -> None:
        self._frames = self._run = 0
        self._onsets: deque[float] = deque(maxlen=32)  # seconds into the call

    def is_tone(self, frame: Samples) -> bool:
        """The frame after a tone counts too, as it holds the tone's end."""
        was_tone = self._run > 0
        self._run = self._run + 1 if _has_key_tone(frame) or _is_beep(frame) else 0
        if self._run == 2:
            self._onsets.append((self._frames - 1) / FRAME_RATE)
        self._frames += 1
        return was_tone or self._run > 0

    def began_at(self, time: float) -> bool:
        """A tone's first moments are found too late, and may be heard as a word at this time."""
        return any(abs(time - onset) < _WORD_TIMES for onset in self._onsets)


def _has_key_tone(frame: Samples) -> bool:
    """Whether a row's and a column's tones hold most of the energy of some block of the frame."""
    blocks = frame.reshape(-1, _BLOCK)
    energies = np.einsum("ij,ij->i", blocks, blocks)
    tones = np.abs(np.einsum("ij,jk->ik", blocks, _key_waves())) ** 2 * (2 / _BLOCK)
    pairs = tones.reshape(-1, 2, 4).max(axis=2)
    return bool(np.any((pairs.sum(axis=1) > 0.8 * energies) & (pairs.min(axis=1) > energies / 10)))


def _is_beep(frame: Samples) -> bool:
    """Whether one or two frequencies hold all but a thousandth of the frame's energy."""
    powers = np.abs(np.fft.rfft(frame * _window())) ** 2
    total = powers.sum()
    for _ in range(2):
        peak = _LOWEST_BEEP + int(powers[_LOWEST_BEEP:].argmax())
        powers[peak - 2 : peak + 3] = 0
    return bool(powers.sum() < total / 1000)


class EchoDetector:
    """An echo has the waveform of something that was played in the last second.

    Once its delay and its gain are known, so is any frame that is no louder than an echo would be.
    """

    def __init__(self) -> None:
        self._heard_band, self._played_band = _TelephoneBand(), _TelephoneBand()
        self._played = np.zeros(_LONGEST_ECHO * FRAME_SAMPLES // _STEP, np.float32)
        self._evidence = np.zeros((_LONGEST_ECHO - 1) * FRAME_SAMPLES // _STEP + 1)
        self._gain = 0.0  # of the energy

    def note_played(self, frame: Samples) -> None:
        played = self._played_band.filter(frame)
        self._played = np.concatenate([self._played[len(played) :], played])

    def is_echo(self, frame: Samples) -> bool:
        heard, played = self._heard_band.filter(frame), self._played
        if not (heard.any() and played.any()):
            return False
        energy, sums = float(np.dot(heard, heard)), np.cumsum(np.append(0, played) ** 2)
        energies = np.maximum(sums[len(heard) :] - sums[: -len(heard)], 1e-6 * sums[-1])
        spectrum = np.fft.rfft(played, _FFT_SIZE) * np.fft.rfft(heard, _FFT_SIZE).conj()
        products = np.abs(np.fft.irfft(spectrum)[: len(energies)])
        correlations = products / (np.sqrt(energies * energy) + 1e-12)
        self._evidence = _MEMORY * self._evidence + correlations**2
        if self._evidence[place := int(self._evidence.argmax())] < _ENOUGH_EVIDENCE:
            return bool(correlations.max() > _SURE)
        if correlations[place] > _LIKELY:
            self._gain += (products[place] ** 2 / energies[place] ** 2 - self._gain) / 4
            return True
        loudest = energies[max(0, place - len(heard)) : place + 1].max()  # a room rings on
        return bool(energy < 2 * self._gain * loudest)


class _TelephoneBand:
    """Keeps what any line carries, and weakens the pitch, in which any two voices may agree."""

    _TAPS = np.diff(np.sinc(np.arange(-16, 17) / 4) * np.hanning(33)).astype(np.float32)

    def __init__(self) -> None:
        self._past = np.zeros(len(self._TAPS) - 1, np.float32)

    def filter(self, frame: Samples) -> Samples:
        signal = np.concatenate([self._past, frame])
        self._past = signal[len(frame) :]
        return np.convolve(signal, self._TAPS, "valid")[::_STEP]


@functools.cache
def _key_waves() -> NDArray[np.complex128]:
    return np.exp(2j * np.pi * np.outer(np.arange(_BLOCK), _KEY_FREQUENCIES) / SAMPLE_RATE)


@functools.cache
def _window() -> Samples:
    return np.hanning(FRAME_SAMPLES).astype(np.float32)
