"""Models loaded in this process, outside any service."""

from typing import cast

from antiphon_cli.checkpoints.precision import load_alone
from antiphon_codec.families.mimi.served import ServedMimi
from antiphon_lm.families.moshi.served import ServedMoshi
from antiphon_runtime.settings import Settings


def load_lm(settings: Settings) -> ServedMoshi:
    return cast(ServedMoshi, load_alone("lm", settings))


def load_codec(settings: Settings) -> ServedMimi:
    return cast(ServedMimi, load_alone("codec", settings))
