"""Finds NVIDIA cards by asking their driver, so that those that torch cannot use are found too."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

_QUERY = ["nvidia-smi", "--query-gpu=uuid,name", "--format=csv,noheader"]
_QUERY_SECONDS = 20
_KERNEL_RECORDS = Path("/proc/driver/nvidia/gpus")
_DEVICES = Path("/dev")


class _Card(NamedTuple):
    uuid: str
    name: str


def nvidia_cards() -> list[str]:
    """The names of the cards that this process is meant to see. A card needs a driver to count."""
    cards = _from_nvidia_smi() or _from_kernel()
    if (entries := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return [card.name for card in cards]
    names = []
    for entry in map(str.strip, entries.split(",")):
        found = [card for index, card in enumerate(cards) if _selects(entry, index, card)]
        if not found:  # as in CUDA, a bad entry hides those after it
            break
        names.append(found[0].name)
    return names


def _selects(entry: str, index: int, card: _Card) -> bool:
    """An entry is an index, the start of a UUID, or a MIG slice, which does not name its card."""
    if entry.startswith("GPU-"):
        return card.uuid.startswith(entry)
    return entry == str(index) or entry.startswith("MIG-")


def _from_nvidia_smi() -> list[_Card]:
    try:
        answer = subprocess.run(
            _QUERY, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_QUERY_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [_Card(*row) for row in re.findall(r"^(GPU-\S+), (.+)$", answer.stdout, re.MULTILINE)]


def _from_kernel() -> list[_Card]:
    """Linux's own records, as `nvidia-smi` fails between a driver's upgrade and the next boot."""
    cards = []
    for path in sorted(_KERNEL_RECORDS.glob("*/information")):
        try:
            facts = dict(re.findall(r"^(.+?):[ \t]+(.*)$", path.read_text(), re.MULTILINE))
        except OSError:
            continue
        # A container sees the records of all its host's cards, but only its own devices.
        if (_DEVICES / f"nvidia{facts.get('Device Minor')}").exists():
            cards.append(_Card(facts.get("GPU UUID", ""), facts.get("Model", "an NVIDIA card")))
    return cards
