"""The bytes that audio files start with. They also show where one file was joined to another."""

import re

LONGEST_SIGNATURE = 16  # bytes


def _pattern(*choices: bytes) -> re.Pattern[bytes]:
    return re.compile(b"|".join(choices), re.DOTALL)


ID3 = _pattern(rb"ID3[\x02-\x04]\x00.[\x00-\x7f]{4}")  # a tag, usually before an MP3
MP4 = _pattern(rb"\x00\x00..ftyp")
OGG = _pattern(rb"OggS\x00\x02")  # a stream's first page
# Unlike a tag or an MP4, a file of these kinds holds no other of its own kind.
_NEVER_NESTED = [
    OGG,
    _pattern(rb"R(?:IFF|F64)....(?:WAVE|AVI )"),
    _pattern(rb"riff\x2e\x91\xcf\x11"),  # Wave64
    _pattern(rb"FORM....AIF[FC]"),
    _pattern(rb"fLaC[\x00\x80]\x00\x00\x22"),
    _pattern(rb"\x1aE\xdf\xa3.{1,8}B[\x82\x86\xf7]"),  # Matroska and WebM
    _pattern(rb"FLV\x01[\x01\x04\x05]\x00\x00\x00\t"),
    _pattern(rb"0&\xb2u\x8ef\xcf\x11"),  # Windows Media
    _pattern(rb"caff\x00\x01\x00\x00"),
    _pattern(rb"\.snd\x00\x00\x00"),
    _pattern(rb"#!AMR(?:-WB)?\n"),
]
_UNTAGGED = _pattern(*(kind.pattern for kind in [MP4, *_NEVER_NESTED]))
ANY_FILE = _pattern(ID3.pattern, _UNTAGGED.pattern)

# FFmpeg must seek in these: MP4 and QuickTime, whose index may be at the end, CAF, Monkey's Audio,
# WavPack and Windows TV.
NEEDS_SEEKING = _pattern(rb"....(?:ftyp|moov|mdat|wide|free|skip)", rb"caff|MAC |wvpk|\xb7\xd8\0 ")

_MPEG_AUDIO = _pattern(ID3.pattern, rb"\xff[\xe0-\xff]")
# How the other formats start, whose joins are not looked for.
OTHER_FILE = _pattern(rb"TTA1|wvpk|MAC |NIST_1A|Creative V|nut/|MPCK|tBaK|ajkg|DSD |\.RMF|....moov")
# How a run of frames starts, as samples might too: MP3 or AAC, AC-3, DTS, and MPEG's two streams.
SYNC_WORD = _pattern(
    rb"\xff[\xe0-\xff][^\xf0-\xff]|\x0b\x77|\x7f\xfe\x80\x01|G[@\x1f]|\0\0\x01\xba"
)


def next_file_signature(start: bytes) -> re.Pattern[bytes] | None:
    """What can only be the start of another file, within one that starts with these bytes."""
    if _MPEG_AUDIO.match(start):  # bare frames, which would otherwise run on through anything
        return _UNTAGGED
    return next((kind for kind in _NEVER_NESTED if kind.match(start)), None)
