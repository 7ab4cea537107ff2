"""The gateway's bounds on uploads and stalled connections, and its workers."""

import asyncio
import contextlib
import io
import re
import socket
from pathlib import Path
from urllib.parse import urlsplit

import msgpack
import numpy as np
import psutil
import pytest
import requests
import soundfile

import wire
from antiphon import InvalidInput
from antiphon_gateway.intake import MOST_IDLE_SOCKETS
from antiphon_gateway.routes import asr
from helpers import SPEECH_FILE, STT_VAD, Feed, RawStream, free_port, gateway, wait_until

UPLOADS = ["/api/asr-streaming", "/v1/audio/transcriptions"]
FORM = "Content-Type: multipart/form-data; boundary=b\r\n"
FILE_PART = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'


@pytest.fixture(scope="module")
def strict(running):
    with gateway(running(STT_VAD), request_timeout=2, max_uploads=8, max_duration=3600) as found:
        yield found


def connect(url, data=b""):
    parts = urlsplit(url)
    connection = socket.create_connection((parts.hostname, parts.port), timeout=30)
    connection.sendall(data)
    return connection


def post(url, path, audio, missing=0):
    """Sends an upload, but for its last bytes, and leaves the connection open."""
    is_form = path.startswith("/v1")
    body = FILE_PART + audio + b"\r\n--b--\r\n" if is_form else audio
    head = f"POST {path} HTTP/1.1\r\nHost: a\r\n{FORM * is_form}Content-Length: {len(body)}\r\n\r\n"
    return connect(url, head.encode() + body[: len(body) - missing])


def status(connection):
    return int(connection.recv(100).split()[1])


def silence(seconds):
    soundfile.write(file := io.BytesIO(), np.zeros(8000 * seconds, np.int16), 8000, format="FLAC")
    return file.getvalue()


def temporary_files(process):
    count = 0
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            count += link.readlink().name.endswith("(deleted)")
    return count


def test_stalled_headers_and_bodies_time_out(strict):
    url, audio = strict[0], SPEECH_FILE.read_bytes()
    with contextlib.ExitStack() as stack:
        headers = [
            stack.enter_context(connect(url, data)) for data in (b"", b"GET / HTTP/1.1\r\nH")
        ]
        paths = [*UPLOADS, "/v1/audio/speech"]
        bodies = [stack.enter_context(post(url, path, audio, missing=100)) for path in paths]
        assert [connection.recv(100) for connection in headers] == [b"", b""]
        assert list(map(status, bodies)) == [408] * 3


def test_uploads_are_bounded_leave_slots_free_and_are_closed_on_hanging_up(strict, stt):
    (url, process), audio = strict, silence(3000)
    before = temporary_files(process)
    with contextlib.ExitStack() as stack:
        for path in UPLOADS * 4:
            stack.enter_context(post(url, path, audio))
        wait_until(lambda: temporary_files(process) == before + 8)
        wait_until(lambda: stt.taken_slots() == [6, 6, 0])
        with post(url, UPLOADS[0], audio) as refused:
            assert status(refused) == 503
        live = stt.session().stream(Feed(*np.zeros((4, 1920), np.float32)))
        assert next(live).index == 0
        live.close()
    wait_until(lambda: temporary_files(process) == before)
    for path in UPLOADS:
        with post(url, path, bytes(300_000), missing=100):
            wait_until(lambda: temporary_files(process) == before + 1)
        wait_until(lambda: temporary_files(process) == before)


def test_workers_share_the_port_sum_their_metrics_are_replaced_and_drain(stt):
    port = free_port()

    def metric(name):
        text = requests.get(f"http://127.0.0.1:{port}/metrics").text
        (value,) = re.findall(rf"^antiphon_gateway_{name} (.*)", text, re.M)
        return float(value)

    def workers():
        children = psutil.Process(process.pid).children()
        return [child for child in children if child.net_connections()]

    def ask(times):
        assert {requests.get(f"{url}/api/model").status_code for _ in range(times)} == {200}
        return metric('requests_total{route="/api/model",status="200"}')

    with gateway(stt, workers=2, metrics_port=port) as (url, process):
        assert ask(30) == 30
        first, second = workers()
        for worker in (first, second):  # each has had requests, and so has called the services
            assert any(c.status == "ESTABLISHED" for c in worker.net_connections())
        first.kill()
        wait_until(lambda: not first.is_running())
        assert ask(30) == 60

        children, audio = workers(), SPEECH_FILE.read_bytes()
        with post(url, UPLOADS[0], audio, missing=100) as unfinished:
            wait_until(lambda: metric("open_requests") == 1)
            process.terminate()
            wait_until(lambda: requests.get(f"http://127.0.0.1:{port}/readyz").status_code == 503)
            assert metric("open_requests") == 1
            unfinished.sendall(audio[-100:])
            assert status(unfinished) == 200
        assert process.wait(30) == 0
        assert not any(child.is_running() for child in children)


def test_a_file_that_is_too_long_is_refused_without_a_slot(strict, stt):
    with contextlib.ExitStack() as stack:
        for _ in range(8):
            stack.enter_context(RawStream(stt, "Generate").configure())
        for path in UPLOADS:
            with post(strict[0], path, silence(3601)) as upload:
                assert status(upload) == 413


@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("count", [0, 3, 1920, 70_000])
def test_samples_read_as_an_array_are_those_that_msgpack_reads(single, count):
    pcm = np.random.default_rng(count).uniform(-1, 1, count).tolist()
    for message in (
        {"type": "Audio", "pcm": pcm},
        {"pcm": pcm, "type": "Audio"},
        {"type": "Audio", "pcm": [*pcm, 1, 0.5]},
        {"pcm": pcm, "type": "Other"},
    ):
        data = msgpack.packb(message, use_single_float=single)
        found = asr.unpack(data)
        assert found | {"pcm": list(found["pcm"])} == msgpack.unpackb(data)
        is_usual = count > 15 and message["type"] == "Audio" and message["pcm"] is pcm
        assert isinstance(found["pcm"], np.ndarray) == is_usual
        for damaged in (data[:-1], data + b"\0"):
            with pytest.raises(InvalidInput):
                asr.unpack(damaged)


def test_large_text_is_refused_before_it_is_read(strict):
    for kind in ("application/json", "application/x-www-form-urlencoded"):
        path = "/v1/audio/speech" if "json" in kind else "/tts"
        head = f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Type: {kind}\r\n"
        with connect(strict[0], f"{head}Content-Length: 45000000\r\n\r\n".encode()) as connection:
            assert status(connection) == 413
    fields = dict.fromkeys(("prompt", "model"), (None, "a" * 600000))
    assert requests.post(strict[0] + UPLOADS[1], files=fields).status_code == 413
    chunked = requests.post(f"{strict[0]}/v1/audio/speech", iter([b" " * 600_000] * 2))
    assert chunked.status_code == 413
    nested = requests.post(f"{strict[0]}/v1/audio/speech", json={"input": [[]] * 100_000})
    assert "too many values" in nested.text


def test_idle_sockets_and_unfinished_messages_are_bounded(strict):
    upgrade = (
        b"GET /v1/realtime HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: upgrade\r\n"
        b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
    )

    def opens():
        with connect(strict[0], upgrade) as connection:
            return status(connection) == 101

    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(connect(strict[0], upgrade)) for _ in range(MOST_IDLE_SOCKETS)]
        assert set(map(status, idle)) == {101} and not opens()
        for connection in idle[:4]:  # each sends 19 of a message's 20 MiB
            connection.sendall(b"\x81\xff" + (20 << 20).to_bytes(8) + bytes(19 << 20))
        while b"busy" not in (data := idle[3].recv(10_000)):
            assert data
    wait_until(opens)


def test_realtime_takes_fifteen_mib_of_audio_in_one_event(strict, stt):
    append = {"type": "input_audio_buffer.append", "audio": "A" * (20 << 20)}

    async def call():
        async with wire.connect(f"{strict[0]}/v1/realtime") as socket:
            await socket.send_json(append)
            await asyncio.to_thread(wait_until, lambda: stt.taken_slots()[0])

    stt.wait_until_empty()
    asyncio.run(call())
    stt.wait_until_empty()
