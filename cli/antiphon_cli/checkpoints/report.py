"""What a checkpoint is and what memory it needs, from its configuration and its files' headers."""

import contextlib
from dataclasses import replace
from typing import Any, TypeAlias

from antiphon_cli.families import find_family
from antiphon_cli.io.descriptions import as_dict, kernel_rows
from antiphon_runtime.checkpoint.facts import MissingHalf
from antiphon_runtime.devices.memory_plan import gigabytes
from antiphon_runtime.devices.placement import device_to_describe
from antiphon_runtime.kernels import native
from antiphon_runtime.serving.served_model import ServedModel
from antiphon_runtime.settings import Settings

Report: TypeAlias = dict[str, Any]


def describe_checkpoint(settings: Settings) -> Report:
    device = device_to_describe(settings.device)
    callers, models = settings.slots or 1, {}
    for service, own in {"codec": replace(settings, precision="float32"), "lm": settings}.items():
        with contextlib.suppress(MissingHalf):
            models[service] = find_family(service, own).import_model()(own, device)
    halves = {service: _describe_half(model, callers) for service, model in models.items()}
    facts = (model := models.get("lm", models["codec"])).describe_checkpoint()
    return {
        "model": model.name,
        "type": facts.kind,
        "configuration": facts.configuration,
        "callers": callers,
        "total_bytes": sum(half["total_bytes"] for half in halves.values()),
        "missing_kernels": native.why_missing() if device.type == "cpu" else "",
    } | halves


def identify_codec(settings: Settings) -> Report:
    model = find_family("codec", settings).import_model()(settings, device_to_describe("cpu"))
    return dict(_describe_half(model, callers=1)["identity"])


def _describe_half(model: ServedModel, callers: int) -> Report:
    """Reports on the codec or the LM. Its file is checked too, unless that needs a download."""
    facts = model.describe_checkpoint()
    is_remote = not facts.file.is_local() and facts.file.exists()
    return {
        "file": facts.file.name,
        "layout": "not downloaded, so not checked" if is_remote else str(facts.open_tensors()),
        "parameters": model.parameters,
        "precision": model.placement.precision,
        "device": str(model.placement.device),
        "fixed_bytes": model.needs.weights,
        "bytes_per_caller": model.needs.slot,
        "total_bytes": model.needs.total(callers),
    } | ({"identity": as_dict(facts.identify_codec())} if facts.identify_codec else {})


def report_rows(report: Report) -> dict[str, dict[str, str]]:
    callers = f"{report['callers']} caller{'s' * (report['callers'] > 1)}"
    sections = {
        "Checkpoint": {
            "model": f"{report['model']} ({report['type']})",
            "config": report["configuration"],
            "memory": f"{gigabytes(report['total_bytes'])} for {callers}",
        }
        | kernel_rows(report["missing_kernels"])
    }
    for title in ("Codec", "LM"):
        if half := report.get(title.lower()):
            fixed, each = gigabytes(half["fixed_bytes"]), gigabytes(half["bytes_per_caller"])
            sections[title] = {
                "file": f"{half['file']} ({half['layout']})",
                "size": f"{half['parameters'] / 1e6:,.1f}M parameters",
                "runs in": f"{half['precision']} on {half['device']}",
                "memory": f"{fixed}, and {each} for each caller",
            }
    return sections
