"""Stored speech to codes with the published Mimi: our client and service beside `transformers`."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from antiphon import SAMPLE_RATE, Codec
from antiphon.frames import FRAME_SAMPLES, Codes, Samples
from antiphon_runtime.devices.memory import tune_allocator_for_steps
from peers.sentences import spoken_sentences

_MODEL, _CODEBOOKS = "kyutai/mimi", 8
_CLIPS, _LONG = 20, 40  # sentences, and the seconds of the long file
_BATCH_SIZES = (1, 2, 4)
_ROUNDS = 2  # of which each contender's fastest counts


def report() -> None:
    import torch
    from transformers import MimiModel

    model = MimiModel.from_pretrained(_MODEL).eval()
    tune_allocator_for_steps()  # which spares the peer its page faults, as it does our service

    @torch.inference_mode()
    def peer(clips: list[Samples], size: int) -> list[Codes]:
        """Batches hold clips of like length, so that little is padding."""
        order, codes = sorted(range(len(clips)), key=lambda i: len(clips[i])), {}
        for start in range(0, len(order), size):
            batch = [torch.from_numpy(clips[i]) for i in order[start : start + size]]
            padded = torch.nn.utils.rnn.pad_sequence(batch, batch_first=True)[:, None]
            found = model.encode(padded, num_quantizers=_CODEBOOKS, return_dict=False)[0]
            for i, rows in zip(order[start:], found.numpy(), strict=False):
                codes[i] = rows.T[: len(clips[i]) // FRAME_SAMPLES]
        return [codes[i] for i in range(len(clips))]

    spoken = [sentence.audio() for sentence in spoken_sentences()[:_CLIPS]]
    short = [np.pad(clip, (0, -len(clip) % FRAME_SAMPLES)) for clip in spoken]
    long = [np.concatenate(short)[: _LONG * SAMPLE_RATE]]
    with Codec(model=_MODEL) as codec:
        for name, clips, sizes in (("short clips", short, _BATCH_SIZES), ("one file", long, [1])):
            runs = {f"transformers, batch {size}": partial(peer, clips, size) for size in sizes}
            _compare(name, clips, partial(codec.encode_many, clips, _CODEBOOKS), runs)


def _compare(
    name: str,
    clips: list[Samples],
    ours: Callable[[], Iterable[Codes]],
    peers: Mapping[str, Callable[[], list[Codes]]],
) -> None:
    audio = sum(map(len, clips)) / SAMPLE_RATE
    speeds: dict[str, float] = {}
    codes: dict[str, Codes] = {}
    for _ in range(_ROUNDS):
        for contender, run in {**peers, "Antiphon": ours}.items():
            start = time.perf_counter()
            codes[contender] = np.concatenate(list(run()))
            speed = audio / (time.perf_counter() - start)
            speeds[contender] = max(speed, speeds.get(contender, 0))
    for contender, speed in speeds.items():
        print(f"{name}, {audio:.0f} s  {contender:24}{speed:6.1f} times real time")
    best = max(peers, key=speeds.__getitem__)
    differing = np.count_nonzero(codes["Antiphon"] != codes[next(iter(peers))])
    ratio = speeds["Antiphon"] / speeds[best]
    print(f"{ratio:.2f} times {best}; {differing} of {codes[best].size} codes differ", flush=True)
