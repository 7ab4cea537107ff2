"""Uploads as clients really name and label them."""

import pytest
import requests
import soxr

from antiphon.audio.encoding import encode_samples
from recordings import encode, names, spoken

DIGITS = [5, 1, 7, 0]
AT_8_KHZ = soxr.resample(spoken(DIGITS), 24_000, 8000)
ALAW, MULAW = (encode_samples(AT_8_KHZ, encoding) for encoding in ("alaw", "mulaw"))
WAV = encode("wav", spoken(DIGITS))


def upload(url, disposition, media_type, data):
    head = f'--edge\r\nContent-Disposition: form-data; name="file"{disposition}\r\n'
    head += f"Content-Type: {media_type}\r\n" * bool(media_type)
    body = f"{head}\r\n".encode() + data + b"\r\n--edge--\r\n"
    form = {"Content-Type": "multipart/form-data; boundary=edge"}
    return requests.post(f"{url}/v1/audio/transcriptions", body, headers=form)


@pytest.mark.parametrize(
    ("disposition", "media_type", "data"),
    [
        ('; filename="call.alaw"', "application/octet-stream", ALAW),
        ('; filename="CALL.ALAW"', "audio/basic", ALAW),
        ('; filename="call.ulaw"', "", MULAW),
        ('; filename="blob"', "audio/basic", MULAW),
        ("", "audio/PCMA", ALAW),
        ('; filename="call; ward 3; monday.wav"', "audio/wav", WAV),
        ("; filename*=UTF-8''caf%C3%A9.alaw", "", ALAW),
        ('; filename="../café \\"1\\".wav"', "audio/basic", WAV),
        ('; filename=""', "audio/wav", WAV),
        ("", "", WAV),
    ],
    ids=range(10),
)
def test_a_form_gives_the_words(web, disposition, media_type, data):
    answer = upload(web("demo-stt"), disposition, media_type, data)
    assert answer.json() == {"text": " ".join(names(DIGITS))}


def test_a_bare_body_goes_by_its_media_type_and_is_never_guessed(web):
    url = f"{web('demo-stt')}/api/asr-streaming"
    words = requests.post(url, MULAW, headers={"Content-Type": "audio/basic"}).json()
    assert [word["text"] for word in words if word["type"] == "Word"] == names(DIGITS)
    for answer in (requests.post(url, ALAW), upload(web("demo-stt"), "", "", ALAW)):
        assert answer.status_code == 400 and "not audio in a known format" in answer.text
