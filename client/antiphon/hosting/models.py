"""Runs the services for one model or several, which share a codec where they can."""

import json
import subprocess
from collections.abc import Mapping, Sequence

from antiphon.errors import StartupError
from antiphon.hosting.local import LocalServices, antiphon_command
from antiphon.transport.identity import is_same_codec
from antiphon.v1.common_pb2 import CodecIdentity


def plan_services(models: Sequence[str]) -> dict[str, str]:
    """The model of each service that they need, by its name: "codec", "codec 2", "lm", "lm 2"..."""
    codecs = list(models)
    if len(models) > 1:
        identities = _identify_codecs(models)
        codecs = [
            model
            for place, model in enumerate(models)
            if not any(is_same_codec(identities[place], other) for other in identities[:place])
        ]
    return {
        service + f" {number}" * (number > 1): model
        for service, served in (("codec", codecs), ("lm", models))
        for number, model in enumerate(served, start=1)
    }


def addresses_of(service: str, addresses: Mapping[str, str]) -> str:
    """Those of all the codecs, or of all the LMs, as a client takes them."""
    return ",".join(address for name, address in addresses.items() if name.split()[0] == service)


def launch(models: Sequence[str], precision: str | None, services: list[str]) -> LocalServices:
    """Starts the models' codecs or LMs, or both, for only this process to call."""
    flags = {
        name: {"model": model, "precision": precision}
        for name, model in plan_services(models).items()
        if name.split()[0] in services
    }
    return LocalServices.on_loopback(flags)


def _identify_codecs(models: Sequence[str]) -> list[CodecIdentity]:
    """Asks another process, since this one must not import torch."""
    command = [*antiphon_command(), "identify-codecs", "--", *map(str, models)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        raise StartupError(done.stderr.strip().rpartition("antiphon: error: ")[2])
    return [CodecIdentity(**identity) for identity in json.loads(done.stdout)]
