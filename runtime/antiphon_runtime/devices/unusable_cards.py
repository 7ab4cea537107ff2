"""Says why torch cannot use an NVIDIA card, so that no model falls back to the CPU unnoticed."""

import re
import warnings

import torch

from antiphon.errors import StartupError

_OTHER_BUILD = "install a build of torch for it (https://pytorch.org/get-started/locally/)"


class UnusableCard(StartupError):
    def __init__(self, card: str, cause: str, remedy: str) -> None:
        super().__init__(
            f"torch {torch.__version__} cannot use the {card}: {cause}. To use the card, {remedy}. "
            "To run on the CPU, give --device cpu or set ANTIPHON_DEVICE=cpu"
        )


def has_cuda() -> bool:
    """`torch.cuda.is_available`, without its warning of an old driver, which our error replaces."""
    with warnings.catch_warnings(action="ignore"):
        return torch.cuda.is_available()


def explain_unseen(card: str) -> UnusableCard:
    """The error for a card that the driver reports and torch does not."""
    if torch.version.cuda is None:
        return UnusableCard(card, "it was built without CUDA", _OTHER_BUILD)
    cause = "CUDA does not start"
    try:
        torch.cuda.init()
    except RuntimeError as error:  # whose first sentence is the cause
        cause = str(error).partition(". ")[0].strip()
    driver = f"install and load an NVIDIA driver for CUDA {torch.version.cuda}"
    return UnusableCard(card, cause, f"{driver}, or {_OTHER_BUILD}")


def check_architecture(device: torch.device) -> None:
    """Refuses a card that torch sees but has no code for, on which every operation would fail."""
    major, minor = capability = torch.cuda.get_device_capability(device)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    # Machine code (sm) suits the later cards of its generation, and PTX (compute) all later cards.
    if built and not any(
        (int(high), int(low)) <= capability and (form == "compute" or int(high) == major)
        for form, high, low in built
    ):
        cause = f"it has no code for compute capability {major}.{minor}"
        raise UnusableCard(torch.cuda.get_device_name(device), cause, _OTHER_BUILD)
