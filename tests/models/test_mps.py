"""Every family on a stand-in for Apple's GPU, which has only the operations that torch lists."""

from dataclasses import replace

import pytest
import torch

from antiphon.errors import StartupError
from antiphon_cli.checkpoints.precision import compare_precisions, load_alone
from antiphon_lm.families.moshi.served import ServedMoshi
from antiphon_runtime.devices.memory_plan import plan_memory
from antiphon_runtime.devices.placement import choose_device
from antiphon_runtime.settings import Settings
from helpers import FRAMES, HIBIKI, MOSHI, POCKET_TTS, SPEECH_FILE, STT_VAD
from kyutai_cases import KYUTAI_TTS
from stand_in_mps import MPS, installed


@pytest.fixture
def operations():
    with installed() as operations:
        yield operations


def test_the_stand_in_refuses_what_the_device_would(operations):
    on_device = torch.ones(2, 2, device="mps")
    with pytest.raises(RuntimeError, match="both mps:0 and cpu"):
        on_device + torch.ones(2, 2)
    with pytest.raises(TypeError, match="float64"):
        on_device.double()
    with pytest.raises(NotImplementedError, match="geqrf"):
        torch.geqrf(on_device)


def test_only_its_name_chooses_it(operations):
    assert choose_device("mps") == MPS
    assert choose_device("auto") != MPS


@pytest.mark.skipif(torch.backends.mps.is_available(), reason="this machine has it")
def test_a_machine_without_it_says_so():
    with pytest.raises(StartupError, match=r"no device mps.*--device cpu"):
        choose_device("mps")


@pytest.mark.parametrize(
    ("service", "model", "precision"),
    [
        ("lm", MOSHI, "bfloat16"),
        ("lm", STT_VAD, "int8"),
        ("lm", HIBIKI, "int4"),
        ("lm", POCKET_TTS, "auto"),
        ("lm", KYUTAI_TTS, "auto"),
        ("codec", MOSHI, "auto"),
        ("codec", POCKET_TTS, "auto"),
    ],
)
def test_every_family_steps_with_operations_that_it_has(operations, service, model, precision):
    served = load_alone(service, Settings(str(model), device="mps", precision=precision, slots=2))
    for engine in served.warm_up(2).values():
        operations.clear()
        engine.self_test(1)
        assert operations & {"mm", "addmm", "bmm"}


def test_it_gives_the_cpus_codes_and_logits(operations):
    def encode(settings):
        (encoder := load_alone("codec", settings).warm_up(1)["encode"]).reset(0, 8)
        return [encoder.step([0], [[frame]])[0][0].tolist() for frame in FRAMES[:4]]

    on_cpu = Settings(str(MOSHI), device="cpu", precision="float32", slots=1)
    on_mps = replace(on_cpu, device="mps")
    assert encode(on_mps) == encode(on_cpu)
    for divergence in compare_precisions(on_cpu, on_mps, SPEECH_FILE, 0.3, None).values():
        assert divergence.largest_logit_error < 1e-3


def test_it_shares_the_hosts_memory_so_it_takes_few_slots_and_offloads_nothing(operations):
    (allowance,) = plan_memory([ServedMoshi(Settings(str(MOSHI)), MPS).demand()])
    assert allowance.slots == 8
    with pytest.raises(StartupError, match="--cpu-offload frees nothing"):
        ServedMoshi(Settings(str(MOSHI), cpu_offload=True), MPS).demand()
