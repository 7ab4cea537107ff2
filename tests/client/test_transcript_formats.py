import io
import itertools
import json

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon import TurnEnd, Word
from antiphon.transcription.formats import FORMATS
from antiphon.transcription.labels import LabelledTurnEnd, LabelledWord
from antiphon.transcription.subtitles import CueBuilder, SpeakerCues

EVENTS = [
    Word("Déjà", 0.08, 0.4),
    Word("vu", 0.48, 0.72),
    TurnEnd(0.8),
    Word("Later.", 3725.04, 3725.36),
]


def written(name, events):
    return FORMATS[name].render(events, "a.wav")


def test_text():
    assert written("text", EVENTS) == "Déjà vu\nLater.\n"


def test_json():
    document = json.loads(written("json", EVENTS))
    assert document["words"][0] == {"text": "Déjà", "start": 0.08, "end": 0.4}
    assert (document["file"], document["text"]) == ("a.wav", "Déjà vu Later.")
    assert document["turn_ends"] == [0.8]
    assert json.loads(written("json", []))["words"] == []


def test_json_lines():
    lines = [json.loads(line) for line in written("jsonl", EVENTS).splitlines()]
    assert [line["type"] for line in lines] == ["word", "word", "turn_end", "word"]
    assert lines[2] == {"file": "a.wav", "type": "turn_end", "time": 0.8}


def test_srt_and_vtt():
    srt = (
        "1\n00:00:00,080 --> 00:00:01,080\nDéjà vu\n\n2\n01:02:05,040 --> 01:02:06,040\nLater.\n\n"
    )
    assert written("srt", EVENTS) == srt
    assert written("vtt", EVENTS) == "WEBVTT\n\n" + srt.replace(",", ".")


@pytest.mark.parametrize("name", ["srt", "vtt"])
def test_words_cannot_become_markup_or_timings(name):
    texts = ["<b>x</b>", "00:00:09,000", "-->", "{\\an8}", "\x1b[2J", "R&D"]
    subtitles = written(name, [Word(text, n / 10, n / 10) for n, text in enumerate(texts)])
    assert subtitles.count("-->") == 1
    assert not {"<", "\x1b"} & set(subtitles)
    with av.open(io.BytesIO(subtitles.encode())) as player:
        (cue,) = (packet for packet in player.demux() if packet.size)
    assert (b"R&amp;D" if name == "vtt" else b"R&D") in bytes(cue)


@given(
    st.lists(
        st.tuples(st.text("ab.", min_size=1, max_size=15), *[st.sampled_from([0, 0.08, 2])] * 2)
    )
)
def test_cues_keep_every_word_and_are_short_ordered_and_apart(script):
    builder, cues, time = CueBuilder(), [], 0
    for text, gap, length in script:
        cues.append(builder.push(Word(text, time + gap, time := time + gap + length)))
    cues = list(filter(None, [*cues, builder.finish()]))
    assert " ".join(line for cue in cues for line in cue.lines).split() == [s[0] for s in script]
    times = [time for cue in cues for time in (cue.start, cue.end)]
    assert times == sorted(times)
    for cue in cues:
        assert 0 < cue.end - cue.start <= 7001
        assert len(cue.lines) <= 2
        assert max(map(len, cue.lines)) <= 42


CALL = [
    LabelledWord("Good", 0.0, 0.3, "Agent"),
    LabelledWord("Hi.", 0.2, 0.5, "<Bo>"),
    LabelledWord("morning", 0.4, 1.2, "Agent"),
    LabelledTurnEnd(0.6, "<Bo>"),
    LabelledWord("all", 1.3, 1.5, "Agent"),
    LabelledWord("Bye", 9.0, 9.5, "<Bo>"),
]


def test_speakers_who_talk_at_once_keep_their_own_lines():
    lines = "Agent: Good morning all\n<Bo>: Hi.\n<Bo>: Bye\n"
    assert written("text", CALL) == lines
    document = json.loads(written("json", CALL))
    assert document["text"] == lines.strip()
    assert document["words"][1] == {"text": "Hi.", "start": 0.2, "end": 0.5, "speaker": "<Bo>"}
    assert document["turn_ends"] == [{"time": 0.6, "speaker": "<Bo>"}]
    speakers = [json.loads(line)["speaker"] for line in written("jsonl", CALL).splitlines()]
    assert speakers == [event.speaker for event in CALL]


def test_subtitles_name_their_speakers_in_plain_text():
    srt, vtt = (written(name, CALL).splitlines() for name in ("srt", "vtt"))
    bo = "\N{FULLWIDTH LESS-THAN SIGN}Bo\N{FULLWIDTH GREATER-THAN SIGN}"
    assert srt[2::4] == ["Agent: Good morning all", f"{bo}: Hi.", f"{bo}: Bye"]
    assert vtt[4::4] == ["<v Agent>Good morning all", "<v &lt;Bo&gt;>Hi.", "<v &lt;Bo&gt;>Bye"]


@given(st.lists(st.tuples(st.sampled_from(["Ann", "Bo", "Cy"]), st.sampled_from([0, 0.3, 0.7, 2]))))
def test_a_conversations_cues_keep_every_word_and_come_in_order(script):
    conversation, cues, time = SpeakerCues(), [], 0
    for number, (speaker, gap) in enumerate(script):
        cues += conversation.push(LabelledWord(f"word{number}", time := time + gap, time, speaker))
    cues += conversation.finish()
    said = [(cue.speaker, word) for cue in cues for line in cue.lines for word in line.split()]
    assert sorted(said) == sorted((s, f"word{number}") for number, (s, _) in enumerate(script))
    starts = [cue.start for cue in cues]
    assert all(later >= start - len(cues) for start, later in itertools.pairwise(starts))
    assert all(len(f"{cue.speaker}: {cue.lines[0]}") <= 42 for cue in cues)
