"""`/twilio`, with a duplex model."""

import asyncio
import json

import numpy as np
import pytest

from antiphon import Chunk
from antiphon_gateway.routes.twilio.playback import Playback
from helpers import PERSONAPLEX
from twilio_caller import dial
from wire import SAID, clip, closing_of, digits_alone, twilio_start, words_in


def test_a_caller_hears_its_digits_read_back_twice(everything, running):
    async def call():
        async with dial(everything, other="ignored") as caller:
            await caller.send("dtmf", track="inbound_track", digit="1")
            for _ in range(2):
                await caller.say([*clip(), *np.zeros((15, 1920))])
                await caller.listen_until("mark")
        return caller

    caller = asyncio.run(call())
    assert words_in(caller.played, "mulaw", running("demo-stt")) == f"{SAID} {SAID}"
    assert "clear" not in caller.events
    running("demo").wait_until_empty()


def test_talking_over_the_greeting_clears_it(everything, running):
    async def call():
        async with dial(everything, greeting="seven two " * 20) as caller:
            await caller.say([*np.zeros((25, 1920)), *digits_alone()])
            await caller.listen_until("clear")
        return caller.played

    assert words_in(asyncio.run(call()), "mulaw", running("demo-stt")).startswith("seven two")


def test_silence_is_left_out_while_twilio_has_a_backlog():
    def sent(level):
        chunk = Chunk(0, np.full(1920, level, np.float32), "", 3, np.zeros(0), np.zeros(0))
        return [m["event"] for _ in range(5000) for m in playback.messages(chunk)]

    playback = Playback(can_be_interrupted=True)
    assert sent(0.1) == ["media"] * 5000
    assert sent(0) == ["media"] * 12 + ["mark"]


def media(payload):
    return json.dumps({"event": "media", "media": {"payload": payload}})


@pytest.mark.parametrize(
    ("model", "messages", "phrase"),
    [
        ("demo", ["{"], "JSON object"),
        ("demo", [media("")], "begin with `start`"),
        ("demo", ['{"event": "start", "start": []}'], "must be an object"),
        ("demo", ['{"event": "start", "start": {}}'], "streamSid"),
        ("demo", [twilio_start()[1].replace("8000", "16000")], "mu-law"),
        ("demo", twilio_start(voice=7), "string"),
        ("demo", twilio_start(voice="NATF0"), "takes no voice or prompt"),
        ("demo", twilio_start(prompt="You sell bread."), "takes no voice or prompt"),
        ("demo", twilio_start(model="absent"), "no model named"),
        ("demo", [*twilio_start(), media("not base64")], "base64"),
        ("demo", [*twilio_start(), '{"event": "mark", "mark": 1}'], "must be an object"),
        ("demo-stt", twilio_start(), "not a dialogue model"),
        (PERSONAPLEX, twilio_start(voice="nobody"), "unknown voice"),
        (PERSONAPLEX, twilio_start(voice=str(PERSONAPLEX / "voice.wav")), "not a path"),
        (PERSONAPLEX, twilio_start(voice="NATF0", prompt="word " * 7000), "too long"),
    ],
    ids=range(15),
)
def test_a_wrong_message_closes_the_socket_with_the_reason(web, running, model, messages, phrase):
    code, reason = closing_of(f"{web(model)}/twilio", messages)
    assert (code, phrase in reason) == (1008, True), reason
    running(model).wait_until_empty()
