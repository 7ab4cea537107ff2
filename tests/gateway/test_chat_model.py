"""A gateway with `--chat-url`, before a scripted chat server."""

import asyncio
import json

import numpy as np
import requests

from antiphon_gateway.routes.realtime.history import messages_of
from callers import quiet, spoken
from realtime_client import COMPLETED, session, transcript_of
from twilio_caller import dial
from wire import words_in

TOOL = {"type": "function", "name": "look_up", "parameters": {"type": "object"}}


def message(role, text):
    return {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}


def ask(client, text, **response):
    client.send("conversation.item.create", item=message("user", text))
    client.send("response.create", response=response)


def history(chat):
    return [(one["role"], one["content"]) for one in chat.requests[-1].json["messages"]]


def test_a_caller_on_the_phone_talks_with_it_and_outlives_its_failure(assistant, chat, running):
    async def call():
        async with dial(assistant, prompt="Be brief.") as caller:
            await caller.say(np.concatenate([spoken("three one"), quiet(4)]))
            await caller.listen_until("mark")
            await caller.say(np.concatenate([spoken("six six"), quiet(2), spoken("two"), quiet(3)]))
            await caller.listen_until("mark")
        return caller.played

    assert words_in(asyncio.run(call()), "mulaw", running("demo-stt")) == "one three two"
    assert history(chat) == [
        *[("system", "Be brief."), ("user", "three one")],
        *[("assistant", "one three"), ("user", "six six\ntwo")],
    ]
    request = chat.requests[-1]
    assert (request.path, request.json["model"]) == ("/v1/chat/completions", "tiny")
    assert request.headers["Authorization"] == "Bearer chat-secret"


def test_the_client_runs_a_tool_and_only_the_models_answer_is_spoken(assistant, chat, running):
    with session(assistant) as client:
        shown = client.update(instructions="You run a shop.", tools=[TOOL]).session
        assert (shown.instructions, shown.tools[0].name) == ("You run a shop.", "look_up")
        client.append(np.concatenate([spoken("four seven one"), quiet(2)]))
        (call,) = client.until("response.done").response.output
        assert (call.name, json.loads(call.arguments)) == ("look_up", {"order": "four seven one"})
        assert client.all("response.function_call_arguments.done")[0].call_id == call.call_id
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "eight two"}
        client.send("conversation.item.create", item=result)
        client.send("response.create", response={"instructions": "Never say six."})
        response = client.until("response.done").response
    assert words_in(client.audio(response), "pcm16", running("demo-stt")) == "eight two"
    assert history(chat) == [
        *[("system", "Never say six."), ("user", "four seven one")],
        *[("assistant", ""), ("tool", "eight two")],
    ]
    function = {"name": "look_up", "parameters": {"type": "object"}}
    assert chat.requests[-1].json["tools"] == [{"type": "function", "function": function}]


def test_typed_messages_get_text_and_take_no_slot(assistant, chat, running):
    running("demo-stt").wait_until_empty()
    with session(assistant) as client:
        client.update(output_modalities=["text"], max_output_tokens=50)
        ask(client, "there Hello")
        (item,) = client.until("response.done").response.output
        aside = {"conversation": "none", "input": [message("user", "aside An")]}
        client.send("response.create", response=aside)
        assert client.until("response.done").response.output[0].content[0].text == "An aside"
        client.send(
            "conversation.item.create", item=message("system", "Hm."), previous_item_id="root"
        )
        ask(client, "again")
        client.until("response.done")
        assert running("demo-stt").taken_slots() == [0, 0, 0]
    assert item.content[0].text == "Hello there"
    assert [e.delta for e in client.all("response.output_text.delta")][:2] == ["Hello", " there"]
    assert [text for _, text in history(chat)[1:]] == ["there Hello", "Hello there", "again"]
    assert history(chat)[0][1].endswith("\nHm.")
    assert chat.requests[-1].json["max_tokens"] == 50


def test_nothing_is_said_until_it_is_asked_for_and_truncation_shortens_the_history(assistant, chat):
    with session(assistant) as client:
        client.update(heard={"turn_detection": {"type": "server_vad", "create_response": False}})
        client.append(np.concatenate([spoken("three two one"), quiet(3)]))
        client.until(COMPLETED)
        client.update()
        assert not client.all("response.created")
        client.send("response.create")
        (item,) = client.until("response.done").response.output
        assert item.content[0].transcript == "one two three"
        client.send(
            "conversation.item.truncate", item_id=item.id, content_index=0, audio_end_ms=500
        )
        ask(client, "again", output_modalities=["text"])
        client.until("response.done")
    assert history(chat)[-2:] == [("assistant", "one"), ("user", "again")]


def test_talking_over_a_reply_cancels_it_and_the_history_has_what_was_heard(assistant, chat):
    with session(assistant) as client:
        ask(client, "one two " * 10)
        client.append(np.concatenate([quiet(1.6), spoken("five"), quiet(3)]))
        cut, answer = (client.until("response.done").response for _ in range(2))
        ask(client, "one two " * 10)
        client.until("response.output_audio.delta")
        client.send("response.cancel")
        assert client.until("response.done").response.status_details.reason == "client_cancelled"
    assert (cut.status, cut.status_details.reason) == ("cancelled", "turn_detected")
    assert (transcript_of(answer), answer.status) == ("five", "completed")
    assert transcript_of(cut).split() in (["two", "one"], ["two", "one", "two"])
    assert history(chat)[2:4] == [("assistant", transcript_of(cut)), ("user", "five")]


def test_a_chat_server_that_fails_gives_an_error_event_and_the_call_goes_on(assistant):
    with session(assistant) as client:
        for fault in ("fail", "drop", "garble", "stall", "cut"):
            ask(client, fault)
            assert "the chat model gave no whole reply" in client.until("error").error.message
            assert (response := client.until("response.done").response).status == "failed"
        assert transcript_of(response).strip() == "one two."
        ask(client, "four")
        assert transcript_of(client.until("response.done").response) == "four"
    assert "chat-secret" not in str(client.events)


def test_a_tools_result_follows_its_call_or_else_is_told_later():
    def call(id):
        return {"type": "function_call", "call_id": id, "name": "f", "arguments": "{}"}

    def result(id):
        return {"type": "function_call_output", "call_id": id, "output": id.upper()}

    items = [call("a"), call("b"), result("b"), message("user", "Well?"), result("a")]
    asking, first, second, user, late = messages_of(items)
    assert [one["id"] for one in asking["tool_calls"]] == ["a", "b"]
    assert ("no result yet" in first["content"], second["content"]) == (True, "B")
    assert (user["content"], late["role"], late["content"][-2]) == ("Well?", "user", "A")


def test_speech_comes_as_telephone_audio_too(assistant, running):
    body = {"input": "4 2 7", "response_format": "mulaw"}
    response = requests.post(f"{assistant}/v1/audio/speech", json=body)
    assert response.headers["Content-Type"] == "audio/basic"
    assert words_in(response.content, "mulaw", running("demo-stt")) == "four two seven"
