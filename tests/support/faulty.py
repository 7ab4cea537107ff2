"""Servers with a fault injected, each a real process."""

import contextlib
import json
import subprocess
import sys

import forking
from helpers import Servers

# The condition is tested before each step. Once it is "sticky", every step fails.
_STEP_FAULT = """
import itertools
from {module} import {engine} as Engine

steps, step, is_broken = itertools.count(), Engine.step, False

def faulty(engine, slots, frames):
    global is_broken
    fault = ({condition})
    is_broken |= fault == "sticky"
    if fault or is_broken:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")
    return step(engine, slots, frames)

Engine.step = faulty
"""

# So that a fault counts only the callers' steps, and none of warm-up's.
_UNTIMED = """
from antiphon_runtime.scheduling.costs import StepCosts

StepCosts.measure = lambda *_: StepCosts(0.002, 0.0002)
"""


def step_fault(engine, condition):
    """A program that makes an engine's steps fail. The condition may use `frames` and `steps`."""
    return _STEP_FAULT.format(module=engine.__module__, engine=engine.__name__, condition=condition)


@contextlib.contextmanager
def patched_command(program, *arguments):
    """Runs the program and then the command, as a child. Gives its process and its addresses."""
    program = f"{_UNTIMED}{program}\nfrom antiphon_cli.main import main\nmain()"
    command = [sys.executable, "-c", program, *arguments, "--child"]
    with forking.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process, json.loads(process.stdout.readline())


@contextlib.contextmanager
def faulty(service, model, program, *flags, slots=("--slots=32",)):
    flags = ["--model", model, "--lm-port=0", "--codec-port=0", "--metrics-port=0", *slots, *flags]
    with patched_command(program, "serve", service, *flags) as (process, found):
        addresses = {"codec": None, "lm": None, service: found["address"]}
        yield Servers(
            **addresses, processes={service: process}, metrics={service: found["metrics"]}
        )
