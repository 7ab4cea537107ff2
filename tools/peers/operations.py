"""Counts the operations that one step launches on a GPU, at full size, on the stand-in device."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from antiphon.frames import FRAME_SAMPLES
from antiphon.options import Precision
from antiphon_codec.families.mimi.model import Mimi
from antiphon_lm.backbone import layout as lm_layout
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_lm.families.moshi.controls import SlotControls
from antiphon_lm.families.moshi.model import LanguageModel
from antiphon_lm.families.moshi.random_checkpoints import STT_1B
from antiphon_runtime.checkpoint.manifest import MOSHI_7B
from antiphon_runtime.checkpoint.mimi import layout as codec_layout
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.scheduling.rows import Rows
from stand_in_gpu import Card, hollow_weights, installed


def hollow_lm(values: dict[str, Any], precision: Precision) -> LanguageModel:
    config, placement = LmConfig.parse(values, "a preset"), Placement.choose("cuda", precision)
    return LanguageModel(config, hollow_weights(lm_layout.tensor_shapes(config), placement))


def lm_step(model: LanguageModel, rows: int = 1) -> Callable[[], object]:
    streams, draws = len(model.config.delays), 1 + model.config.spoken_codebooks
    tokens, top_ks, forced = (_zeros(rows, n).long() for n in (streams, 2, draws))
    inputs = [tokens, _zeros(rows, 2), top_ks, _zeros(rows, draws), forced]
    controls = SlotControls(model.config, 1).inputs(np.zeros(rows, dtype=np.int64), guided=[])
    inputs += [torch.from_numpy(array).to(model.placement.device) for array in controls]
    return partial(model.step, model.new_state(1), _fixed_rows(rows), *inputs)


def encoder_step() -> Callable[[], object]:
    """With every codebook."""
    config, placement = MimiConfig(), Placement.choose("cuda", "float32")
    weights = hollow_weights(codec_layout.tensor_shapes(config), placement)
    mimi = Mimi(config, weights, weights)
    state, pcm = mimi.encoder.new_state(1), _zeros(1, 1, FRAME_SAMPLES)
    return partial(mimi.encode, state, _fixed_rows(1), pcm, config.codebooks)


def _zeros(*shape: int) -> Tensor:
    return torch.zeros(shape, device="cuda")


def _fixed_rows(count: int) -> Rows:
    return Rows(_zeros(count).long(), fixed=True, padding_slot=0)


STEPS: dict[str, Callable[[], Callable[[], object]]] = {
    "Moshi 7B in bfloat16": lambda: lm_step(hollow_lm(MOSHI_7B, "bfloat16")),
    "STT 1B in bfloat16": lambda: lm_step(hollow_lm(STT_1B, "bfloat16")),
    "Mimi's encoder in float32": encoder_step,
}


@torch.inference_mode()
def count(name: str) -> Counter[str]:
    """For one row, which takes the most: its attention is shared out and then joined."""
    with installed(Card()) as card:
        step = STEPS[name]()
        card.operations.clear()
        step()
    return card.operations


def report() -> None:
    for name in STEPS:
        print(f"operations  {name:28}{count(name).total():5} in a step")
