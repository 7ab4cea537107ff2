"""The batches of `antiphon encode` and `antiphon decode`."""

import contextlib
import json
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from antiphon import FRAME_RATE, AsyncCodec, Error, InvalidInput
from antiphon.calls.codec_jobs import Encoded
from antiphon.codec import code_rows
from antiphon.frames import Codes
from antiphon.transport.identity import check_codec
from antiphon_cli.batch.outputs import Output
from antiphon_cli.batch.runner import Batch, Job, Task, Where
from antiphon_cli.io.audio_writer import AudioSink, open_writer, writer_on
from antiphon_cli.io.code_file import CodeFile
from antiphon_cli.io.inputs import STANDARD_STREAM, Choices

if TYPE_CHECKING:  # as Arrow is slow to import
    from antiphon_cli.batch.dataset import Dataset, Place


class _CodecBatch(Batch[Where]):
    def __init__(self, codec: AsyncCodec, skips_finished: bool) -> None:
        super().__init__(codec, skips_finished)
        self.finished: list[tuple[str, int]] = []  # each output's name, and its frames
        self._codec = codec

    async def _check_services(self, jobs: int | None) -> int:
        self._jobs = await self._codec.jobs()
        self._identity = codec = self._jobs.info.codec
        self.fingerprint = codec.weights_sha256 or codec.sha256
        return jobs or self._jobs.at_once

    def _ends_the_run(self, error: Exception) -> bool:
        """When the services are gone, thousands of files would only fail one after another."""
        return isinstance(error, Error) and not isinstance(error, InvalidInput)


class _Encoding(_CodecBatch[Where]):
    doing, done = "Encoding", "encoded"

    def __init__(
        self, codec: AsyncCodec, codebooks: int | None, choices: Choices, skips_finished: bool
    ) -> None:
        super().__init__(codec, skips_finished)
        self.codebooks, self._choices = codebooks or 0, choices

    def _probe(self, name: str) -> float | None:
        return self._choices.probe(name)

    async def _check_services(self, jobs: int | None) -> int:
        slots = await super()._check_services(jobs)
        self.codebooks = self._jobs.checked_codebooks(self.codebooks)
        self.fingerprint += f" {self.codebooks}"
        return slots

    async def _encode(self, job: Job[Where]) -> Encoded:
        with self._choices.open(job.name, job.warn) as source:
            form, split = (source.sample_rate, source.encoding), bool(self._choices.split)
            return await self._jobs.encode(
                source.pcm, self.codebooks, split, *form, job.on_progress
            )


class EncodingToFiles(_Encoding[Output | None]):
    suffix = ".codes"
    prints_json = False

    async def _process(self, job: Job[Output | None]) -> None:
        with job.output.open(self.fingerprint) if job.output else contextlib.nullcontext() as file:
            channels, _ = await self._encode(job)
            codes = channels if self._choices.split else channels[0]
            if file:
                CodeFile(codes, self._identity).write(file, self.suffix)
        self.finished.append((job.name, channels.shape[1]))
        if self.prints_json:
            print(json.dumps({"codes": codes.tolist()}))


class EncodingToDataset(_Encoding["Place"]):
    dataset: "Dataset"

    async def _run_unfinished(self, tasks: list[Task["Place"]], slots: int) -> None:
        adds, self._skips_finished = self._skips_finished, True  # those in the journal
        with self.dataset.writing(self._identity, self.codebooks, adds):
            await super()._run_unfinished(tasks, slots)

    async def _process(self, job: Job["Place"]) -> None:
        self.dataset.add(job.output, await self._encode(job))


class Decoding(_CodecBatch[Output | None]):
    """With no output, the audio goes to standard output."""

    doing, done = "Decoding", "decoded"
    channel: int | None = None

    def _probe(self, name: str) -> float | None:
        return int(CodeFile.load(Path(name)).codes.shape[-2]) / FRAME_RATE

    async def _process(self, job: Job[Output | None]) -> None:
        stored = CodeFile.load(Path(job.name))
        if stored.codec:
            check_codec(self._identity, stored.codec, "the codec service", job.name)
        channels = stored.codes if stored.codes.ndim == 3 else stored.codes[None]
        if (self.channel or 1) > len(channels):
            raise InvalidInput(f"there is no channel {self.channel or 1}; it has {len(channels)}")
        if self.channel:
            channels = channels[self.channel - 1, None]
        with contextlib.ExitStack() as stack:
            if job.output:
                file = stack.enter_context(job.output.open(self.fingerprint))
                writer = stack.enter_context(writer_on(file, job.output.path, len(channels)))
            else:
                writer = stack.enter_context(open_writer(STANDARD_STREAM, len(channels)))
            await self._decode(list(map(code_rows, channels)), writer, job)
        self.finished.append((str(job.output.path) if job.output else "-", channels.shape[1]))

    async def _decode(self, channels: list[Codes], write: AudioSink, job: Job[Any]) -> None:
        """All but the last channel wait on disk, as they may not all get a slot at once."""
        with tempfile.TemporaryFile() as earlier:
            for codes in channels[:-1]:
                async with contextlib.aclosing(self._jobs.decode(codes)) as frames:
                    async for frame in frames:
                        earlier.write(frame.tobytes())
            index, length = 0, len(channels[-1])
            async with contextlib.aclosing(self._jobs.decode(channels[-1])) as frames:
                async for frame in frames:
                    sides = []
                    for channel in range(len(channels) - 1):
                        earlier.seek((channel * length + index) * frame.nbytes)
                        sides.append(np.frombuffer(earlier.read(frame.nbytes), frame.dtype))
                    write(np.column_stack([*sides, frame]))
                    job.on_progress((index := index + 1) / FRAME_RATE)
