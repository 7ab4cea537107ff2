import psutil
import pytest
import torch

from antiphon import StartupError
from antiphon_lm.backbone.layout import weight_bytes
from antiphon_lm.families.moshi.checkpoint.config import LmConfig
from antiphon_runtime.checkpoint.manifest import MOSHI_7B
from antiphon_runtime.devices.memory import container_headroom, lazy_zeros
from antiphon_runtime.devices.memory_plan import MAX_DEFAULT_SLOTS, Needs
from antiphon_runtime.devices.placement import Placement

GB = 10**9


def slots(requested, available):
    return Needs(8 * GB, 2 * GB).count_slots(requested, available * GB, share=0.75)


def test_the_default_slot_count_follows_memory():
    assert [slots(None, size) for size in (10, 24, 80, 10**6)] == [1, 6, 27, MAX_DEFAULT_SLOTS]


def test_a_requested_count_may_use_all_memory_but_no_more():
    assert slots(8, 24) == 8
    with pytest.raises(StartupError, match=r"not enough memory.*26\.00 GB.*24\.00 GB.*--slots"):
        slots(9, 24)


def test_moshi_7b_is_sized_as_published():
    config, placement = LmConfig.parse(MOSHI_7B, ""), Placement(torch.device("cpu"), "bfloat16")
    assert config.attention.slot_bytes(placement) == 32 * 2 * (3000 + 15) * 4096 * 2
    assert weight_bytes(config, placement) == pytest.approx(15_375_500_136, rel=1e-5)


@pytest.mark.parametrize(
    ("files", "headroom"),
    [
        ({"memory.max": "900", "memory.current": "500", "memory.stat": "inactive_file 50"}, 450),
        ({"memory.max": "max", "memory.current": "500", "memory.stat": "anon 1"}, None),
        (
            {
                "memory/memory.limit_in_bytes": "900",
                "memory/memory.usage_in_bytes": "300",
                "memory/memory.stat": "cache 9\ntotal_inactive_file 7",
            },
            607,
        ),
        ({}, None),
    ],
)
def test_a_containers_limit_is_read(tmp_path, files, headroom):
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    assert container_headroom(tmp_path) == headroom


def test_unfilled_state_takes_no_memory():
    before = psutil.Process().memory_info().rss
    zeros = lazy_zeros((1000, 1000, 500), torch.float32, torch.device("cpu"))
    assert zeros[999, 999].sum() == 0
    assert psutil.Process().memory_info().rss - before < zeros.nbytes / 10
