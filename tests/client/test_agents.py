"""The agent loop, on the demo models, with a caller who keeps in step with it."""

import asyncio
import contextlib
import functools
import re
import sys

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from antiphon import AsyncSession, Busy, InvalidInput, KeyPress, Marker, Speech, TurnEnd, TurnRule
from antiphon_runtime.settings import BUILT_IN_MODELS
from callers import beep, calling, digits_in, hiss, is_loud, key_tone, quiet, spoken
from helpers import POCKET_TTS, copy_model, serve
from wire import joined

LONG = "one two three four five six seven eight"


def in_a_loop(test):
    return functools.wraps(test)(lambda *args, **keywords: asyncio.run(test(*args, **keywords)))


@pytest.fixture
def stt(running):
    yield running("demo-stt")
    assert running("demo-stt").taken_slots() == [0, 0, 0]


@pytest.fixture
def cascade(running, stt):
    yield joined(stt, running("demo-tts"))
    assert running("demo-tts").taken_slots() == [0, 0, 0]


class Script:
    """An agent that says a text, and then reads each turn back."""

    def __init__(self, opening=None, **options):
        self._opening, self._options = opening, options
        self.speeches, self.turns = [], []

    async def __call__(self, call):
        self.call = call
        if self._opening:
            self.speeches.append(await call.say(self._opening, **self._options))
        async for turn in call.turns():
            self.turns.append(turn.key or turn.text)
            self.speeches.append(await call.say(turn.key or turn.text))


@pytest.mark.parametrize("speaker", ["demo-tts", "demo"])
def test_the_caller_hears_only_what_the_agent_says(running, stt, speaker):
    async def agent(call):
        calls.append(call)
        await call.say("**7** 2")
        async for turn in call.turns():
            await call.say(" ".join(reversed(turn.text.split())))

    calls, line = [], [quiet(3), spoken("three one four"), quiet(6), spoken("five nine")]
    session = joined(stt, running(speaker)).session()
    chunks = list(session.run_agent(agent, np.concatenate(line).ravel(), output_encoding="mulaw"))
    reply = b"".join(chunk.data for chunk in chunks)
    assert digits_in(reply, stt, encoding="mulaw") == "seven two four one three nine five"
    transcript = calls[0].transcript
    assert [(turn.speaker, turn.text) for turn in transcript] == [
        *[("agent", "**7** 2"), ("caller", "three one four"), ("agent", "four one three")],
        *[("caller", "five nine"), ("agent", "nine five")],
    ]
    assert transcript[1].start == pytest.approx(3.1, abs=0.3)
    assert transcript[3].start == pytest.approx(sum(map(len, line[:3])) / 12.5 + 0.1, abs=0.3)
    first_sound = next(c.index for c in chunks if c.index > 50 and is_loud(c.audio)) / 12.5
    assert transcript[2].start == pytest.approx(first_sound, abs=0.2)
    assert sum(isinstance(event, TurnEnd) for chunk in chunks for event in chunk.heard) == 2
    assert running(speaker).taken_slots() == [0, 0, 0]


@pytest.mark.parametrize("speaker", ["demo-tts", "demo"])
@in_a_loop
async def test_real_words_stop_the_agent_and_it_learns_what_was_heard(running, stt, speaker):
    async with calling(joined(stt, running(speaker)), agent := Script(LONG)) as caller:
        await caller.hear("one two")
        await caller.send(spoken("nine zero"))
        await caller.hear("nine zero")
        await caller.hang_up()
    cut, answer = agent.speeches
    assert cut.interrupted and cut.heard in ("one two", "one two three")
    assert answer == Speech("nine zero", False)
    assert caller.text == f"{cut.heard} nine zero"
    assert re.fullmatch(rf"{cut.heard}( \w+)? nine zero", digits_in(caller.audio, stt))
    first = agent.call.transcript[0]
    assert (first.text, first.interrupted) == (cut.heard, True)


@in_a_loop
async def test_a_noise_pauses_the_agent_which_then_goes_on(cascade, stt):
    async with calling(cascade, agent := Script(LONG)) as caller:
        await caller.hear("one two")
        start = len(caller.chunks)
        await caller.send(hiss(0.6))
        await caller.hang_up()
    assert not any(is_loud(chunk.audio) for chunk in caller.chunks[start + 5 : start + 8])
    assert (agent.speeches, agent.turns) == ([Speech(LONG, False)], [])
    assert list(dict.fromkeys(digits_in(caller.audio, stt).split())) == LONG.split()


@in_a_loop
async def test_key_tones_and_an_echo_do_not_even_pause_it(cascade):
    async def call(echo, sound):
        options = {"echo": echo, "session_options": {"seed": 1}}
        async with calling(cascade, agent := Script(LONG), **options) as caller:
            await caller.hear("one two")
            await caller.send(sound, quiet(6))
        assert (agent.speeches, agent.turns) == ([Speech(LONG, False)], [])
        return np.trim_zeros(caller.audio)

    plain, with_tone, with_echo = await asyncio.gather(
        call(0, quiet(0.3)),
        call(0, np.concatenate([key_tone(), quiet(0.5), beep()])),
        call(0.4, quiet(0.3)),
    )
    assert len(plain) == len(with_tone) == len(with_echo)


@in_a_loop
async def test_a_caller_can_interrupt_through_an_echo(cascade):
    async with calling(cascade, agent := Script(LONG), echo=0.3) as caller:
        await caller.hear("one two")
        await caller.send(spoken("nine zero nine"), quiet(6))
    assert agent.speeches[0].interrupted
    assert len(agent.turns) == 1 and agent.turns[0].endswith("zero nine")


@pytest.mark.parametrize("in_tasks", [False, True])
@in_a_loop
async def test_an_answer_to_an_earlier_question_is_never_spoken(cascade, in_tasks):
    async def answer(call, turn):
        await found.wait()
        speeches[turn.text] = await call.say(turn.text)

    async def agent(call):
        async with asyncio.TaskGroup() as tasks:
            while turn := await asyncio.wait_for(anext(call.turns(), None), 60):
                task = tasks.create_task(answer(call, turn))
                if not in_tasks:
                    await task

    found, speeches = asyncio.Event(), {}
    async with calling(cascade, agent) as caller:
        await caller.send(spoken("three one"), quiet(2), spoken("two"))
        found.set()  # while the second question is not even known to be one
        await caller.hear("two")
        await caller.hang_up()
    assert speeches == {"three one": Speech("", True), "two": Speech("two", False)}
    assert caller.text == "two"


@in_a_loop
async def test_a_text_that_is_not_interruptible_is_said_whole(cascade):
    async with calling(cascade, agent := Script(LONG, interruptible=False)) as caller:
        await caller.hear("one")
        await caller.send(spoken("nine"))
        await caller.hang_up()
    assert caller.text == f"{LONG} nine"
    assert not agent.speeches[0].interrupted


@pytest.mark.parametrize("speaker", ["demo-tts", "demo", POCKET_TTS], ids=str)
@in_a_loop
async def test_speech_starts_with_the_first_clause_and_reasoning_is_left_out(running, stt, speaker):
    async def parts():
        for part in ["<thi", "nk>nine nine</think>one", " two, "]:
            yield part
        await has_begun.wait()
        yield "three."

    has_begun = asyncio.Event()
    async with calling(joined(stt, running(speaker)), agent := Script(parts())) as caller:
        await caller.hear("one")
        has_begun.set()
        await caller.hang_up()
    assert agent.speeches == [Speech("one two, three.", False)]
    assert caller.text.replace(",", "").rstrip(".") == "one two three"


@in_a_loop
async def test_keys_parameters_and_a_transfer(cascade):
    async def agent(call):
        async for turn in call.turns():
            if turn.key == "0":
                return await call.transfer(call.parameters["desk"])
            await call.say(asyncio.sleep(0, turn.key))
        return None

    async def transfer(number):
        numbers.append(number)

    numbers = []
    async with calling(cascade, agent, parameters={"desk": "+1"}, on_transfer=transfer) as caller:
        for key in "450":
            caller.put(KeyPress(key))
        await caller.listen_until(lambda: caller.has_ended)
    assert (caller.text, numbers) == ("4 5", ["+1"])


@in_a_loop
async def test_without_a_turn_rule_a_marker_ends_the_turn_and_needs_no_more_audio(cascade):
    async with calling(cascade, agent := Script(), turns=False) as caller:
        await caller.send(spoken("three"), quiet(4), spoken("one"))
        assert not agent.turns
        caller.put(marker := Marker(flush=True))
        while caller.text != "three one":
            caller.chunks.append(await anext(caller._chunks))
    assert agent.turns == ["three one"]
    assert any(marker in chunk.heard for chunk in caller.chunks)


@in_a_loop
async def test_the_answer_comes_as_soon_as_the_rule_has_waited(cascade, stt):
    """The model's delay is flushed. The line is in step, so these are frames, and no times."""
    question = np.concatenate([spoken("three one four"), quiet(4)])
    chunks = stt.session().stream(question.ravel())
    paused = [chunk.pause[2] > 0.5 for chunk in chunks]
    rises = paused.index(True, len(spoken("three one four")) - 4)
    for hold in (3, 10):
        async with calling(cascade, Script(), turns=TurnRule(hold=hold / 12.5)) as caller:
            await caller.send(question)
        starts = next(chunk.index for chunk in caller.chunks if chunk.audio.any())
        assert 0 <= starts - (rises + hold) <= 1


async def raises(call):
    await call.say("one")
    raise KeyError("no such order")


async def exits(call):
    sys.exit(1)


async def hangs(call):
    await asyncio.Event().wait()


async def never_writes(call):
    await call.say(asyncio.Event().wait())


async def says_nonsense(call):
    await call.say(7)


async def transfers(call):
    await call.transfer("+1")


@in_a_loop
async def test_an_agent_that_raises_or_hangs_ends_its_own_call_with_a_log_line(cascade, caplog):
    async def fail(agent):
        async with calling(cascade, agent, timeout=0.5, id=agent.__name__) as caller:
            await caller.listen_until(lambda: caller.has_ended)

    async with calling(cascade, Script(), timeout=5) as other:
        await other.send(spoken("three"))
        agents = [raises, exits, hangs, never_writes, says_nonsense, transfers]
        await asyncio.gather(*map(fail, agents))
        await other.hear("three")
    for agent in agents:
        (line,) = [text for text in caplog.messages if text.endswith(f"call {agent.__name__}")]
        assert ("hung" in line) == (agent in (hangs, never_writes))
    assert all(cause in caplog.text for cause in ("no such order", "not int", "cannot transfer"))


@in_a_loop
async def test_a_text_that_the_model_refuses_is_logged_and_the_call_goes_on(cascade, caplog):
    async with calling(cascade, agent := Script("Good morning.")) as caller:
        await caller.send(spoken("five"))
        await caller.hear("five")
    assert agent.speeches[0] == Speech("", False)
    assert "would say none of the text" in caplog.text


@in_a_loop
async def test_a_hang_up_ends_the_speech_and_the_turns(cascade):
    async with calling(cascade, agent := Script(LONG)) as caller:
        await caller.hear("one two")
    assert agent.speeches == [Speech("one two", True)]


@pytest.fixture(scope="module")
def chatty(running, tmp_path_factory):
    """The demo with no pause heads, and which hears a 9 as "Uh-huh," and an 8 as "um"."""
    model = tmp_path_factory.mktemp("models") / "chatty"
    copy_model(BUILT_IN_MODELS / "demo-stt", model, extra_heads_num_heads=0)
    weights = load_file(model / "model.safetensors")
    save_file({k: v for k, v in weights.items() if "extra" not in k}, model / "model.safetensors")
    tokenizer = ModelProto.FromString((model / "tokenizer.model").read_bytes())
    for piece in tokenizer.pieces:
        piece.piece = piece.piece.replace("nine", "Uh-huh,").replace("eight", "um")
    (model / "tokenizer.model").write_bytes(tokenizer.SerializeToString())
    with serve(model, only=["lm"]) as lm:
        lm.codec = running("demo-stt").codec
        yield joined(lm, running("demo-tts"))


@in_a_loop
async def test_a_model_without_pause_heads_ends_turns_by_quiet(chatty):
    async with calling(chatty, agent := Script(), turns=TurnRule(hold=1.5)) as caller:
        await caller.send(spoken("three"), quiet(1), spoken("one"), quiet(2), spoken("four"))
        await caller.hear("four")
    assert agent.turns == ["three one", "four"]
    with pytest.raises(InvalidInput, match="no pause heads"):
        async with calling(chatty, Script(), turns=TurnRule(head=1)) as caller:
            await caller.send(quiet(0.08))


@in_a_loop
async def test_an_uh_huh_lets_the_agent_go_on_but_answers_its_question(chatty):
    async with calling(chatty, agent := Script(LONG)) as caller:
        await caller.hear("one")
        await caller.send(spoken("nine eight"))
        await caller.hear("eight")
        await caller.send(quiet(1), spoken("eight"), quiet(2), spoken("nine"), quiet(2))
    assert (agent.speeches[0], agent.turns) == (Speech(LONG, False), ["Uh-huh,"])


@in_a_loop
async def test_a_call_that_cannot_be_served_is_refused_before_the_agent_starts(running, stt):
    async def refusal(services, **options):
        async with AsyncSession(services.codec, services.lm, **options) as session:
            with pytest.raises(InvalidInput) as raised:
                await anext(session.run_agent(agent := Script(), quiet(1).ravel()))
        assert not hasattr(agent, "call")
        return str(raised.value)

    assert "not a text-to-speech model" in await refusal(stt)
    assert "not a speech-to-text model" in await refusal(running("demo"))
    assert "voice" in await refusal(joined(stt, running("demo-tts")), voice="nobody")


@in_a_loop
async def test_killing_either_model_loses_no_turn_and_a_full_server_refuses(running, stt):
    with (
        serve("demo-stt", only=["lm"], slots=64) as first_stt,
        serve("demo-tts", only=["lm"], slots=1) as first_tts,
    ):
        first_stt.codec, first_tts.codec = stt.codec, running("demo-tts").codec
        services = joined(first_stt, first_tts)
        async with calling(services, Script()) as caller:
            await caller.send(quiet(0.08))
            with pytest.raises(Busy):
                async with calling(services, Script()) as other:
                    await other.send(quiet(0.08))
        ports = [one.lm.rpartition(":")[2] for one in (first_stt, first_tts)]
        async with (
            calling(services, agent := Script()) as caller,
            contextlib.AsyncExitStack() as new,
        ):

            async def replace(old, model, port):
                old.processes["lm"].kill()
                old.processes["lm"].wait()
                await asyncio.to_thread(new.enter_context, serve(model, only=["lm"], lm_port=port))

            await caller.send(spoken("three one"))
            restart = replace(first_stt, "demo-stt", ports[0])
            await asyncio.gather(restart, caller.send(spoken("four one five")))
            await caller.hear("three")
            await replace(first_tts, "demo-tts", ports[1])
            killed = len(caller.chunks)
            await caller.hear("five")
            # The line is silent until the speech resumes, which may be in the middle of a word.
            caller.chunks[killed:] = [one for one in caller.chunks[killed:] if one.audio.any()]
            await caller.send(quiet(2), spoken("nine"))
            await caller.hang_up()
    assert agent.turns == ["three one four one five", "nine"]
    assert digits_in(caller.audio, stt) == "three one four one five nine"
