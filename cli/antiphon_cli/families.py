"""Finds the family of a checkpoint, for either service. Free of torch."""

from dataclasses import replace

from antiphon_codec import families as codec_families
from antiphon_lm import families as lm_families
from antiphon_runtime.serving.family import Family
from antiphon_runtime.settings import Settings


def find_family(service: str, settings: Settings) -> Family:
    """The first of a service's families to detect the checkpoint. The last detects anything.

    The LM's family may name its codec, and find that codec's files. Neither service may import the
    other, so it is here that the codec is handed the function which does that.
    """
    if service == "lm":
        return next(family for family in lm_families.FAMILIES if family.detect(settings))
    for lm in lm_families.FAMILIES:
        if lm.codec and lm.detect(settings):
            codec = next(family for family in codec_families.FAMILIES if family.name == lm.codec)
            return replace(codec, find_codec=lm.find_codec, overlaps=lm.overlaps)
    return next(family for family in codec_families.FAMILIES if family.detect(settings))
