"""One `Speak` stream, from its acceptance on: text comes in, and frames go out."""

import asyncio
from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import numpy as np

from antiphon.frames import Codes
from antiphon.v1.speech_pb2 import SpokenFrame
from antiphon_lm.families.kyutai_tts.engine import KyutaiEngine, NeedsText
from antiphon_lm.families.kyutai_tts.text import ScriptWriter, TurnReader
from antiphon_lm.families.kyutai_tts.timeline import SpeechFrame, Timeline
from antiphon_lm.speaking import Exchange
from antiphon_runtime.scheduling.leases import Lease

_STEPS_AHEAD = 3  # asked of the engine, so that its next step never waits for this loop
_RUN = 64  # phrases or known steps, after which other streams get the loop


@dataclass(frozen=True)
class Utterance:
    """Writes a stream's text into a script while the engine speaks it, and sends the frames."""

    exchange: Exchange
    reader: TurnReader
    writer: ScriptWriter
    timeline: Timeline

    async def read(self) -> None:
        async for part in self.exchange.texts():
            for count, line in enumerate(self.reader.read(part.text, part.last), 1):
                self.writer.add(line)
                if count % _RUN == 0:
                    await asyncio.sleep(0)
            if part.last:
                self.writer.finish()

    async def speak(
        self, engine: KyutaiEngine, lease: Lease[None, SpeechFrame | NeedsText | None]
    ) -> None:
        known = await self._known_inputs()
        if self.timeline.is_over:
            return
        lease.prepare(engine.begin(lease.slot, self.timeline, known))
        for _ in range(_STEPS_AHEAD):
            lease.put(None)
        async for answer in lease:
            if isinstance(answer, NeedsText):
                await self._wait_for_text(answer.revision)
            elif answer:
                if answer.index >= self.exchange.next_index:
                    await self.exchange.send(self._describe(answer))
                if answer.is_last:
                    return
            lease.put(None)

    async def _known_inputs(self) -> Codes:
        """The inputs of the steps that a recorded voice and a history make known."""
        timeline, known, count = self.timeline, [], 0
        while timeline.is_prefilling:
            await self.exchange.wait_until(lambda: timeline.can_step)
            if (inputs := timeline.prefill_step()) is not None:
                known.append(inputs)
            if (count := count + 1) % _RUN == 0:
                await asyncio.sleep(0)
        return np.array(known, dtype=np.int64)

    async def _wait_for_text(self, revision: int) -> None:
        await self.exchange.wait_until(lambda: self.writer.script.revision > revision)

    def _describe(self, frame: SpeechFrame) -> SpokenFrame:
        """A frame's message. A word lasts until the next entry starts."""
        timeline, index, script = self.timeline, frame.index, self.writer.script
        advances, lead = timeline.aligner.advances, timeline.lead
        first_new = bisect_left(advances, index + lead) if index else 0
        message = SpokenFrame(
            codes=frame.codes,
            advances=advances[first_new : bisect_right(advances, index + lead)],
            lead_in=None if index else timeline.lead_in.ravel().tolist(),
        )
        current = bisect_right(advances, index) - 1
        if 0 <= current < len(script.entries) and (entry := script.entries[current]).tokens:
            if advances[current] == index:
                message.text = entry.text if entry is script.words[0] else f" {entry.text}"
                message.source = entry.source
            if advances[current + 1 : current + 2] == [index + 1]:
                start = advances[current]
                message.words.add(text=entry.text, start_frame=start, end_frame=index + 1)
        return message
