"""Small checkpoints with random weights, of any configuration."""

from antiphon_lm.families.kyutai_tts import random_checkpoints as kyutai_tts
from antiphon_lm.families.moshi import random_checkpoints as moshi


def write_moshi(folder, lm=moshi.SMALL_MOSHI, mimi=moshi.SMALL_MIMI, **options):
    moshi.write(lm, folder, mimi=mimi, **options)
    return folder


def write_kyutai_tts(folder, lm, **options):
    folder.mkdir(exist_ok=True)
    kyutai_tts.write(lm, folder, mimi=moshi.SMALL_MIMI, **options)
    return folder
