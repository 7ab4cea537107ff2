"""Wrong messages, options and peers: each gets its own error, and harms nobody else."""

import itertools

import grpc
import numpy as np
import pytest

from antiphon import Busy, Codec, Error, InvalidInput, Mismatch, Session, Unavailable
from antiphon.transport.identity import check_codec
from antiphon.v1.common_pb2 import CodecIdentity
from faulty import faulty
from helpers import (
    FRAMES,
    GREEDY,
    MOSHI,
    SPEECH,
    Feed,
    RawStream,
    assert_matches_case,
    free_port,
    serve,
)
from random_models import write_moshi

CONFIG = {"config": {}}


def audio(value=0.0, samples=1920, index=0):
    return {"frame": {"index": index, "pcm": np.full(samples, value, "<f4").tobytes()}}


def codes(values, index=0):
    return {"frame": {"index": index, "codes": values}}


@pytest.fixture
def bystander(servers):
    """A call that is half done while the test misbehaves, and must still come out right."""
    call = servers.session(**GREEDY).stream(feed := Feed(*FRAMES[:20]))
    chunks = list(itertools.islice(call, 10))
    yield
    feed.put(*FRAMES[20:])
    feed.end()
    assert_matches_case(chunks + list(call))


@pytest.mark.parametrize(
    ("method", "messages", "phrase"),
    [
        ("Encode", [CONFIG, audio(np.nan)], "NaN or infinite"),
        ("Encode", [CONFIG, audio(), audio(-np.inf, index=1)], "frame 1 has NaN or infinite"),
        ("Encode", [CONFIG, audio([0.5, np.nan, -0.5] * 640)], "NaN or infinite"),
        ("Encode", [CONFIG, audio(1e30)], "scale samples"),
        ("Encode", [CONFIG, audio([0.5, -1e30] * 960)], "reaches 1e+30"),
        ("Encode", [CONFIG, audio(samples=1919)], "1920 float32"),
        ("Encode", [audio()], "must be the configuration"),
        ("Encode", [CONFIG, CONFIG], "sent once"),
        ("Encode", [CONFIG, {}], "only frames"),
        ("Encode", [CONFIG, audio(), audio(index=2)], "frame 1 was due"),
        ("Encode", [{"config": {"codebooks": 33}}], "from 1 to 32"),
        ("Decode", [{"config": {"codebooks": 0}}], "from 1 to 32"),
        ("Decode", [codes([0] * 8)], "must be the configuration"),
        ("Decode", [CONFIG, codes([0] * 7 + [64])], "code 64, out of the range 0 to 63"),
        ("Decode", [CONFIG, codes([])], "takes 8 codebooks"),
        ("Generate", [codes([0] * 8)], "must be the configuration"),
        ("Generate", [CONFIG, codes([-1] * 8)], "code -1"),
        ("Generate", [CONFIG, codes([0] * 9)], "has 9 codes"),
        ("Generate", [{"config": {"sampling": {"temperature": -1}}}], "temperature"),
        ("Generate", [{"config": {"sampling": {"text_temperature": np.nan}}}], "text_temperature"),
        ("Generate", [{"config": {"max_frames": 0}}], "max_frames"),
    ],
)
def test_a_wrong_message_is_an_invalid_argument(servers, bystander, method, messages, phrase):
    with RawStream(servers, method) as stream:
        for message in messages:
            stream.send(**message)
        status, details = stream.status()
    assert status == grpc.StatusCode.INVALID_ARGUMENT
    assert phrase in details


def test_an_oversized_message_is_refused(servers, bystander):
    with RawStream(servers, "Encode") as stream:
        status, details = stream.configure().send(**audio(samples=100_000)).status()
    assert status == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert "larger than max" in details


def test_bytes_that_are_not_protobuf_are_refused(servers, bystander):
    with grpc.insecure_channel(servers.lm) as channel, pytest.raises(grpc.RpcError) as failure:
        list(channel.stream_stream("/antiphon.v1.LmService/Generate")(iter([b"\xff\xff\xff"])))
    assert failure.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_extreme_but_valid_options_work(servers, bystander):
    session = servers.session(temperature=3e38, text_temperature=1e-44, top_k=2**32 - 1)
    assert np.isfinite([chunk.audio for chunk in session.stream(np.full(9600, 8.0))]).all()


def test_an_error_in_mid_stream_keeps_its_kind_while_frames_are_being_written(servers):
    good = np.zeros((200, 8), dtype=int)
    for position in range(1, 120):
        wrong = good.copy()
        wrong[position] = 64
        with pytest.raises(InvalidInput, match=f"frame {position} has code 64"):
            Codec(servers.codec).decode(wrong)


@pytest.mark.parametrize(
    ("wrong", "phrase"),
    [
        (np.zeros((3, 8)), "integers"),
        (np.zeros(8, dtype=int), r"\[frames, codebooks\]"),
        (np.zeros((8, 43), dtype=int), "from 1 to 32"),
        (np.full((3, 8), 2**40), "out of range"),
        ([[1, 2], [3]], "same codebook count"),
    ],
)
def test_wrong_codes_are_invalid_input(servers, wrong, phrase):
    with pytest.raises(InvalidInput, match=phrase):
        Codec(servers.codec).decode(wrong)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"temperature": -0.1}, "temperature"),
        ({"text_temperature": float("nan")}, "text_temperature"),
        ({"top_k": -1}, "top_k"),
        ({"text_top_k": 2.5}, "text_top_k"),
        ({"seed": 2**64}, "seed"),
        ({"max_frames": 0}, "max_frames"),
        ({"lm": "http://localhost:1"}, "host:port"),
        ({"codec": "localhost"}, "host:port"),
        ({"precision": "int8"}, "needs a model"),
        ({"model": MOSHI, "lm": "localhost:1"}, "not both"),
        ({"model": MOSHI, "precision": "int3"}, "unknown precision"),
        ({"prompt": 7}, "prompt"),
    ],
)
def test_a_wrong_option_is_invalid_input(options, phrase):
    with pytest.raises(InvalidInput, match=phrase):
        Session(**options)


def test_no_server_is_unavailable_and_another_address_is_tried(servers, monkeypatch):
    nobody = f"127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=f"LM service at {nobody}.*refused.*antiphon serve"):
        next(Session(servers.codec, nobody).stream(SPEECH))
    with pytest.raises(Unavailable, match=f"codec service at {nobody}"):
        next(Session(nobody, servers.lm).stream(SPEECH))
    with pytest.raises(Unavailable, match="swapped"):
        next(Session(servers.lm, servers.codec).stream(SPEECH))
    monkeypatch.setenv("ANTIPHON_CODEC", f"{nobody}, {servers.codec}")
    monkeypatch.setenv("ANTIPHON_LM", f"{servers.lm},{nobody}")
    assert_matches_case(Session(**GREEDY).stream(SPEECH))


def test_a_full_replica_is_passed_over_and_a_killed_one_ends_its_calls(servers):
    with serve(MOSHI, only=("lm",), slots=1) as small:
        holder = Session(servers.codec, small.lm, resume_timeout=0.5).stream(Feed(FRAMES[0]))
        next(holder)
        with pytest.raises(Busy):
            next(Session(servers.codec, small.lm).stream(SPEECH))
        both = f"{small.lm},{servers.lm}"
        assert_matches_case(Session(servers.codec, both, **GREEDY).stream(SPEECH))
        small.processes["lm"].kill()
        with pytest.raises(Unavailable, match=r"went away.*no replica took the call over"):
            next(holder)


def test_a_codec_with_other_weights_is_refused(servers, bystander, tmp_path):
    same_shapes = write_moshi(tmp_path)
    with serve(same_shapes, only=("codec",)) as other, pytest.raises(Mismatch, match="SHA-256"):
        next(Session(other.codec, servers.lm).stream(SPEECH))


def test_without_a_digest_codecs_are_told_apart_by_their_signatures():
    def identity(name, sha256=""):
        return CodecIdentity(file_name=name, sha256=sha256, codebook_size=2048)

    served = identity("tokenizer-e351c8d8-checkpoint125.safetensors", "09b7")
    check_codec(served, identity("mimi-pytorch-e351c8d8@125.safetensors"), "a", "b")
    with pytest.raises(Mismatch, match="dbaa9758"):
        check_codec(served, identity("mimi-dbaa9758@125.safetensors"), "a", "b")


FAULTY_LM = """
from antiphon_lm.families.moshi.engine import LmEngine

step, steps = LmEngine.step, iter(range(10**9))
LmEngine.step = lambda *arguments: 1 / 0 if next(steps) == 5 else step(*arguments)
"""


def test_a_failed_step_fails_its_caller_and_the_server_goes_on(servers):
    with faulty("lm", MOSHI, FAULTY_LM) as pod:
        session = Session(servers.codec, pod.lm, **GREEDY)
        with pytest.raises(Error, match=r"model step failed \(ZeroDivisionError\)"):
            list(session.stream(SPEECH))
        assert_matches_case(session.stream(SPEECH))
