"""Compares an LM's predictions at two precisions."""

import itertools
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from antiphon.errors import InvalidInput
from antiphon.frames import Codes, Samples
from antiphon_cli.families import find_family
from antiphon_cli.io.inputs import sample_frames
from antiphon_runtime.devices.memory import release_memory, tune_allocator_for_loading
from antiphon_runtime.devices.memory_plan import plan_memory
from antiphon_runtime.devices.placement import choose_device
from antiphon_runtime.serving.served_model import ServedModel
from antiphon_runtime.settings import Settings

_TEXT = "Thank you for calling. Your order number is 3 1 4 1 5, and it will be with you on Friday."


@dataclass(frozen=True)
class Divergence:
    """How far one set of logits is from a reference set."""

    predictions: int
    agreement: float  # the share with the same likeliest token
    mean_kl: float  # nats, from the reference's distribution
    worst_kl: float
    largest_logit_error: float

    @classmethod
    def between(cls, reference: Tensor, other: Tensor) -> Self:
        expected, found = reference.double().log_softmax(1), other.double().log_softmax(1)
        kl = (expected.exp() * (expected - found)).sum(1).clamp(min=0)
        agreement = (reference.argmax(1) == other.argmax(1)).double().mean()
        figures = (agreement, kl.mean(), kl.max(), (reference - other).abs().max())
        return cls(len(reference), *map(float, figures))


def compare_precisions(
    exact: Settings, lower: Settings, audio: Path | None, seconds: float, text: str | None
) -> dict[str, Divergence]:
    """The divergence of the text, and of any audio. One model is in memory at a time."""
    family = find_family("lm", exact)
    if not (takes := resolve_name(family.served_model).verified_on):
        raise InvalidInput(f"{family.name} cannot be verified: it draws no tokens to compare")
    if audio if takes == "text" else text:
        raise InvalidInput(f"{family.name} is verified on {takes} alone")
    tune_allocator_for_loading()
    given = text or _TEXT if takes == "text" else _encode(exact, sample_frames(audio, seconds))
    tokens = list[Tensor]()
    expected, found = (_logits(settings, given, tokens) for settings in (exact, lower))
    return {name: Divergence.between(expected[name], found[name]) for name in expected}


def load_alone(service: str, settings: Settings) -> ServedModel:
    """A loaded model for use outside a service, with the device to itself."""
    model = find_family(service, settings).import_model()(settings, choose_device(settings.device))
    model.load(*plan_memory([model.demand()]))
    return model


def _logits(settings: Settings, given: Codes | str, tokens: list[Tensor]) -> dict[str, Tensor]:
    """The logits of every draw of one call.

    The first call adds its draws to `tokens`, and the second is forced to repeat them. Otherwise
    one different token would lead to a different call.
    """
    logits, draws = defaultdict(list), itertools.count()

    def observe(stream: int, step_logits: Tensor, drawn: Tensor) -> Tensor:
        logits["audio" if stream else "text"].append(step_logits.cpu())
        if (index := next(draws)) == len(tokens):
            tokens.append(drawn)
        return tokens[index].to(drawn.device)

    release_memory()
    load_alone("lm", settings).run_observed(given, observe)
    return {name: torch.cat(parts) for name, parts in logits.items()}


def _encode(settings: Settings, frames: Samples) -> Codes:
    codec = load_alone("codec", replace(settings, precision="float32"))
    info: Any = codec.describe()
    (encoder := codec.warm_up(1)["encode"]).reset(0, info.default_codebooks)
    return np.concatenate([encoder.step([0], [[frame]])[0] for frame in frames])
