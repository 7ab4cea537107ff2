from antiphon.v1 import common_pb2 as _common_pb2
from antiphon.v1 import speech_pb2 as _speech_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ModelKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    MODEL_KIND_UNSPECIFIED: _ClassVar[ModelKind]
    MODEL_KIND_DIALOGUE: _ClassVar[ModelKind]
    MODEL_KIND_SPEECH_TO_TEXT: _ClassVar[ModelKind]
    MODEL_KIND_TRANSLATION: _ClassVar[ModelKind]
    MODEL_KIND_TEXT_TO_SPEECH: _ClassVar[ModelKind]
MODEL_KIND_UNSPECIFIED: ModelKind
MODEL_KIND_DIALOGUE: ModelKind
MODEL_KIND_SPEECH_TO_TEXT: ModelKind
MODEL_KIND_TRANSLATION: ModelKind
MODEL_KIND_TEXT_TO_SPEECH: ModelKind

class LmServiceGetInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class LmServiceGetInfoResponse(_message.Message):
    __slots__ = ("model", "kind", "codec", "input_codebooks", "output_codebooks", "context_frames", "default_sampling", "precision", "device", "slots", "transcription", "pause_heads", "translation", "personas", "output_delay", "padding_token", "speech", "fingerprint", "missing_kernels", "folder", "version")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    CODEC_FIELD_NUMBER: _ClassVar[int]
    INPUT_CODEBOOKS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_CODEBOOKS_FIELD_NUMBER: _ClassVar[int]
    CONTEXT_FRAMES_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_SAMPLING_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    TRANSCRIPTION_FIELD_NUMBER: _ClassVar[int]
    PAUSE_HEADS_FIELD_NUMBER: _ClassVar[int]
    TRANSLATION_FIELD_NUMBER: _ClassVar[int]
    PERSONAS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_DELAY_FIELD_NUMBER: _ClassVar[int]
    PADDING_TOKEN_FIELD_NUMBER: _ClassVar[int]
    SPEECH_FIELD_NUMBER: _ClassVar[int]
    FINGERPRINT_FIELD_NUMBER: _ClassVar[int]
    MISSING_KERNELS_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    model: str
    kind: ModelKind
    codec: _common_pb2.CodecIdentity
    input_codebooks: int
    output_codebooks: int
    context_frames: int
    default_sampling: Sampling
    precision: str
    device: str
    slots: _common_pb2.Slots
    transcription: Transcription
    pause_heads: int
    translation: Translation
    personas: Personas
    output_delay: int
    padding_token: int
    speech: _speech_pb2.Speech
    fingerprint: str
    missing_kernels: str
    folder: str
    version: str
    def __init__(self, model: _Optional[str] = ..., kind: _Optional[_Union[ModelKind, str]] = ..., codec: _Optional[_Union[_common_pb2.CodecIdentity, _Mapping]] = ..., input_codebooks: _Optional[int] = ..., output_codebooks: _Optional[int] = ..., context_frames: _Optional[int] = ..., default_sampling: _Optional[_Union[Sampling, _Mapping]] = ..., precision: _Optional[str] = ..., device: _Optional[str] = ..., slots: _Optional[_Union[_common_pb2.Slots, _Mapping]] = ..., transcription: _Optional[_Union[Transcription, _Mapping]] = ..., pause_heads: _Optional[int] = ..., translation: _Optional[_Union[Translation, _Mapping]] = ..., personas: _Optional[_Union[Personas, _Mapping]] = ..., output_delay: _Optional[int] = ..., padding_token: _Optional[int] = ..., speech: _Optional[_Union[_speech_pb2.Speech, _Mapping]] = ..., fingerprint: _Optional[str] = ..., missing_kernels: _Optional[str] = ..., folder: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class Translation(_message.Message):
    __slots__ = ("end_token", "max_tail_frames")
    END_TOKEN_FIELD_NUMBER: _ClassVar[int]
    MAX_TAIL_FRAMES_FIELD_NUMBER: _ClassVar[int]
    end_token: int
    max_tail_frames: int
    def __init__(self, end_token: _Optional[int] = ..., max_tail_frames: _Optional[int] = ...) -> None: ...

class Personas(_message.Message):
    __slots__ = ("voices", "max_length")
    VOICES_FIELD_NUMBER: _ClassVar[int]
    MAX_LENGTH_FIELD_NUMBER: _ClassVar[int]
    voices: _containers.RepeatedScalarFieldContainer[str]
    max_length: int
    def __init__(self, voices: _Optional[_Iterable[str]] = ..., max_length: _Optional[int] = ...) -> None: ...

class Persona(_message.Message):
    __slots__ = ("voice_name", "recording", "prompt")
    VOICE_NAME_FIELD_NUMBER: _ClassVar[int]
    RECORDING_FIELD_NUMBER: _ClassVar[int]
    PROMPT_FIELD_NUMBER: _ClassVar[int]
    voice_name: str
    recording: Recording
    prompt: str
    def __init__(self, voice_name: _Optional[str] = ..., recording: _Optional[_Union[Recording, _Mapping]] = ..., prompt: _Optional[str] = ...) -> None: ...

class Recording(_message.Message):
    __slots__ = ("codes",)
    CODES_FIELD_NUMBER: _ClassVar[int]
    codes: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, codes: _Optional[_Iterable[int]] = ...) -> None: ...

class PaceTextRequest(_message.Message):
    __slots__ = ("text",)
    TEXT_FIELD_NUMBER: _ClassVar[int]
    text: str
    def __init__(self, text: _Optional[str] = ...) -> None: ...

class PaceTextResponse(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, tokens: _Optional[_Iterable[int]] = ...) -> None: ...

class PreviewSpeechRequest(_message.Message):
    __slots__ = ("config", "text")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    config: _speech_pb2.SpeakConfig
    text: _speech_pb2.TextPart
    def __init__(self, config: _Optional[_Union[_speech_pb2.SpeakConfig, _Mapping]] = ..., text: _Optional[_Union[_speech_pb2.TextPart, _Mapping]] = ...) -> None: ...

class PreviewSpeechResponse(_message.Message):
    __slots__ = ("piece", "notice")
    PIECE_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    piece: SpeechPiece
    notice: _common_pb2.Notice
    def __init__(self, piece: _Optional[_Union[SpeechPiece, _Mapping]] = ..., notice: _Optional[_Union[_common_pb2.Notice, _Mapping]] = ...) -> None: ...

class SpeechPiece(_message.Message):
    __slots__ = ("source", "text", "pause_seconds")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PAUSE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    source: str
    text: str
    pause_seconds: float
    def __init__(self, source: _Optional[str] = ..., text: _Optional[str] = ..., pause_seconds: _Optional[float] = ...) -> None: ...

class Transcription(_message.Message):
    __slots__ = ("delay_seconds", "prefix_frames", "flush_frames", "padding_token", "boundary_token")
    DELAY_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FRAMES_FIELD_NUMBER: _ClassVar[int]
    FLUSH_FRAMES_FIELD_NUMBER: _ClassVar[int]
    PADDING_TOKEN_FIELD_NUMBER: _ClassVar[int]
    BOUNDARY_TOKEN_FIELD_NUMBER: _ClassVar[int]
    delay_seconds: float
    prefix_frames: int
    flush_frames: int
    padding_token: int
    boundary_token: int
    def __init__(self, delay_seconds: _Optional[float] = ..., prefix_frames: _Optional[int] = ..., flush_frames: _Optional[int] = ..., padding_token: _Optional[int] = ..., boundary_token: _Optional[int] = ...) -> None: ...

class Sampling(_message.Message):
    __slots__ = ("temperature", "text_temperature", "top_k", "text_top_k", "guidance", "pad_mult", "repetition_penalty", "repetition_penalty_context")
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TEXT_TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TEXT_TOP_K_FIELD_NUMBER: _ClassVar[int]
    GUIDANCE_FIELD_NUMBER: _ClassVar[int]
    PAD_MULT_FIELD_NUMBER: _ClassVar[int]
    REPETITION_PENALTY_FIELD_NUMBER: _ClassVar[int]
    REPETITION_PENALTY_CONTEXT_FIELD_NUMBER: _ClassVar[int]
    temperature: float
    text_temperature: float
    top_k: int
    text_top_k: int
    guidance: float
    pad_mult: float
    repetition_penalty: float
    repetition_penalty_context: int
    def __init__(self, temperature: _Optional[float] = ..., text_temperature: _Optional[float] = ..., top_k: _Optional[int] = ..., text_top_k: _Optional[int] = ..., guidance: _Optional[float] = ..., pad_mult: _Optional[float] = ..., repetition_penalty: _Optional[float] = ..., repetition_penalty_context: _Optional[int] = ...) -> None: ...

class GenerateConfig(_message.Message):
    __slots__ = ("sampling", "seed", "max_frames", "persona", "one_way", "first_text_token", "first_output_codes", "resume")
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MAX_FRAMES_FIELD_NUMBER: _ClassVar[int]
    PERSONA_FIELD_NUMBER: _ClassVar[int]
    ONE_WAY_FIELD_NUMBER: _ClassVar[int]
    FIRST_TEXT_TOKEN_FIELD_NUMBER: _ClassVar[int]
    FIRST_OUTPUT_CODES_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    sampling: Sampling
    seed: int
    max_frames: int
    persona: Persona
    one_way: bool
    first_text_token: int
    first_output_codes: _containers.RepeatedScalarFieldContainer[int]
    resume: _common_pb2.Resume
    def __init__(self, sampling: _Optional[_Union[Sampling, _Mapping]] = ..., seed: _Optional[int] = ..., max_frames: _Optional[int] = ..., persona: _Optional[_Union[Persona, _Mapping]] = ..., one_way: bool = ..., first_text_token: _Optional[int] = ..., first_output_codes: _Optional[_Iterable[int]] = ..., resume: _Optional[_Union[_common_pb2.Resume, _Mapping]] = ...) -> None: ...

class InputFrame(_message.Message):
    __slots__ = ("index", "codes", "text_token", "end_of_input", "output_codes", "is_rushing")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    CODES_FIELD_NUMBER: _ClassVar[int]
    TEXT_TOKEN_FIELD_NUMBER: _ClassVar[int]
    END_OF_INPUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_CODES_FIELD_NUMBER: _ClassVar[int]
    IS_RUSHING_FIELD_NUMBER: _ClassVar[int]
    index: int
    codes: _containers.RepeatedScalarFieldContainer[int]
    text_token: int
    end_of_input: bool
    output_codes: _containers.RepeatedScalarFieldContainer[int]
    is_rushing: bool
    def __init__(self, index: _Optional[int] = ..., codes: _Optional[_Iterable[int]] = ..., text_token: _Optional[int] = ..., end_of_input: bool = ..., output_codes: _Optional[_Iterable[int]] = ..., is_rushing: bool = ...) -> None: ...

class GenerateRequest(_message.Message):
    __slots__ = ("config", "frame")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    config: GenerateConfig
    frame: InputFrame
    def __init__(self, config: _Optional[_Union[GenerateConfig, _Mapping]] = ..., frame: _Optional[_Union[InputFrame, _Mapping]] = ...) -> None: ...

class GeneratedFrame(_message.Message):
    __slots__ = ("index", "codes", "text_token", "text", "pause")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    CODES_FIELD_NUMBER: _ClassVar[int]
    TEXT_TOKEN_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    PAUSE_FIELD_NUMBER: _ClassVar[int]
    index: int
    codes: _containers.RepeatedScalarFieldContainer[int]
    text_token: int
    text: str
    pause: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, index: _Optional[int] = ..., codes: _Optional[_Iterable[int]] = ..., text_token: _Optional[int] = ..., text: _Optional[str] = ..., pause: _Optional[_Iterable[float]] = ...) -> None: ...

class GenerateResponse(_message.Message):
    __slots__ = ("accepted", "frame", "notice")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    accepted: _common_pb2.Accepted
    frame: GeneratedFrame
    notice: _common_pb2.Notice
    def __init__(self, accepted: _Optional[_Union[_common_pb2.Accepted, _Mapping]] = ..., frame: _Optional[_Union[GeneratedFrame, _Mapping]] = ..., notice: _Optional[_Union[_common_pb2.Notice, _Mapping]] = ...) -> None: ...

class ConverseRequest(_message.Message):
    __slots__ = ("config", "frame")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    config: GenerateConfig
    frame: _common_pb2.AudioFrame
    def __init__(self, config: _Optional[_Union[GenerateConfig, _Mapping]] = ..., frame: _Optional[_Union[_common_pb2.AudioFrame, _Mapping]] = ...) -> None: ...

class ConverseFrame(_message.Message):
    __slots__ = ("index", "pcm", "text", "text_token", "pause")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    PCM_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    TEXT_TOKEN_FIELD_NUMBER: _ClassVar[int]
    PAUSE_FIELD_NUMBER: _ClassVar[int]
    index: int
    pcm: bytes
    text: str
    text_token: int
    pause: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, index: _Optional[int] = ..., pcm: _Optional[bytes] = ..., text: _Optional[str] = ..., text_token: _Optional[int] = ..., pause: _Optional[_Iterable[float]] = ...) -> None: ...

class ConverseResponse(_message.Message):
    __slots__ = ("accepted", "frame", "notice")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    accepted: _common_pb2.Accepted
    frame: ConverseFrame
    notice: _common_pb2.Notice
    def __init__(self, accepted: _Optional[_Union[_common_pb2.Accepted, _Mapping]] = ..., frame: _Optional[_Union[ConverseFrame, _Mapping]] = ..., notice: _Optional[_Union[_common_pb2.Notice, _Mapping]] = ...) -> None: ...
