"""An NVIDIA card that torch cannot use is named. A script stands in for `nvidia-smi`."""

import json
import os
import sys

import pytest
import torch

import forking
from antiphon import StartupError
from antiphon_runtime.devices import nvidia
from antiphon_runtime.devices.placement import choose_device
from helpers import antiphon, assert_fails, serve
from stand_in_gpu import Card, installed

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a usable GPU")

L4, T4 = "NVIDIA L4", "Tesla T4"
SERVE = ["serve", "codec", "--model=demo", "--codec-port=0"]
# The command, on a torch for the CUDA version in its first argument, with a driver that is older.
WITH_OLD_DRIVER = """
import sys, torch
from antiphon_cli.main import main
def init():
    raise RuntimeError("The NVIDIA driver on your system is too old (found version 12040). Please")
torch.version.cuda = eval(sys.argv.pop(1))
torch.cuda.init, torch.cuda.device_count = init, lambda: 2
main()
"""


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    (script := tmp_path / "nvidia-smi").write_text(
        f"#!/bin/sh\necho 'GPU-a1b2-c3, {L4}'\necho 'GPU-d4e5-f6, {T4}'\n"
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return script


@pytest.mark.parametrize(
    ("cuda", "device", "phrases"),
    [
        (None, "auto", [L4, "built without CUDA", "install a build"]),
        ("13.0", "auto", [L4, "too old (found version 12040). To use", "driver for CUDA 13.0"]),
        ("13.0", "cuda:1", [T4, "too old"]),
    ],
)
def test_serving_stops_with_the_card_the_cause_and_the_remedies(cuda, device, phrases):
    command = [sys.executable, "-c", WITH_OLD_DRIVER, repr(cuda), *SERVE, f"--device={device}"]
    assert_fails(forking.run(command, text=True), *phrases, "--device cpu")


def test_a_command_that_starts_its_own_services_stops_too():
    assert_fails(antiphon("say", "1", "--json", "--model=demo-tts"), L4, "ANTIPHON_DEVICE=cpu")


@pytest.mark.parametrize("variable", ["ANTIPHON_DEVICE=cpu", "CUDA_VISIBLE_DEVICES="])
def test_the_cpu_serves_if_it_is_chosen_or_the_cards_are_hidden(monkeypatch, variable):
    monkeypatch.setenv(*variable.split("="))
    with serve("demo", slots=1) as servers:
        assert [info.device for info in servers.session().info()] == ["cpu", "cpu"]


def test_info_sizes_a_model_for_the_card_and_says_that_it_cannot_be_used():
    result = antiphon("info", "--model=demo", "--json")
    assert json.loads(result.stdout)["lm"]["device"] == "cuda"
    assert f"cannot use the {L4}" in result.stderr


@pytest.mark.parametrize(
    ("visible", "names"),
    [
        ("1, 0", [T4, L4]),
        ("GPU-d4", [T4]),
        ("0,-1,1", [L4]),
        ("-1", []),
        ("2", []),
        ("MIG-9", [L4]),
    ],
)
def test_cuda_visible_devices_chooses_the_cards(monkeypatch, visible, names):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert nvidia.nvidia_cards() == names


def test_if_nvidia_smi_fails_the_kernel_names_the_cards_that_have_a_device(
    nvidia_smi, tmp_path, monkeypatch
):
    nvidia_smi.write_text("#!/bin/sh\necho 'Driver/library version mismatch'\nexit 18\n")
    for minor, name in enumerate([L4, T4]):
        (tmp_path / name).mkdir()
        record = f"Model: \t\t {name}\nGPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}\n"
        (tmp_path / name / "information").write_text(record)
    monkeypatch.setattr(nvidia, "_KERNEL_RECORDS", tmp_path)
    monkeypatch.setattr(nvidia, "_DEVICES", tmp_path)
    assert nvidia.nvidia_cards() == []
    (tmp_path / "nvidia1").touch()
    assert nvidia.nvidia_cards() == [T4]


@pytest.mark.parametrize("capability", [(6, 1), (7, 0), (11, 0)])
def test_a_card_that_torch_has_no_code_for_is_refused(capability):
    with installed(Card(capability=capability)), pytest.raises(StartupError, match="no code for"):
        choose_device("auto")


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (13, 0)])
def test_a_card_that_it_has_code_or_ptx_for_is_taken(capability):
    with installed(Card(capability=capability)):
        assert choose_device("auto") == torch.device("cuda", 0)
