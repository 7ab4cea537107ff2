"""Pocket TTS, loaded in the test's own process."""

from antiphon_cli.checkpoints.precision import load_alone
from antiphon_lm.families.pocket.checkpoint.files import Checkpoint
from antiphon_runtime.settings import Overrides, Settings


def open_checkpoint(folder):
    return Checkpoint.open(str(folder), Overrides())


def load_tts_model(folder, precision="float32", device="cpu"):
    return load_alone("lm", Settings(str(folder), precision=precision, device=device)).model


def load_latent_codec(folder, device):
    return load_alone("codec", Settings(str(folder), device=device)).mimi
