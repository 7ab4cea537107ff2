from antiphon.v1 import common_pb2 as _common_pb2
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
MODEL_KIND_UNSPECIFIED: ModelKind
MODEL_KIND_DIALOGUE: ModelKind
MODEL_KIND_SPEECH_TO_TEXT: ModelKind

class LmServiceGetInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class LmServiceGetInfoResponse(_message.Message):
    __slots__ = ("model", "kind", "codec", "input_codebooks", "output_codebooks", "context_frames", "default_sampling", "precision", "device", "slots", "transcription", "pause_heads")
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
    def __init__(self, model: _Optional[str] = ..., kind: _Optional[_Union[ModelKind, str]] = ..., codec: _Optional[_Union[_common_pb2.CodecIdentity, _Mapping]] = ..., input_codebooks: _Optional[int] = ..., output_codebooks: _Optional[int] = ..., context_frames: _Optional[int] = ..., default_sampling: _Optional[_Union[Sampling, _Mapping]] = ..., precision: _Optional[str] = ..., device: _Optional[str] = ..., slots: _Optional[_Union[_common_pb2.Slots, _Mapping]] = ..., transcription: _Optional[_Union[Transcription, _Mapping]] = ..., pause_heads: _Optional[int] = ...) -> None: ...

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
    __slots__ = ("temperature", "text_temperature", "top_k", "text_top_k")
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TEXT_TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    TEXT_TOP_K_FIELD_NUMBER: _ClassVar[int]
    temperature: float
    text_temperature: float
    top_k: int
    text_top_k: int
    def __init__(self, temperature: _Optional[float] = ..., text_temperature: _Optional[float] = ..., top_k: _Optional[int] = ..., text_top_k: _Optional[int] = ...) -> None: ...

class GenerateConfig(_message.Message):
    __slots__ = ("sampling", "seed", "max_frames")
    SAMPLING_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MAX_FRAMES_FIELD_NUMBER: _ClassVar[int]
    sampling: Sampling
    seed: int
    max_frames: int
    def __init__(self, sampling: _Optional[_Union[Sampling, _Mapping]] = ..., seed: _Optional[int] = ..., max_frames: _Optional[int] = ...) -> None: ...

class GenerateRequest(_message.Message):
    __slots__ = ("config", "frame")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    config: GenerateConfig
    frame: _common_pb2.CodeFrame
    def __init__(self, config: _Optional[_Union[GenerateConfig, _Mapping]] = ..., frame: _Optional[_Union[_common_pb2.CodeFrame, _Mapping]] = ...) -> None: ...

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
    __slots__ = ("accepted", "frame")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    accepted: _common_pb2.Accepted
    frame: GeneratedFrame
    def __init__(self, accepted: _Optional[_Union[_common_pb2.Accepted, _Mapping]] = ..., frame: _Optional[_Union[GeneratedFrame, _Mapping]] = ...) -> None: ...
