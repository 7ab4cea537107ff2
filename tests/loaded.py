"""Models loaded in the test's own process."""

from antiphon_lm.pocket.config import TtsConfig
from antiphon_lm.pocket.model import TtsModel
from antiphon_runtime.checkpoint.pocket import LM, PocketCheckpoint
from antiphon_runtime.checkpoint.weights import open_weights
from antiphon_runtime.placement import Placement
from antiphon_runtime.settings import Overrides


def open_checkpoint(folder):
    return PocketCheckpoint.open(str(folder), Overrides())


def load_tts_model(folder, precision="float32"):
    config = TtsConfig.of(checkpoint := open_checkpoint(folder))
    with open_weights(
        checkpoint.half(LM, config.shapes()), Placement.choose("cpu", precision)
    ) as weights:
        return TtsModel(config, weights)
