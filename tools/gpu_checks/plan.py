"""Every check, in the order in which they run."""

from collections.abc import Sequence
from functools import partial

from gpu_checks import cases, full_size, machine, packages
from gpu_checks.check import Check, require

SLOTS = {"moshi-7b": 64, "stt-1b": 800}  # the most callers that are tried
_REHEARSAL_SLOTS = {"small": 2}
_PRECISIONS = ("float32", "bfloat16", "int8")

MACHINE = Check("machine", machine.describe)


def every_check(rehearsal: bool) -> list[Check]:
    sizes = _REHEARSAL_SLOTS if rehearsal else SLOTS
    checks = [
        Check(f"unit/{file.stem}", partial(machine.run_tests, file), packages.FOR_UNIT_TESTS)
        for file in machine.gpu_test_files()
    ]
    for precision in _PRECISIONS:
        run = cases.whole_calls if precision == "float32" else cases.held_out_frames
        checks += [
            Check(f"{kind}/{precision}", partial(run, case, precision))
            for kind, case in cases.TOKEN_MODELS.items()
        ]
        speech = partial(cases.cloned_speech, precision)
        checks.append(Check(f"speech/{precision}", speech, packages.FOR_SPEECH))
        rounded = partial(cases.held_out_speech, precision)
        timed = cases.timed_speech if precision == "float32" else rounded
        checks.append(Check(f"kyutai-tts/{precision}", timed))
    checks += [Check(f"codec/{p}", partial(cases.codec, p)) for p in ("float32", "bfloat16")]
    checks.append(Check("resume", cases.resume))

    largest = next(iter(sizes))
    checks.append(Check("memory", partial(full_size.default_plan, largest), shape=largest))
    for shape, slots in sizes.items():
        capacity = partial(full_size.capacity, shape, slots)
        checks.append(Check(f"capacity/{shape}", capacity, shape=shape))
    for shape, slots in sizes.items():
        peer = partial(full_size.peer, shape, slots)
        checks.append(Check(f"moshi/{shape}", peer, shape=shape, is_extra=True))
    return checks


def choose(parts: Sequence[str], rehearsal: bool) -> list[Check]:
    """Those that any part names, or all. Their weights are written beside the small checks."""
    checks = every_check(rehearsal)

    def is_in(check: Check, part: str) -> bool:
        return part in (check.name, *check.name.split("/"))

    names = ", ".join(check.name for check in checks)
    for part in parts:
        require(any(is_in(c, part) for c in checks), f"no check is named {part}; there are {names}")
    chosen = [c for c in checks if not parts or any(is_in(c, part) for part in parts)]
    shapes = dict.fromkeys(check.shape for check in chosen if check.shape)
    return [Check(f"weights/{s}", partial(full_size.write_weights, s)) for s in shapes] + chosen
