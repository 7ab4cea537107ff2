"""A family that is defined wholly in this file, and served from end to end.

Run as a program, this file is the `antiphon` command with that family registered.
"""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from antiphon import Codec, InvalidInput, Session
from antiphon.v1 import lm_pb2
from antiphon_lm.families import FAMILIES
from antiphon_runtime.checkpoint.facts import CheckpointFacts
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.mimi.tensors import identify_mimi
from antiphon_runtime.devices.memory_plan import Needs
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.scheduling.engine import Engine
from antiphon_runtime.serving.family import Family
from antiphon_runtime.serving.frame_streams import FrameHandler, parse_codes, serve_frames
from antiphon_runtime.serving.served_model import ServedModel

CODEBOOKS, CODEBOOK_SIZE = 8, 64


class EchoEngine(Engine):
    """Answers each frame with the one before it."""

    bulk_frames = window_frames = 1

    def __init__(self, slots):
        self.slots = slots
        self._last = np.zeros((slots, CODEBOOKS), dtype=np.int64)

    def reset(self, slot, options):
        self._last[slot] = 0

    def rehearse(self, slots, is_full):
        return lambda: self.step(slots, np.zeros((len(slots), 1, CODEBOOKS), dtype=np.int64))

    def step(self, slots, frames):
        answers, self._last[slots] = self._last[slots], [frame for (frame,) in frames]
        return answers[:, None]


class EchoHandler(FrameHandler):
    max_history = 0

    def __init__(self, pool, config):
        self.pool = pool

    def parse(self, frame):
        return parse_codes(frame.codes, frame.index, CODEBOOKS, CODEBOOK_SIZE)

    def respond(self, index, answer):
        return lm_pb2.GeneratedFrame(index=index, codes=answer.tolist(), text_token=0, text="ha")


class ServedEcho(ServedModel):
    service = "lm"

    def __init__(self, settings, device):
        super().__init__(settings, device)
        self._manifest = Manifest.open(settings.model)
        self.name, self.parameters = "echo", 0
        self.placement, self.needs = Placement(device, "float32"), Needs(0, 8 * CODEBOOKS)

    def describe_checkpoint(self):
        file = self._manifest.repository.file("echo")
        return CheckpointFacts("echo", "its code", file, lambda: "no tensors")

    def load(self, allowance):
        self._codec = identify_mimi(self._manifest, CODEBOOK_SIZE)

    def warm_up(self, slots):
        return {"generate": EchoEngine(slots)}

    def describe(self):
        return lm_pb2.LmServiceGetInfoResponse(
            kind=lm_pb2.MODEL_KIND_DIALOGUE,
            codec=self._codec,
            input_codebooks=CODEBOOKS,
            output_codebooks=CODEBOOKS,
        )

    def rpcs(self, pools):
        handler = partial(EchoHandler, pools["generate"])
        return {"Generate": partial(serve_frames, make_handler=handler)}


ECHO = Family("Echo", lambda settings: Path(settings.model, "echo").exists(), "__main__:ServedEcho")


def test_a_new_family_is_served_described_and_refuses_what_it_lacks(servers, tmp_path):
    import forking
    from helpers import FRAMES, MOSHI, RawStream, Servers, copy_model

    folder = copy_model(MOSHI, tmp_path / "echo")
    (folder / "echo").touch()
    command = [sys.executable, __file__]
    flags = ["--model", folder, "--lm-port=0", "--slots=3", "--codec", servers.codec, "--child"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with forking.Popen([*command, "serve", "lm", *flags], **pipes) as process:
        report = json.loads(forking.run([*command, "info", "--model", folder, "--json"]).stdout)
        assert (report["type"], report["lm"]["bytes_per_caller"]) == ("echo", 64)

        echo = Servers(servers.codec, json.loads(process.stdout.readline())["address"], {}, {})
        session = Session(echo.codec, echo.lm)
        info, chunks = session.info().lm, list(session.stream(FRAMES.ravel()))
        assert (info.model, info.slots.total) == ("echo", 3)
        heard = Codec(servers.codec).encode(FRAMES.ravel())
        assert [chunk.codes.tolist() for chunk in chunks[1:]] == heard[:-1].tolist()
        assert all(chunk.text == "ha" and chunk.audio.any() for chunk in chunks)

        with RawStream(echo, "Converse").configure() as stream:
            assert stream.send(frame={"pcm": FRAMES[0].tobytes()}).end()[0].text == "ha"
        with pytest.raises(InvalidInput, match="echo is not a text-to-speech model"):
            next(session.speak("Hello."))


if __name__ == "__main__":
    from antiphon_cli.main import main

    FAMILIES.insert(0, ECHO)
    main()
