"""Draining, probes, overload, Converse, access, logs, and callers who misbehave."""

import contextlib
import functools
import itertools
import json
import operator
import signal
import time

import grpc
import numpy as np
import pytest
import trustme
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health_pb2
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from antiphon import Busy, Codec, Denied, Session, StartupError, Tls, Unavailable
from antiphon.v1 import codec_pb2, lm_pb2
from faulty import faulty
from helpers import (
    EXPECTED,
    FRAMES,
    GREEDY,
    MOSHI,
    SPEECH,
    SPEECH_FILE,
    STT_PREFIX,
    Feed,
    RawStream,
    antiphon,
    assert_matches_case,
    decibels,
    serve,
    wait_until,
)
from relay import Relay

Status = grpc.StatusCode
METHODS = {
    name: [f"/{service.full_name}/{method.name}" for method in service.methods]
    for name, module in (("codec", codec_pb2), ("lm", lm_pb2))
    for service in module.DESCRIPTOR.services_by_name.values()
}
SHARED_METHODS = [
    "/grpc.health.v1.Health/Check",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
]


def status_of(channel, method, messages=(b"",), **options):
    call = channel.stream_stream(method)(iter(messages), timeout=30, **options)
    with contextlib.suppress(grpc.RpcError):
        list(call)
    return call.code()


def health(address, name=""):
    with grpc.insecure_channel(address) as channel:
        request = health_pb2.HealthCheckRequest(service=name).SerializeToString()
        answer = channel.unary_unary(SHARED_METHODS[0])(request)
    return health_pb2.HealthCheckResponse.FromString(answer).status == 1


def test_a_full_server_is_ready_and_a_draining_one_serves_its_callers_up_to_the_limit(servers):
    with serve(MOSHI, only=("lm",), slots=2, metrics_port=0, drain_timeout=4) as pod:
        session = Session(servers.codec, pod.lm, **GREEDY)
        first = next(call := session.stream(feed := Feed(FRAMES[0])))
        with RawStream(pod, "Generate").configure() as stubborn:
            with pytest.raises(Busy):
                next(session.stream(SPEECH))
            assert pod.get("lm", "/readyz")[0] == 200
            assert pod.metric("lm", "slot_occupancy") == pod.metric("lm", "refusals_total") == 1
            pod.processes["lm"].terminate()
            assert next(stubborn.call).notice.draining
            assert [pod.get("lm", path)[0] for path in ("/readyz", "/livez")] == [503, 200]
            assert (health(pod.lm), health(pod.lm, "live")) == (False, True)
            with pytest.raises(Unavailable, match="draining"):
                next(session.stream(SPEECH))
            feed.put(*FRAMES[1:])
            feed.end()
            assert_matches_case([first, *call])
            assert stubborn.status()[0] == Status.UNAVAILABLE
        assert pod.processes["lm"].wait() == 0


SLOW_LM = """
import time
from antiphon_lm.families.moshi.engine import LmEngine

step, steps = LmEngine.step, iter(range(10**9))
LmEngine.step = lambda *arguments: time.sleep(0.2 if next(steps) < 20 else 600) or step(*arguments)
"""


def test_a_slow_model_is_told_of_and_a_stuck_one_fails_liveness_and_loses_its_callers(
    servers, caplog
):
    with faulty("lm", MOSHI, SLOW_LM, "--stuck-after=2") as pod:
        with Relay(servers.lm) as spare:
            spare.refuses = True
            session = Session(servers.codec, f"{pod.lm},{spare.address}", **GREEDY)
            call = session.stream(feed := Feed(*FRAMES[:22]))  # more would count as a file
            chunks = [next(call) for _ in range(19)]
            spare.refuses = False
            assert chunks[0].lag == 0 and chunks[-1].lag > 0.5
            assert "slower than real time" in caplog.text
            assert pod.metric("lm", "late_frames_total") >= 19
            assert pod.metric("lm", "lag_seconds") > 1
            feed.put(*FRAMES[22:])
            feed.end()
            assert_matches_case([*chunks, *call])
        assert [pod.get("lm", path)[0] for path in ("/readyz", "/livez")] == [503, 503]
        wait_until(lambda: not health(pod.lm, "live"))


SLOW_ENCODER = """
import time
from antiphon_codec.families.mimi.engines import EncoderEngine

step = EncoderEngine.step
EncoderEngine.step = lambda *given: time.sleep(0.1 * len(given[2][0])) or step(*given)
"""

COSTLY_LM = """
from antiphon_runtime.scheduling.costs import StepCosts

StepCosts.measure = lambda *_: StepCosts(0.01, 0.05)
"""


def test_an_unpaced_sender_keeps_no_caller_out_though_it_never_gets_ahead():
    with (
        faulty("codec", MOSHI, SLOW_ENCODER) as codec,
        faulty("lm", MOSHI, COSTLY_LM, slots=()) as lm,
        Session(codec.codec, lm.lm) as session,
    ):
        unpaced = session.stream(itertools.cycle(FRAMES))
        assert len(list(itertools.islice(unpaced, 18))) == 18
        assert next(session.stream(Feed(FRAMES[0]))).index == 0


def test_by_default_a_model_too_slow_for_two_takes_one_and_a_freeze_counts_as_late(servers, capfd):
    with faulty("lm", MOSHI, COSTLY_LM, slots=()) as pod:
        session = Session(servers.codec, pod.lm, resume_timeout=0)
        next(call := session.stream(feed := Feed(FRAMES[0])))
        with pytest.raises(Busy, match="would make calls late"):
            next(session.stream(Feed(FRAMES[0])))
        assert pod.metric("lm", "load") >= 1 > pod.metric("lm", "slot_occupancy")
        before = pod.metric("lm", "late_frames_total")
        pod.processes["lm"].send_signal(signal.SIGSTOP)
        feed.put(FRAMES[1])
        time.sleep(0.6)
        pod.processes["lm"].send_signal(signal.SIGCONT)
        next(call)
        assert pod.metric("lm", "late_frames_total") == before + 1
        call.close()
        wait_until(lambda: "fallen behind" in capfd.readouterr().err)


def converse(servers, frames, **config):
    with RawStream(servers, "Converse").configure(**config) as stream:
        for index, samples in enumerate(frames):
            stream.send(frame={"index": index, "pcm": samples.tobytes()})
        return stream.end()


def test_converse_equals_the_case_under_one_call_id_that_logs_no_content(capfd):
    with (
        serve(MOSHI, only=("codec",)) as codec,
        serve(MOSHI, only=("lm",), codec=codec.codec) as lm,
    ):
        lm.codec = codec.codec
        frames = converse(lm, FRAMES, sampling=GREEDY)
        lm.wait_until_empty()
        assert len(converse(lm, FRAMES, max_frames=2)) == 2
        with RawStream(lm, "Converse").configure() as stream:
            assert stream.send(frame={"pcm": b"short"}).status()[0] == Status.INVALID_ARGUMENT
        lm.wait_until_empty()
    assert [frame.text_token for frame in frames] == EXPECTED["text_tokens"].tolist()
    audio = np.frombuffer(b"".join(frame.pcm for frame in frames), np.float32)
    assert decibels(audio, EXPECTED["output_pcm"]) > 60
    lines = map(json.loads, capfd.readouterr().err.splitlines())
    logs = [line for line in lines if not line["message"].startswith(("Loading", "Serving"))]
    first = [log for log in logs if log["call_id"] == logs[0]["call_id"]]
    assert sorted(log["rpc"] for log in first) == ["Converse", "Decode", "Encode", "Generate"]
    assert {(log["status"], log["frames"]) for log in first} == {("OK", len(FRAMES))}
    keys = "time service level message call_id rpc status frames model resumed seconds"
    keys += " median_delay_ms worst_delay_ms key audio_in_seconds audio_out_seconds"
    assert {key for log in logs for key in log} == set(keys.split())


def test_converse_supplies_silence_to_speech_to_text_and_needs_a_codec(stt_with_prefix):
    expected = [chunk.text_token for chunk in stt_with_prefix.session().stream(SPEECH)]
    with serve(STT_PREFIX, only=("lm",), codec=stt_with_prefix.codec) as lm:
        assert [frame.text_token for frame in converse(lm, FRAMES)] == expected
    with RawStream(stt_with_prefix, "Converse") as stream:
        assert "--codec" in stream.send(config={}).status()[1]


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pems")
    for name in ("ours", "theirs"):
        authority = trustme.CA()
        certificate = authority.issue_cert("127.0.0.1", "antiphon.test")
        authority.cert_pem.write_to_path(folder / f"{name}.ca")
        certificate.cert_chain_pems[0].write_to_path(folder / f"{name}.crt")
        certificate.private_key_pem.write_to_path(folder / f"{name}.key")
    return lambda name: folder / name


@pytest.fixture(scope="module")
def guarded(pems):
    tls = {
        "tls_cert": pems("ours.crt"),
        "tls_key": pems("ours.key"),
        "tls_client_ca": pems("ours.ca"),
    }
    with serve(MOSHI, token="new,old", metrics_port=0, **tls) as servers:
        yield servers


def test_the_right_token_and_certificate_are_taken(guarded, pems, monkeypatch):
    tls = Tls(pems("ours.ca"), pems("ours.crt"), pems("ours.key"), server_name="antiphon.test")
    assert_matches_case(guarded.session(token="old", tls=tls, **GREEDY).stream(SPEECH))
    with pytest.raises(Denied, match="token"):
        Codec(guarded.codec, token="older", tls=tls).encode(SPEECH)
    with pytest.raises(Unavailable, match="TLS"):
        guarded.session(token="new").info()
    for name, value in {
        "TOKEN": "new",
        "TLS_CA": tls.ca,
        "TLS_CERT": tls.cert,
        "TLS_KEY": tls.key,
    }.items():
        monkeypatch.setenv(f"ANTIPHON_{name}", str(value))
    assert antiphon("talk", SPEECH_FILE, *guarded.flags).returncode == 0
    assert guarded.get("lm", "/readyz")[0] == 200, "probes need neither"


@pytest.mark.parametrize("service", METHODS)
def test_a_wrong_token_or_certificate_is_refused_on_every_rpc(guarded, pems, service):
    def channel(authority, identity):
        files = [f"{authority}.ca", *([f"{identity}.key", f"{identity}.crt"] if identity else [])]
        credentials = grpc.ssl_channel_credentials(*(pems(name).read_bytes() for name in files))
        return grpc.secure_channel(getattr(guarded, service), credentials)

    right = [("authorization", "Bearer new")]
    for method in METHODS[service] + SHARED_METHODS:
        for wrong in (None, "Bearer ne", "Bearer new,old", "Bearer ", "new", "Basic new"):
            metadata = wrong and [("authorization", wrong)]
            assert (
                status_of(channel("ours", "ours"), method, metadata=metadata)
                == Status.UNAUTHENTICATED
            )
        plain = grpc.insecure_channel(getattr(guarded, service))
        for untrusted in (
            plain,
            channel("ours", None),
            channel("ours", "theirs"),
            channel("theirs", "ours"),
        ):
            assert status_of(untrusted, method, metadata=right) == Status.UNAVAILABLE
        assert status_of(channel("ours", "ours"), method, metadata=right) in (
            Status.OK,
            Status.INVALID_ARGUMENT,
        )


def test_a_key_of_another_certificate_is_named(pems):
    with pytest.raises(StartupError, match=r"theirs\.key for TLS"):
        serve(
            MOSHI, only=("lm",), tls_cert=pems("ours.crt"), tls_key=pems("theirs.key")
        ).__enter__()


def test_a_caller_that_floods_and_never_reads_holds_only_its_window(servers):
    with RawStream(servers, "Decode").configure() as flood:
        for index in range(20_000):
            flood.send(frame={"index": index, "codes": [1] * 8})
        assert_matches_case(servers.session(**GREEDY).stream(SPEECH))
        assert flood.call.is_active()


@functools.cache
def messages_of(descriptor):
    """Any message of a type, with values that are often nearly right."""
    numbers = st.sampled_from([0, 0, 0, 1, 1, 2, 8, 63, 64, 2**31 - 1])
    scalars = {
        "STRING": st.sampled_from(["", "voice", "NATF0", "Hi there. ", "../x", "9" * 300]),
        "BYTES": st.builds(
            operator.mul, st.sampled_from([b"\0", b"\xff"]), st.sampled_from([0, 1, 7680, 7680])
        ),
        "BOOL": st.booleans(),
        "FLOAT": st.floats(width=32),
    }
    fields = {}
    for field in descriptor.fields:
        kinds = (
            value for name, value in scalars.items() if field.type == getattr(field, f"TYPE_{name}")
        )
        one = messages_of(field.message_type) if field.message_type else next(kinds, numbers)
        repeated = st.builds(
            lambda value, count: [value] * count, one, st.sampled_from([0, 1, 8, 32])
        )
        fields[field.name] = repeated if field.is_repeated else one
    return st.fixed_dictionaries({}, optional=fields)


@pytest.mark.parametrize("model", ["servers", "personaplex", "tts"])
@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_no_sequence_of_messages_does_worse_than_a_clear_refusal(request, model, data):

    servers = request.getfixturevalue(model)
    name, module = data.draw(st.sampled_from([("codec", codec_pb2), ("lm", lm_pb2)]))
    (service,) = module.DESCRIPTOR.services_by_name.values()
    method = data.draw(st.sampled_from(list(service.methods)))
    build, fields = GetMessageClass(method.input_type), method.input_type.fields_by_name
    if method.client_streaming:
        kinds = ["config", *data.draw(st.lists(st.sampled_from(list(fields)), max_size=3))]
        kinds = kinds[data.draw(st.sampled_from([0, 0, 0, 1])) :]
        values = [
            data.draw(messages_of(method.input_type).filter(lambda m, k=k: k in m)) for k in kinds
        ]
        messages = [
            build(**{k: m[k]}).SerializeToString() for k, m in zip(kinds, values, strict=True)
        ]
        messages += data.draw(st.lists(st.binary(max_size=8), max_size=1))
    else:
        messages = [build(**data.draw(messages_of(method.input_type))).SerializeToString()]
    with grpc.insecure_channel(getattr(servers, name)) as channel:
        status = status_of(channel, f"/{service.full_name}/{method.name}", messages)
    assert status in (Status.OK, Status.INVALID_ARGUMENT)
