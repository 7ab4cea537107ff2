"""The model of a command that was given none."""

from antiphon.errors import StartupError
from antiphon_runtime.devices.nvidia import nvidia_cards
from antiphon_runtime.settings import DEFAULT_MODEL, Settings

# Models that keep real time on two cores: the GB of memory that each needs, and what it is for.
_FOR_A_CPU = {
    "demo": (1, "talks, but only in digits; no download"),
    "kyutai/pocket-tts": (1.5, "text to speech; 0.4 GB to download"),
    "kyutai/stt-1b-en_fr": (3, "speech to text; 2.4 GB to download"),
}


def check_default_suits(settings: Settings) -> None:
    """Stops before the default model is downloaded to a machine that is too slow for it."""
    import psutil  # which, like the hub's client, the gateway's image lacks

    from antiphon_runtime.checkpoint.repository import HubRepository

    overrides = settings.overrides
    has_gpu = nvidia_cards() if settings.device == "auto" else settings.device != "cpu"
    if has_gpu or overrides.lm_file:
        return
    if HubRepository(DEFAULT_MODEL, overrides.revision).local("model.safetensors"):
        return
    memory = psutil.virtual_memory().total / 1e9
    suitable = [
        f"\n  --model {name:21}{job}"
        for name, (needed, job) in _FOR_A_CPU.items()
        if needed <= memory
    ]
    raise StartupError(
        f"the default model is a 16 GB download, and needs a GPU to keep real time. To run it "
        f"anyway, give --model {DEFAULT_MODEL}. These suit this machine:{''.join(suitable)}"
    )
