"""Which packages this machine lacks, and how to bring them. It needs only the standard library."""

import re
import sys
import tomllib
from collections.abc import Iterable
from importlib import metadata

from gpu_checks import ROOT

FOR_SPEECH = ("unicode-rbnf>=2.4",)  # which spells numbers
FOR_UNIT_TESTS = ("pytest", "pytest-timeout", "hypothesis")
FOR_SOME_CHECKS = FOR_SPEECH + FOR_UNIT_TESTS
# Antiphon's dependencies that the services do without, on arrays of 24 kHz samples.
OPTIONAL = (
    "aiohttp", "av", "gguf", "msgpack", "pyloudnorm", "sounddevice", "soundfile", "soxr", "sphn",
    "tokenizers", "unicode-rbnf",
)  # fmt: skip
# Wheels to carry in place of the newest, which would want a newer gRPC or more packages.
_WHEELS = {
    "grpcio-health-checking": "grpcio-health-checking==1.73.1",
    "grpcio-reflection": "grpcio-reflection==1.73.1",
}


def for_services() -> tuple[str, ...]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    return tuple(entry for entry in project["dependencies"] if _name(entry) not in OPTIONAL)


def missing(requirements: Iterable[str]) -> list[str]:
    """The names of those, each `name` or `name>=version`, that are absent or too old.

    An upper bound is passed over, so that a machine's own torch can be checked.
    """
    return list(dict.fromkeys(_name(entry) for entry in requirements if not _is_met(entry)))


def advice(requirements: Iterable[str]) -> str:
    """Empty if nothing is missing."""
    if not (names := missing(requirements)):
        return ""
    wheels = " ".join(_WHEELS.get(name, name) for name in names)
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    return (
        f"Missing or too old: {', '.join(names)}. On a machine with a network, run\n"
        f"    pip download --no-deps --only-binary :all: --python-version {python} -d wheels "
        f"{wheels}\n"
        "Bring that folder here, and run\n"
        "    python -m pip install --no-index --no-deps --target /tmp/site wheels/*.whl\n"
        "    export PYTHONPATH=/tmp/site\n"
        "To measure Kyutai's package too, add moshi==0.2.13, and einops if that is missing.\n"
    )


def _name(requirement: str) -> str:
    return requirement.partition(">=")[0]


def _is_met(requirement: str) -> bool:
    name, _, least = requirement.partition(">=")
    try:
        return _numbers(metadata.version(name)) >= _numbers(least.partition(",")[0])
    except metadata.PackageNotFoundError:
        return False


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)))
