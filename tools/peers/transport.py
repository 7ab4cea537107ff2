"""What the plumbing costs beside bare servers, and what uploads cost a live caller.

`python -m peers.transport [PART ...]` runs only some of `services`, `gateway` and `uploads`.
"""

import asyncio
import contextlib
import io
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import aiohttp
import grpc
import msgpack
import numpy as np
import soundfile

from antiphon import FRAME_RATE, SAMPLE_RATE
from antiphon.calls.codec_streams import EncodeStream
from antiphon.calls.generate_stream import GenerateStream
from antiphon.calls.pipeline import Pipeline
from antiphon.frames import to_wire
from antiphon.security import Security
from antiphon.transport.replicas import Replicas
from antiphon.transport.services import CODEC, LM
from antiphon.v1 import codec_pb2, lm_pb2
from antiphon.v1.common_pb2 import AudioFrame
from antiphon.wire.mailbox import Mailbox
from antiphon_cli.io.inputs import sample_frames

_SERVICE_CALLERS, _GATEWAY_CALLERS, _UPLOADS = 256, 8, (1, 8, 24)
_WARM_UP, _FRAMES, _REPEATS = 5, 40, 3  # frames that each caller sends, untimed and timed
_CODES = list(range(8))
_PACING = {"spread over the frame": 1, "in step": 0}

Send: TypeAlias = Callable[[int], Awaitable[object]]  # sends the frame with an index
Caller: TypeAlias = Callable[[], contextlib.AbstractAsyncContextManager[Send]]


@dataclass(frozen=True)
class _Process:
    address: str
    id: int
    metrics: str | None  # the address

    @property
    def cpu_seconds(self) -> float:
        return time.clock_gettime(~self.id << 3 | 2)  # Linux's clock for a process


def report(*parts: str) -> None:
    reports = {"services": _services, "gateway": _gateway, "uploads": _uploads}
    for part in parts or reports:
        with contextlib.ExitStack() as stack:
            reports[part](lambda *arguments: stack.enter_context(_running(*arguments)))
    print()


def _services(start: Callable[..., _Process]) -> None:
    """Each service with its model's step taken out, against a `grpc.aio` stream for each caller."""
    bare, pcm = start("bare-grpc"), to_wire(sample_frames(None)[10])
    frames: dict[str, Callable[[], Any]] = {
        "lm": lambda: lm_pb2.InputFrame(codes=_CODES),
        "codec": lambda: AudioFrame(pcm=pcm),
    }
    for name, frame in frames.items():
        ours = start("free", *_serve(name, "demo"), f"--slots={_SERVICE_CALLERS}")

        async def compare(name: str = name, ours: _Process = ours, frame: Any = frame) -> None:
            async with grpc.aio.insecure_channel(bare.address) as channel:
                await _compare(
                    f"{name}, {_SERVICE_CALLERS} callers",
                    _SERVICE_CALLERS,
                    (ours, lambda: _our_stream(name, ours.address, frame)),
                    (bare, lambda: _bare_stream(name, channel, frame)),
                )

        asyncio.run(compare())


def _gateway(start: Callable[..., _Process]) -> None:
    """The transcription socket, against a server that only unpacks its messages."""
    (ours, _), bare = _start_gateway(start, "free"), start("bare-aiohttp")
    asyncio.run(
        _compare(
            f"gateway, {_GATEWAY_CALLERS} callers",
            _GATEWAY_CALLERS,
            (ours, lambda: _socket(ours.address)),
            (bare, lambda: _socket(bare.address)),
        )
    )


def _uploads(start: Callable[..., _Process]) -> None:
    """A live caller's latency through the gateway and `demo-stt`, beside uploads of 10 minutes."""
    (gateway, lm), file = _start_gateway(start, "whole"), io.BytesIO()
    speech = np.resize(sample_frames(None), 600 * SAMPLE_RATE)
    soundfile.write(file, speech, SAMPLE_RATE, format="FLAC")

    async def upload(http: aiohttp.ClientSession) -> None:
        url = f"{gateway.address}/api/asr-streaming"
        while True:
            async with http.post(url, data=io.BytesIO(file.getvalue()), raise_for_status=True):
                pass

    async def metric(http: aiohttp.ClientSession, name: str) -> float:
        async with http.get(f"http://{lm.metrics}/metrics") as response:
            return float(re.findall(rf"^antiphon_{name}\S* (.*)", await response.text(), re.M)[0])

    async def measure(uploads: int) -> tuple[list[float], float]:
        """Each live frame's milliseconds, and the files' speed in multiples of real time."""
        sent, answered = list[float](), list[float]()
        async with aiohttp.ClientSession() as http, asyncio.TaskGroup() as group:
            tasks = [group.create_task(upload(http)) for _ in range(uploads)]
            while await metric(http, "slots_in_use") != uploads:
                await asyncio.sleep(0.2)
            async with _socket(gateway.address, answered) as send:
                before = await metric(http, "frames_total")
                async for index in _ticks(time.monotonic(), 2 * _FRAMES):
                    sent.append(time.monotonic())
                    await send(index)
                speed = (await metric(http, "frames_total") - before) / len(sent) - 1
                await asyncio.sleep(0.5)
            for task in tasks:
                task.cancel()
        return (1000 * np.subtract(answered, sent)[_WARM_UP:]).tolist(), speed

    alone = statistics.median(asyncio.run(measure(0))[0])
    print(f"a live caller alone: median {alone:.1f} ms")
    for uploads in _UPLOADS:
        latencies, speed = asyncio.run(measure(uploads))
        median, tail = np.percentile(latencies, [50, 95])
        figures = f"median {median:.1f} ms, {median / alone:.2f} times; 95% within {tail:.1f} ms"
        print(f"beside {uploads} uploads at {speed:.0f} times real time: {figures}", flush=True)


async def _compare(title: str, callers: int, *contenders: tuple[_Process, Caller]) -> None:
    for pacing, spread in _PACING.items():
        runs = [[await _cost(*c, callers, spread) for c in contenders] for _ in range(_REPEATS)]
        ours, bare = 1e6 * np.median(runs, axis=0)
        figures = f"{ours:.0f} us of CPU a frame against {bare:.0f}, or {ours / bare:.2f} times"
        print(f"{title} {pacing}: {figures}", flush=True)


async def _cost(server: _Process, caller: Caller, callers: int, spread: float) -> float:
    """The server's CPU seconds for each frame of callers who send in real time."""

    async def talk(send: Send, start: float, first: int, frames: int) -> None:
        async for index in _ticks(start, frames):
            await send(first + index)

    async def run(first: int, frames: int) -> None:
        now, gap = time.monotonic(), spread / callers / FRAME_RATE
        await asyncio.gather(*(talk(s, now + n * gap, first, frames) for n, s in enumerate(sends)))
        await asyncio.sleep(1 / FRAME_RATE)  # for the last answers

    async with contextlib.AsyncExitStack() as stack:
        sends = [await stack.enter_async_context(caller()) for _ in range(callers)]
        await run(0, _WARM_UP)
        before = server.cpu_seconds
        await run(_WARM_UP, _FRAMES)
        return (server.cpu_seconds - before) / callers / _FRAMES


async def _ticks(start: float, frames: int) -> AsyncIterator[int]:
    for index in range(frames):
        await asyncio.sleep(start + index / FRAME_RATE - time.monotonic())
        yield index


@contextlib.asynccontextmanager
async def _our_stream(name: str, address: str, frame: Callable[[], Any]) -> AsyncIterator[Send]:
    async with Pipeline() as pipeline:
        replicas = Replicas(LM if name == "lm" else CODEC, address, Security(), resume_timeout=0)
        answers = Mailbox()
        stream = await (
            GenerateStream(pipeline, replicas, lm_pb2.GenerateConfig())
            if name == "lm"
            else EncodeStream(pipeline, replicas, len(_CODES))
        ).open(answers.put, on_end=lambda: None)
        yield lambda _: stream.send(frame()) or answers.get()


@contextlib.asynccontextmanager
async def _bare_stream(
    name: str, channel: grpc.aio.Channel, frame: Callable[[], Any]
) -> AsyncIterator[Send]:
    request = lm_pb2.GenerateRequest if name == "lm" else codec_pb2.EncodeRequest
    call: Any = channel.stream_stream(f"/Bare/{name}", request.SerializeToString)()

    async def send(_: int) -> None:
        await call.write(request(frame=frame()))
        await call.read()

    yield send
    call.cancel()


@contextlib.asynccontextmanager
async def _socket(url: str, steps: list[float] | None = None) -> AsyncIterator[Send]:
    """A caller of the transcription socket. `steps` gets the time of each frame's answer."""
    messages = [
        msgpack.packb({"type": "Audio", "pcm": frame.tolist()}, use_single_float=True)
        for frame in await asyncio.to_thread(sample_frames, None)
    ]

    async def read() -> None:
        async for message in socket:
            if steps is not None and msgpack.unpackb(message.data)["type"] == "Step":
                steps.append(time.monotonic())

    async with (
        aiohttp.ClientSession() as http,
        http.ws_connect(f"{url}/api/asr-streaming") as socket,
    ):
        assert msgpack.unpackb(await socket.receive_bytes()) == {"type": "Ready"}
        reader = asyncio.create_task(read())
        yield lambda index: socket.send_bytes(messages[index % len(messages)])
        assert not reader.done(), "the call ended early"
        reader.cancel()


def _serve(name: str, model: str) -> list[str]:
    return ["serve", name, f"--model={model}", f"--{name}-port=0", "--device=cpu"]


def _start_gateway(start: Callable[..., _Process], role: str) -> tuple[_Process, _Process]:
    """The gateway, and the LM service behind it."""
    flags = ["--slots=64", "--metrics-port=0"]
    codec, lm = (start(role, *_serve(name, "demo-stt"), *flags) for name in ("codec", "lm"))
    services = [f"--codec={codec.address}", f"--lm={lm.address}"]
    return start("whole", "gateway", *services, "--port=0"), lm


@contextlib.contextmanager
def _running(role: str, *arguments: str) -> Iterator[_Process]:
    flags = [*arguments, "--child", "--log-level=error"]
    command = [sys.executable, "-m", "peers.transport_servers", role, *flags]
    tools = str(Path(__file__).parents[1])
    with subprocess.Popen(
        command, cwd=tools, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as child:
        assert child.stdout is not None
        found = json.loads(child.stdout.readline())
        yield _Process(found["address"], child.pid, found.get("metrics"))


if __name__ == "__main__":
    report(*sys.argv[1:])
