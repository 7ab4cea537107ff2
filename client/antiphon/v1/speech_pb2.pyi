from antiphon.v1 import common_pb2 as _common_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Speech(_message.Message):
    __slots__ = ("variant", "voices", "default_voice", "voice_space", "max_voice_bytes", "rereads_text", "codebooks", "cannot_clone", "speaks_dialogue", "times_words")
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    VOICES_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_VOICE_FIELD_NUMBER: _ClassVar[int]
    VOICE_SPACE_FIELD_NUMBER: _ClassVar[int]
    MAX_VOICE_BYTES_FIELD_NUMBER: _ClassVar[int]
    REREADS_TEXT_FIELD_NUMBER: _ClassVar[int]
    CODEBOOKS_FIELD_NUMBER: _ClassVar[int]
    CANNOT_CLONE_FIELD_NUMBER: _ClassVar[int]
    SPEAKS_DIALOGUE_FIELD_NUMBER: _ClassVar[int]
    TIMES_WORDS_FIELD_NUMBER: _ClassVar[int]
    variant: str
    voices: _containers.RepeatedScalarFieldContainer[str]
    default_voice: str
    voice_space: str
    max_voice_bytes: int
    rereads_text: bool
    codebooks: int
    cannot_clone: bool
    speaks_dialogue: bool
    times_words: bool
    def __init__(self, variant: _Optional[str] = ..., voices: _Optional[_Iterable[str]] = ..., default_voice: _Optional[str] = ..., voice_space: _Optional[str] = ..., max_voice_bytes: _Optional[int] = ..., rereads_text: bool = ..., codebooks: _Optional[int] = ..., cannot_clone: bool = ..., speaks_dialogue: bool = ..., times_words: bool = ...) -> None: ...

class SpeakConfig(_message.Message):
    __slots__ = ("voice_name", "voice_file", "temperature", "seed", "steps", "keep_digits", "window", "resume", "keep_markup", "language", "guidance", "padding_bonus", "codebooks", "second_voice", "text_temperature", "top_k", "text_top_k")
    VOICE_NAME_FIELD_NUMBER: _ClassVar[int]
    VOICE_FILE_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    KEEP_DIGITS_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    KEEP_MARKUP_FIELD_NUMBER: _ClassVar[int]
    LANGUAGE_FIELD_NUMBER: _ClassVar[int]
    GUIDANCE_FIELD_NUMBER: _ClassVar[int]
    PADDING_BONUS_FIELD_NUMBER: _ClassVar[int]
    CODEBOOKS_FIELD_NUMBER: _ClassVar[int]
    SECOND_VOICE_FIELD_NUMBER: _ClassVar[int]
    TEXT_TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TEXT_TOP_K_FIELD_NUMBER: _ClassVar[int]
    voice_name: str
    voice_file: VoiceFile
    temperature: float
    seed: int
    steps: int
    keep_digits: bool
    window: int
    resume: SpeechResume
    keep_markup: bool
    language: str
    guidance: float
    padding_bonus: float
    codebooks: int
    second_voice: str
    text_temperature: float
    top_k: int
    text_top_k: int
    def __init__(self, voice_name: _Optional[str] = ..., voice_file: _Optional[_Union[VoiceFile, _Mapping]] = ..., temperature: _Optional[float] = ..., seed: _Optional[int] = ..., steps: _Optional[int] = ..., keep_digits: bool = ..., window: _Optional[int] = ..., resume: _Optional[_Union[SpeechResume, _Mapping]] = ..., keep_markup: bool = ..., language: _Optional[str] = ..., guidance: _Optional[float] = ..., padding_bonus: _Optional[float] = ..., codebooks: _Optional[int] = ..., second_voice: _Optional[str] = ..., text_temperature: _Optional[float] = ..., top_k: _Optional[int] = ..., text_top_k: _Optional[int] = ...) -> None: ...

class SpeechResume(_message.Message):
    __slots__ = ("first_piece", "heard_frames", "next_index", "piece_start")
    FIRST_PIECE_FIELD_NUMBER: _ClassVar[int]
    HEARD_FRAMES_FIELD_NUMBER: _ClassVar[int]
    NEXT_INDEX_FIELD_NUMBER: _ClassVar[int]
    PIECE_START_FIELD_NUMBER: _ClassVar[int]
    first_piece: int
    heard_frames: int
    next_index: int
    piece_start: int
    def __init__(self, first_piece: _Optional[int] = ..., heard_frames: _Optional[int] = ..., next_index: _Optional[int] = ..., piece_start: _Optional[int] = ...) -> None: ...

class SpeechHistory(_message.Message):
    __slots__ = ("codes", "advances", "last")
    CODES_FIELD_NUMBER: _ClassVar[int]
    ADVANCES_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    codes: _containers.RepeatedScalarFieldContainer[int]
    advances: _containers.RepeatedScalarFieldContainer[int]
    last: bool
    def __init__(self, codes: _Optional[_Iterable[int]] = ..., advances: _Optional[_Iterable[int]] = ..., last: bool = ...) -> None: ...

class VoiceFile(_message.Message):
    __slots__ = ("sha256", "size")
    SHA256_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    sha256: str
    size: int
    def __init__(self, sha256: _Optional[str] = ..., size: _Optional[int] = ...) -> None: ...

class TextPart(_message.Message):
    __slots__ = ("text", "last")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    LAST_FIELD_NUMBER: _ClassVar[int]
    text: str
    last: bool
    def __init__(self, text: _Optional[str] = ..., last: bool = ...) -> None: ...

class SpeakRequest(_message.Message):
    __slots__ = ("config", "voice_part", "text", "frames_read", "history")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    VOICE_PART_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FRAMES_READ_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    config: SpeakConfig
    voice_part: bytes
    text: TextPart
    frames_read: int
    history: SpeechHistory
    def __init__(self, config: _Optional[_Union[SpeakConfig, _Mapping]] = ..., voice_part: _Optional[bytes] = ..., text: _Optional[_Union[TextPart, _Mapping]] = ..., frames_read: _Optional[int] = ..., history: _Optional[_Union[SpeechHistory, _Mapping]] = ...) -> None: ...

class SpokenFrame(_message.Message):
    __slots__ = ("index", "latent", "starts_piece", "text", "codes", "words", "lead_in", "advances", "source")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    LATENT_FIELD_NUMBER: _ClassVar[int]
    STARTS_PIECE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    CODES_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    LEAD_IN_FIELD_NUMBER: _ClassVar[int]
    ADVANCES_FIELD_NUMBER: _ClassVar[int]
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    index: int
    latent: _containers.RepeatedScalarFieldContainer[float]
    starts_piece: bool
    text: str
    codes: _containers.RepeatedScalarFieldContainer[int]
    words: _containers.RepeatedCompositeFieldContainer[SpokenWord]
    lead_in: _containers.RepeatedScalarFieldContainer[int]
    advances: _containers.RepeatedScalarFieldContainer[int]
    source: str
    def __init__(self, index: _Optional[int] = ..., latent: _Optional[_Iterable[float]] = ..., starts_piece: bool = ..., text: _Optional[str] = ..., codes: _Optional[_Iterable[int]] = ..., words: _Optional[_Iterable[_Union[SpokenWord, _Mapping]]] = ..., lead_in: _Optional[_Iterable[int]] = ..., advances: _Optional[_Iterable[int]] = ..., source: _Optional[str] = ...) -> None: ...

class SpokenWord(_message.Message):
    __slots__ = ("text", "start_frame", "end_frame")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    START_FRAME_FIELD_NUMBER: _ClassVar[int]
    END_FRAME_FIELD_NUMBER: _ClassVar[int]
    text: str
    start_frame: int
    end_frame: int
    def __init__(self, text: _Optional[str] = ..., start_frame: _Optional[int] = ..., end_frame: _Optional[int] = ...) -> None: ...

class SendVoice(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class SpeakResponse(_message.Message):
    __slots__ = ("accepted", "frame", "send_voice", "notice")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    SEND_VOICE_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    accepted: _common_pb2.Accepted
    frame: SpokenFrame
    send_voice: SendVoice
    notice: _common_pb2.Notice
    def __init__(self, accepted: _Optional[_Union[_common_pb2.Accepted, _Mapping]] = ..., frame: _Optional[_Union[SpokenFrame, _Mapping]] = ..., send_voice: _Optional[_Union[SendVoice, _Mapping]] = ..., notice: _Optional[_Union[_common_pb2.Notice, _Mapping]] = ...) -> None: ...
