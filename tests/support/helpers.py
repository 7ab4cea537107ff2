"""What the tests share: the cases, real server processes, and raw gRPC streams."""

import asyncio
import contextlib
import http.client
import importlib
import json
import os
import queue
import re
import shutil
import socket
import sys
import tempfile
import time
import wave
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
import pytest
from safetensors.numpy import load_file

import forking
from antiphon import Session
from antiphon.audio.source import AudioSource
from antiphon.hosting.local import LocalServices
from antiphon.v1 import codec_pb2, codec_pb2_grpc, lm_pb2, lm_pb2_grpc, speech_pb2

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
MOSHI = CASES / "moshi-pytorch-bf16"
STT_VAD, STT_PREFIX = CASES / "stt-vad", CASES / "stt-prefix"
POCKET_TTS = CASES / "pocket-tts"
PERSONAPLEX, HIBIKI = CASES / "personaplex", CASES / "hibiki"
HIBIKI_ZERO = CASES / "hibiki-zero"
SPEECH_FILE = CASES / "speech.wav"
with wave.open(str(SPEECH_FILE)) as _file:  # the GPU's tests run where there is no audio library
    SPEECH = np.frombuffer(_file.readframes(-1), "<i2") / np.float32(32768)
FRAMES = np.pad(SPEECH, (0, -len(SPEECH) % 1920)).reshape(-1, 1920)
EXPECTED = load_file(MOSHI / "expected.safetensors")
GREEDY = {"temperature": 0, "text_temperature": 0}
ANTIPHON = [sys.executable, "-m", "antiphon_cli"]


def decibels(actual, expected):
    """How far the difference lies below the expected signal."""
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    return 10 * np.log10(np.sum(expected**2) / max(np.sum((actual - expected) ** 2), 1e-300))


def frames_of(pcm, sample_rate=None, encoding="pcm16"):
    async def collect():
        return np.stack([frame async for frame in AudioSource(pcm, sample_rate, encoding).frames()])

    return asyncio.run(collect())


def tokens_of(chunks):
    return [(chunk.text_token, *chunk.codes.tolist()) for chunk in chunks]


def expected_tokens(case, file="expected.safetensors"):
    expected = load_file(case / file)
    rows = np.column_stack([expected["text_tokens"], expected["output_codes"]])
    return list(map(tuple, rows.tolist()))


def assert_matches_case(chunks):
    chunks = list(chunks)
    assert [chunk.index for chunk in chunks] == list(range(len(FRAMES)))
    assert [chunk.text_token for chunk in chunks] == EXPECTED["text_tokens"].tolist()
    assert [chunk.codes.tolist() for chunk in chunks] == EXPECTED["output_codes"].tolist()
    assert decibels(np.concatenate([c.audio for c in chunks]), EXPECTED["output_pcm"]) > 60


def assert_same(chunks, expected):
    assert [(c.index, c.text) for c in chunks] == [(c.index, c.text) for c in expected]
    assert tokens_of(chunks) == tokens_of(expected)
    assert decibels([c.audio for c in chunks], [c.audio for c in expected]) > 60


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def needs(tool):
    absent = not shutil.which(tool) and not os.environ.get("CI")
    return pytest.mark.skipif(absent, reason=f"{tool} is not installed; run `make tools`")


def import_or_skip(module):
    """Skips the test if a reference package is not installed, except in CI, where it must be."""
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def antiphon(*arguments, **options):
    """Runs the command to its end."""
    return forking.run([*ANTIPHON, *map(str, arguments)], **{"text": True} | options)


def assert_fails(result, *phrases):
    """The command ended with one clear error."""
    assert result.returncode == 1, result.stderr
    assert "Traceback" not in result.stderr
    (line,) = [line for line in result.stderr.splitlines() if "antiphon: error:" in line]
    assert all(phrase in line for phrase in phrases), line


def copy_model(source, folder, **config_changes):
    shutil.copytree(source, folder)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | config_changes))
    return folder


@dataclass
class Servers:
    codec: str
    lm: str
    processes: dict
    metrics: dict  # the address of each service's probes, if it has them

    @property
    def flags(self):
        return ["--codec", self.codec, "--lm", self.lm]

    def session(self, **options):
        return Session(self.codec, self.lm, **options)

    def taken_slots(self):
        codec, lm = self.session().info()
        return [s.total - s.free for s in (codec.encode_slots, lm.slots, codec.decode_slots)]

    def get(self, service, path):
        """The status and the body of a plain request to a service's probe port."""
        connection = http.client.HTTPConnection(self.metrics[service], timeout=30)
        with contextlib.closing(connection):
            connection.request("GET", path)
            return (response := connection.getresponse()).status, response.read().decode()

    def metric(self, service, name):
        """The sum of the samples whose lines start with the name."""
        lines = self.get(service, "/metrics")[1].splitlines()
        found = [line for line in lines if re.match(rf"antiphon_{name}(?!\w)", line)]
        return sum(float(line.split()[-1]) for line in found)

    def wait_until_empty(self):
        wait_until(lambda: self.taken_slots() == [0, 0, 0])


@contextlib.contextmanager
def serve(model, only=("codec", "lm"), **flags):
    """The slots are fixed, so that who gets in does not depend on how busy this machine is."""
    flags = {name.replace("_", "-"): value for name, value in flags.items()}
    flags = {"model": model, "codec-port": 0, "lm-port": 0, "slots": 32} | flags
    # Services that share this folder take turns, and would wait for other tests' services.
    folder = tempfile.TemporaryDirectory()
    local = LocalServices(dict.fromkeys(only, flags), os.environ | {"TMPDIR": folder.name})
    try:
        addresses = local.addresses()
        metrics = local.addresses("metrics") if "metrics-port" in flags else {}
        yield Servers(addresses.get("codec"), addresses.get("lm"), local.processes, metrics)
    finally:
        local.stop()
        folder.cleanup()


@contextlib.contextmanager
def gateway(servers, **flags):
    """Gives its URL and its process."""
    flags = {name.replace("_", "-"): value for name, value in flags.items()}
    local = LocalServices(
        {"gateway": {"codec": servers.codec, "lm": servers.lm, "port": 0} | flags}
    )
    try:
        yield local.addresses()["gateway"], local.processes["gateway"]
    finally:
        local.stop()


class Feed:
    """A live source that blocks until the test gives it more."""

    def __init__(self, *pieces):
        self._pieces = queue.SimpleQueue()
        self.put(*pieces)

    def put(self, *pieces):
        for piece in pieces:
            self._pieces.put(piece)

    def end(self):
        self._pieces.put(None)

    def __iter__(self):
        while (piece := self._pieces.get()) is not None:
            yield piece


class RawStream:
    """One RPC through plain gRPC, with none of the client library's checks."""

    def __init__(self, servers, method):
        is_lm = method in ("Generate", "Speak", "Converse")
        self._channel = grpc.insecure_channel(servers.lm if is_lm else servers.codec)
        stub = lm_pb2_grpc.LmServiceStub if is_lm else codec_pb2_grpc.CodecServiceStub
        self._request = getattr(
            speech_pb2 if method == "Speak" else lm_pb2 if is_lm else codec_pb2, f"{method}Request"
        )
        self._feed = Feed()
        self.call = getattr(stub(self._channel), method)(iter(self._feed), timeout=60)

    def send(self, **fields):
        self._feed.put(self._request(**fields))
        return self

    def configure(self, **config):
        self.send(config=config)
        assert next(self.call).HasField("accepted")
        return self

    def end(self):
        """Closes this side, and gives the frames that are still to come."""
        self._feed.end()
        return [response.frame for response in self.call if response.HasField("frame")]

    def status(self):
        with contextlib.suppress(grpc.RpcError):
            list(self.call)
        return self.call.code(), self.call.details()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.call.cancel()
        self._feed.end()
        self._channel.close()
