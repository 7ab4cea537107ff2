"""`/v1/realtime`, for transcription and with a duplex model."""

import json

import numpy as np
import pytest

from helpers import HIBIKI, PERSONAPLEX, POCKET_TTS, STT_PREFIX
from realtime_client import COMPLETED, DELTA, FORMATS, session, transcript_of
from wire import SAID, clip, digits_alone, talk, words_in


def first_loud_frame():
    return np.flatnonzero(np.abs(clip()).max(axis=1) > 0.05)[0]


def silence(seconds):
    return np.zeros(round(24_000 * seconds), np.float32)


@pytest.mark.parametrize(
    ("encoding", "detection"),
    [("pcm16", "server_vad"), ("mulaw", "semantic_vad"), ("alaw", "server_vad")],
)
def test_the_pause_heads_end_each_turn_of_a_transcription(everything, encoding, detection):
    with session(everything, intent="transcription") as client:
        heard = {"format": {"type": FORMATS[encoding]}, "turn_detection": {"type": detection}}
        shown = client.update("transcription", heard | {"transcription": {"model": "whisper-1"}})
        assert shown.session.audio.input.transcription.model == "demo-stt"
        client.append([clip(), clip()], encoding)
        turns = [client.until(COMPLETED), client.until(COMPLETED)]
    starts, stops = (client.all(f"input_audio_buffer.speech_{x}") for x in ("started", "stopped"))
    for place, turn in enumerate(turns):
        own = [event for event in client.events if getattr(event, "item_id", "") == turn.item_id]
        assert [event.type.rpartition(".")[2] for event in own] == [
            *("speech_started", *["delta"] * 5, "speech_stopped", "committed", "completed")
        ]
        assert "".join(event.delta for event in own[1:6]) == turn.transcript == SAID
        offset = 80 * len(clip()) * place
        assert 0 < starts[place].audio_start_ms - offset < 1500
        assert -500 < stops[place].audio_end_ms - offset - 80 * len(digits_alone()) < 1500
    assert client.all("input_audio_buffer.committed")[1].previous_item_id == turns[0].item_id


def test_commits_and_clears_divide_the_audio_exactly(everything, running):
    with session(everything) as client:
        client.update("transcription", {"turn_detection": None})
        client.send("input_audio_buffer.commit", event_id="early")
        error = client.until("error").error
        assert (error.code, error.event_id) == ("input_audio_buffer_commit_empty", "early")
        assert running("demo-stt").taken_slots()[1] == 0, "no slot until there is audio"
        speech = digits_alone().ravel()[:-100]
        for audio, action in [(speech, "commit"), (speech, "clear"), (silence(0.1), "commit")] * 2:
            client.append(audio)
            client.send(f"input_audio_buffer.{action}")
        turns = [client.until(COMPLETED) for _ in range(4)]
    assert [turn.transcript for turn in turns] == [SAID, "", SAID, ""]
    assert [turn.usage.seconds for turn in turns] == pytest.approx(
        [len(speech) / 24_000, 0.1] * 2, abs=0.001
    )
    assert len(client.all("input_audio_buffer.cleared")) == 2
    assert not client.all("input_audio_buffer.speech_started")


def test_a_session_names_one_of_several_models_and_may_change_its_turn_detection(rivals):
    with session(rivals, intent="transcription") as client:
        assert "several models" in client.update("transcription").error.message
        named = {"transcription": {"model": "demo-stt"}, "turn_detection": None}
        client.update("transcription", named)
        client.append(silence(1))
        client.update("transcription", {"turn_detection": {"type": "semantic_vad"}})
        client.append(clip())
        assert client.until(COMPLETED).transcript == SAID
        assert 1000 < client.all("input_audio_buffer.speech_started")[0].audio_start_ms < 2500


def test_a_model_without_pause_heads_gives_words_and_takes_commits(web):
    with session(web(STT_PREFIX)) as client:
        assert client.events[0].session.type == "transcription"
        client.append(digits_alone())
        client.send("input_audio_buffer.commit")
        assert client.until(COMPLETED).transcript == "".join(e.delta for e in client.all(DELTA))
        assert client.all(DELTA)


def test_a_conversation_has_audio_and_transcripts_both_ways(everything, running):
    encoding = "mulaw"
    form = {"format": {"type": FORMATS[encoding]}}
    with session(everything) as client:
        heard = form | {"transcription": {"model": "gpt-4o-transcribe"}}
        client.update("realtime", heard, form | {"voice": "marin"}, instructions="Be brief.")
        client.append([clip(), clip()], encoding)
        responses = [client.until("response.done").response for _ in range(2)]
    assert [(r.status, transcript_of(r)) for r in responses] == [("completed", SAID)] * 2
    assert [turn.transcript for turn in client.all(COMPLETED)] == [SAID] * 2
    assert [event.item.role for event in client.all("conversation.item.added")] == [
        *["user", "assistant"] * 2
    ]
    assert words_in(client.audio(responses[1]), encoding, running("demo-stt")) == SAID
    deltas = client.all("response.output_audio_transcript.delta")
    assert "".join(event.delta for event in deltas) == SAID * 2
    running("demo").wait_until_empty()
    running("demo-stt").wait_until_empty()


def test_a_client_that_pushes_to_talk_is_answered_though_it_sends_no_more(web):
    with session(web("demo")) as client:
        client.update(heard={"turn_detection": None, "transcription": {}})
        client.append(digits_alone())
        client.send("input_audio_buffer.commit")
        client.send("response.create", response={"metadata": {"asked": "yes"}})
        response = client.until("response.done").response
    assert (transcript_of(response), response.metadata) == (SAID, {"asked": "yes"})
    assert len(client.all("response.created")) == 1
    (failed,) = client.all("conversation.item.input_audio_transcription.failed")
    assert "no speech-to-text model" in failed.error.message


def said(text):
    return {"type": "message", "role": "assistant", "content": [{"text": text}]}


def test_a_client_has_the_model_say_an_assistants_message(web, running):
    with session(web("demo")) as client:
        client.update(instructions="Be brief.")
        client.send("conversation.item.create", item=said("four two"))
        client.send("response.create")
        client.send("response.create", response={"input": [said("nine")]})
        client.append(silence(8))
        responses = [client.until("response.done").response for _ in range(2)]
    assert [transcript_of(response) for response in responses] == ["four two", "nine"]
    audio = b"".join(map(client.audio, responses))
    assert words_in(audio, "pcm16", running("demo-stt")) == "four two nine"


def test_directions_and_tool_output_are_never_read_aloud(web):
    result = {"type": "function_call_output", "call_id": "1", "output": "four two"}
    with session(web("demo")) as client:
        client.send("conversation.item.create", item=result)
        client.send("response.create", response={"input": [result]})
        client.send("response.create", response={"instructions": "six eight"})
        client.send("response.create")
        errors = [client.until("error").error for _ in range(3)]
        client.append(silence(4))
        assert client.until("response.done").response.output == []
    assert all("assistant message" in error.message for error in errors)


def test_without_automatic_responses_the_model_says_only_what_it_is_given(everything, running):
    detection = {"type": "server_vad", "create_response": False}
    with session(everything, model="demo") as client:
        client.append(silence(0.3))  # as frameworks do, before their settings
        client.update(heard={"turn_detection": detection})
        client.append(clip())
        assert client.until(COMPLETED).transcript == SAID
        client.send("response.create", response={"input": [said("eight two five")]})
        response = client.until("response.done").response
    assert len(client.all("response.created")) == 1
    assert words_in(client.audio(response), "pcm16", running("demo-stt")) == "eight two five"


def test_a_cancelled_response_stops_and_the_next_turn_is_answered(web):
    with session(web("demo")) as client:
        client.append([*digits_alone().ravel(), *silence(1)])
        client.until("response.output_audio_transcript.delta")
        client.send("response.cancel")
        cancelled = client.until("response.done").response
        client.append([*silence(4), *clip().ravel()])
        answered = client.until("response.done").response
        client.send("response.cancel")
        assert client.until("error").error.code == "response_cancel_not_active"
    assert (cancelled.status, cancelled.status_details.reason) == ("cancelled", "client_cancelled")
    assert SAID.startswith(transcript_of(cancelled)) and transcript_of(cancelled) != SAID
    assert (answered.status, transcript_of(answered)) == ("completed", SAID)


def test_a_client_that_truncates_when_the_caller_barges_in_gets_the_new_turn_answered(everything):
    with session(everything) as client:
        client.update(heard={"transcription": {}})
        client.append([*digits_alone().ravel(), *silence(1)])
        item_id = client.until("response.output_audio_transcript.delta").item_id
        client.append(clip()[: (cut := first_loud_frame() + 3)])
        client.until("input_audio_buffer.speech_started")
        client.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=80)
        client.append(clip()[cut:])
        responses = [client.until("response.done").response for _ in range(2)]
    assert [response.status for response in responses] == ["cancelled", "completed"]
    assert transcript_of(responses[1]) == client.all(COMPLETED)[1].transcript == SAID


def test_talking_over_a_text_cancels_it(web):
    with session(web("demo")) as client:
        client.send("response.create", response={"input": [said("one two " * 20)]})
        client.until("response.output_audio_transcript.delta")
        client.append(clip())
        response = client.until("response.done").response
    assert (response.status, response.status_details.reason) == ("cancelled", "turn_detected")


def test_a_typed_message_may_open_a_call_but_gets_no_answer_later(web):
    typed = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    with session(web("demo")) as client:
        for status in ("completed", "failed"):
            client.send("conversation.item.create", item=typed | {"id": status})
            client.send("response.create")
            client.append(silence(4))
            response = client.until("response.done").response
            assert (response.status, response.output) == (status, [])
        client.send("conversation.item.retrieve", item_id="failed")
        assert client.until("conversation.item.retrieved").item.content[0].text == "Hi"
        client.send("conversation.item.delete", item_id="failed")
        client.send("conversation.item.retrieve", item_id="failed")
        assert client.until("error").error.code == "item_retrieve_invalid_item_id"


def test_events_without_audio_between_them_and_texts_without_words_are_all_answered(web):
    with session(web("demo")) as client:
        client.send("response.create", response={"input": [said("\u200b")]})
        for _ in range(300):
            client.send("input_audio_buffer.clear")
        client.append(silence(5))
        client.until("response.done")
        while len(client.all("input_audio_buffer.cleared")) < 300:
            client.until("input_audio_buffer.cleared")


def test_instructions_and_voice_are_personaplexs_persona(web, running):
    def first_event(**settings):
        with session(web(PERSONAPLEX)) as client:
            client.update(**settings)
            client.append(clip()[:3])
            return client.until("response.output_audio.delta", "error")

    assert first_event(spoken={"voice": "NATF0"}, instructions="Hi").type != "error"
    assert "too long" in first_event(instructions="word " * 7000).error.message
    with session(web(PERSONAPLEX)) as client:
        for voice, phrase in [("nobody", "unknown voice"), ("/etc/voice.wav", "not a path")]:
            assert phrase in client.update(spoken={"voice": voice}).error.message
        assert client.update(spoken={"voice": "NATF0"}).session.audio.output.voice == "NATF0"
        client.append(clip()[:3])
        client.until("response.output_audio.delta")
        assert client.update(spoken={"voice": "NATF0"}).type == "session.updated"
        assert client.update(instructions="Another role").error.code == "unsupported_feature"
    running(PERSONAPLEX).wait_until_empty()


def test_hibiki_finishes_its_translation_after_a_commit(web, running):
    with session(web(HIBIKI)) as client:
        client.append(clip()[:20])
        client.send("input_audio_buffer.commit")
        response = client.until("response.done").response
        assert (response.status, len(client.audio(response)) > 20 * 3840) == ("completed", True)
        running(HIBIKI).wait_until_empty()
        client.append(clip()[:5])
        client.until("response.output_audio.delta")
    assert not client.all("input_audio_buffer.speech_started")


def test_sessions_outlast_a_hold_without_their_slots(impatient):
    url, stt, dialogue = impatient
    with session(url, intent="transcription") as client:
        for _ in range(2):
            client.append(digits_alone())
            assert client.until(COMPLETED).transcript == SAID
            stt.wait_until_empty()
    with session(url) as client:
        client.append(clip())
        assert transcript_of(client.until("response.done").response) == SAID
        dialogue.wait_until_empty()
        client.append(clip())
        assert transcript_of(client.until("response.done").response) == SAID
    dialogue.wait_until_empty()


def update(**fields):
    return {"type": "session.update", "session": fields}


def heard(**fields):
    return update(audio={"input": fields})


def item(**fields):
    return {"type": "conversation.item.create", "item": fields}


def test_a_wrong_event_gets_an_error_and_the_session_goes_on(everything):
    unsupported = [
        update(tools=[{"type": "function", "name": "look_up"}]),
        update(output_modalities=["text"]),
        update(audio={"output": {"speed": 1.5}}),
        update(type="transcription"),  # as there has been audio
        update(tools=[{"type": "mcp", "server_url": "http://localhost"}]),
        item(role="user", content=[{"type": "input_image", "image_url": "data:,"}]),
        {"type": "response.create", "response": {"output_modalities": ["text"]}},
    ]
    malformed = [
        *("{", "[]", "[" * 100_000, b"\xff", {}, {"type": ["a"]}, {"type": "nope"}),
        *({"type": "input_audio_buffer.append", "audio": bad} for bad in (None, 7, "!", "é")),
        *(update(tools=[7]), update(tool_choice="some"), update(max_output_tokens=0)),
        *(update(type="other"), update(instructions=7), update(audio=[]), update(voice="x")),
        *(update(instructions="\ud800"), update(audio={"output": {"voice": "nobody"}})),
        *(heard(format={"type": "audio/opus"}), heard(format={"rate": 1}), heard(format="pcm16")),
        heard(format={"type": "audio/pcmu", "rate": 16_000}),
        *(heard(turn_detection={"threshold": bad}) for bad in (2, "1", float("nan"))),
        *(heard(turn_detection={"type": "other"}), heard(turn_detection={"eagerness": []})),
        *(
            item(),
            item(role="user", content=[7]),
            item(role="user", content=[{"text": "a" * 10**5}]),
        ),
        {"type": "response.create", "response": {"input": [said("a" * 5000)]}},
        {"type": "response.create", "response": {"input": [None]}},
        {"type": "conversation.item.truncate", "item_id": "absent"},
    ]
    events = [
        {"type": "input_audio_buffer.append", "audio": ""},
        *unsupported,
        *malformed,
        update(),
    ]
    messages = [json.dumps(event) if isinstance(event, dict) else event for event in events]
    received = talk(f"{everything}/v1/realtime", messages, lambda r: "session.updated" in r[-1])
    _, *errors, updated = map(json.loads, received)
    assert [event["error"]["type"] for event in errors] == ["invalid_request_error"] * (
        len(events) - 2
    )
    assert {event["error"]["code"] for event in errors[: len(unsupported)]} == {
        "unsupported_feature"
    }
    assert updated["session"] == json.loads(received[0])["session"]


def test_a_model_that_cannot_listen_is_refused(web):
    with session(web(POCKET_TTS)) as client:
        client.append(silence(0.1))
        assert "not a speech-to-text model" in client.until("error").error.message
