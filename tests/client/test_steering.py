"""One-way generation, translation, and forcing the text of a running call."""

import itertools
import json
import weakref

import grpc
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from antiphon import FRAME_RATE, InvalidInput
from helpers import (
    EXPECTED,
    FRAMES,
    GREEDY,
    HIBIKI,
    MOSHI,
    SPEECH,
    Feed,
    RawStream,
    antiphon,
    copy_model,
    expected_tokens,
    import_or_skip,
    serve,
    tokens_of,
)

PADDING, END = 3, 2
ONE_WAY = expected_tokens(MOSHI, "expected-one-way.safetensors")


def reference_tokens(folder, codes, forced=()):
    moshi = import_or_skip("moshi")
    from moshi.run_inference import get_condition_tensors

    from peers.references import load_checkpoint

    checkpoint, texts = load_checkpoint(folder), iter(forced)
    model = checkpoint.get_moshi(dtype=torch.float32)

    def force(token):
        if (wanted := next(texts, None)) is not None:
            token.fill_(wanted)

    conditions = get_condition_tensors(checkpoint.model_type, model, 1, 1.0)
    generator = moshi.models.LMGen(
        model, use_sampling=False, condition_tensors=conditions, on_text_hook=force
    )
    with torch.no_grad(), generator.streaming(1):
        steps = [generator.step(torch.tensor(f).view(1, -1, 1)) for f in [codes[0], *codes]]
    return [tuple(step.flatten().tolist()) for step in steps if step is not None]


def test_one_way_generation_equals_the_case_beside_a_conversation(servers):
    beside = servers.session(**GREEDY).stream(SPEECH)
    first = next(beside)
    assert tokens_of(servers.session(**GREEDY, max_frames=24).stream(None)) == ONE_WAY
    assert tokens_of([first, *beside]) == expected_tokens(MOSHI)


def test_one_way_goes_on_until_closed_and_takes_no_encoder(servers):
    call = servers.session().stream(None)
    assert len(list(itertools.islice(call, 100))) == 100
    assert servers.taken_slots() == [0, 1, 1]
    call.close()
    flags = ["--one-way", "--max-frames", 3, "--json", *servers.flags]
    assert [json.loads(line)["index"] for line in antiphon("talk", *flags).stdout.splitlines()] == [
        0,
        1,
        2,
    ]


def test_models_that_need_audio_refuse_one_way(stt, hibiki):
    for servers in (stt, hibiki):
        with pytest.raises(InvalidInput, match="cannot run one-way"):
            next(servers.session().stream(None))


def test_a_translation_equals_the_case_and_then_the_references_tail(hibiki):
    from antiphon import Codec

    tokens, during = tokens_of(hibiki.session(**GREEDY).stream(SPEECH)), expected_tokens(HIBIKI)
    assert tokens[: len(during)] == during
    codes = Codec(hibiki.codec).encode([FRAMES.ravel(), np.zeros(250 * 1920)]).tolist()
    expected = reference_tokens(HIBIKI, [*codes[: len(FRAMES)], [64] * 16, *codes[len(FRAMES) :]])
    ends = [n for n, row in enumerate(expected) if row[0] == END and n >= len(during)]
    assert tokens == expected[: min(ends, default=len(expected)) + 1]
    assert len(list(hibiki.session(max_frames=7).stream(Feed(*FRAMES[:8])))) == 7


@pytest.mark.parametrize(("text_logits", "tail"), [("always ends", 1), ("never ends", 251)])
def test_only_an_end_after_the_input_counts_and_the_tail_is_limited(
    hibiki, tmp_path, text_logits, tail
):
    folder = copy_model(HIBIKI, tmp_path / "model")
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    tensors["emb.0.weight"][:, 0] = 1000  # a channel that is always large, for one token to read
    tensors["out_norm.alpha"][..., 0] = 1
    tensors["text_linear.weight"][END, 0] = 1000 if text_logits == "always ends" else -1000
    save_file(tensors, folder / "model.safetensors")
    with serve(folder, only=("lm",)) as servers:
        servers.codec = hibiki.codec
        assert len(list(servers.session(**GREEDY).stream(SPEECH))) == len(FRAMES) - 1 + tail


def test_the_protocol_forces_any_frames_text_as_the_reference_would(servers):
    forced = [7, None, None, 0, 100, None, 319, *[None] * 37]
    with RawStream(servers, "Generate") as stream:
        stream.configure(sampling=GREEDY, first_text_token=forced[0])
        for index, codes in enumerate(EXPECTED["input_codes"].tolist()):
            stream.send(frame={"index": index, "codes": codes, "text_token": forced[index + 1]})
        tokens = [(frame.text_token, *frame.codes) for frame in stream.end()]
    assert [tokens[n][0] for n in (0, 3, 4, 6)] == [7, 0, 100, 319]
    assert tokens == reference_tokens(MOSHI, EXPECTED["input_codes"].tolist(), forced)


@pytest.mark.parametrize(
    ("config", "frame"),
    [
        ({}, {"codes": [0] * 8, "text_token": 320}),
        ({}, {"codes": [0] * 8, "text_token": -1}),
        ({}, {"end_of_input": True}),
        ({"one_way": True}, {"codes": [0] * 8}),
    ],
)
def test_a_wrong_frame_is_refused(servers, config, frame):
    with RawStream(servers, "Generate") as stream:
        status, _ = stream.configure(**config).send(frame=frame).status()
    assert status == grpc.StatusCode.INVALID_ARGUMENT


class LiveCall:
    """A call that hears one frame at a time."""

    def __init__(self, session):
        self._feed = Feed()
        self.call = session.stream(self._feed)

    def run(self, frames):
        return [self._feed.put(FRAMES[n % len(FRAMES)]) or next(self.call) for n in range(frames)]


def said(chunks):
    return "".join(chunk.text for chunk in chunks)


def test_injections_are_said_in_order_at_a_speaking_pace(servers):
    with servers.session(**GREEDY) as session:
        (live := LiveCall(session)).call.inject("the fox, né")
        chunks = live.run(3)
        live.call.inject("over the dog.")
        chunks += live.run(60)
    assert said(chunks).startswith(" the fox, né over the dog.")
    assert 0 in [chunk.text_token for chunk in chunks[:1]]
    last = next(n for n in range(60) if said(chunks[:n]).endswith("dog."))
    assert last / FRAME_RATE > 1.5, "six words take time to say"


def test_a_cancelled_injection_stops_and_the_next_one_follows(servers):
    with servers.session(**GREEDY) as session:
        live = LiveCall(session)
        live.run(2)
        long = live.call.inject("the dog " * 50)
        live.call.inject("fox")
        chunks = live.run(12)
        long.cancel()
        chunks += live.run(30)
    assert said(chunks[1:]).startswith(" the dog")
    assert "fox" in said(chunks[12:22])
    assert "dog" not in said(chunks[14:])


def test_mute_silences_one_call_until_released_and_holds_injections(servers):
    with servers.session(**GREEDY) as session:
        live = LiveCall(session)
        assert said(live.run(5))
        live.call.mute(True)
        live.call.inject("the fox")
        muted = live.run(20)
        assert tokens_of(servers.session(**GREEDY).stream(SPEECH)) == expected_tokens(MOSHI)
        live.call.mute(False)
        released = live.run(15)
    assert not said(muted)
    assert not any(chunk.audio.any() for chunk in muted)
    assert {chunk.text_token for chunk in muted[1:]} == {PADDING}
    assert said(released).startswith(" the fox")
    assert all(chunk.audio.any() for chunk in released[1:])


def test_what_cannot_be_injected(servers, stt):
    call = servers.session().stream(SPEECH)
    for text in ("", " \n", "a" * 4001, 7, "\ud800"):
        with pytest.raises(InvalidInput, match="the text to inject"):
            call.inject(text)
    with pytest.raises(InvalidInput, match="waiting already"):
        for _ in range(100):
            call.inject("again")
    (call := stt.session().stream(SPEECH)).inject("hello")
    with pytest.raises(InvalidInput, match="does not speak"):
        next(call)


def test_cancelled_injections_are_not_kept(servers):
    call, injections = servers.session().stream(SPEECH), weakref.WeakSet()
    for _ in range(1000):
        injections.add(injection := call.inject("again"))
        injection.cancel()
    assert len(injections) <= 2
