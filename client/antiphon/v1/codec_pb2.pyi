from antiphon.v1 import common_pb2 as _common_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class CodecServiceGetInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class CodecServiceGetInfoResponse(_message.Message):
    __slots__ = ("model", "codec", "sample_rate", "frame_samples", "max_codebooks", "default_codebooks", "precision", "device", "encode_slots", "decode_slots", "latent_size", "missing_kernels", "version")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    CODEC_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_RATE_FIELD_NUMBER: _ClassVar[int]
    FRAME_SAMPLES_FIELD_NUMBER: _ClassVar[int]
    MAX_CODEBOOKS_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_CODEBOOKS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    ENCODE_SLOTS_FIELD_NUMBER: _ClassVar[int]
    DECODE_SLOTS_FIELD_NUMBER: _ClassVar[int]
    LATENT_SIZE_FIELD_NUMBER: _ClassVar[int]
    MISSING_KERNELS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    model: str
    codec: _common_pb2.CodecIdentity
    sample_rate: int
    frame_samples: int
    max_codebooks: int
    default_codebooks: int
    precision: str
    device: str
    encode_slots: _common_pb2.Slots
    decode_slots: _common_pb2.Slots
    latent_size: int
    missing_kernels: str
    version: str
    def __init__(self, model: _Optional[str] = ..., codec: _Optional[_Union[_common_pb2.CodecIdentity, _Mapping]] = ..., sample_rate: _Optional[int] = ..., frame_samples: _Optional[int] = ..., max_codebooks: _Optional[int] = ..., default_codebooks: _Optional[int] = ..., precision: _Optional[str] = ..., device: _Optional[str] = ..., encode_slots: _Optional[_Union[_common_pb2.Slots, _Mapping]] = ..., decode_slots: _Optional[_Union[_common_pb2.Slots, _Mapping]] = ..., latent_size: _Optional[int] = ..., missing_kernels: _Optional[str] = ..., version: _Optional[str] = ...) -> None: ...

class CodecConfig(_message.Message):
    __slots__ = ("codebooks", "latents", "resume", "encodes_only")
    CODEBOOKS_FIELD_NUMBER: _ClassVar[int]
    LATENTS_FIELD_NUMBER: _ClassVar[int]
    RESUME_FIELD_NUMBER: _ClassVar[int]
    ENCODES_ONLY_FIELD_NUMBER: _ClassVar[int]
    codebooks: int
    latents: bool
    resume: _common_pb2.Resume
    encodes_only: bool
    def __init__(self, codebooks: _Optional[int] = ..., latents: bool = ..., resume: _Optional[_Union[_common_pb2.Resume, _Mapping]] = ..., encodes_only: bool = ...) -> None: ...

class EncodeRequest(_message.Message):
    __slots__ = ("config", "frame")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    config: CodecConfig
    frame: _common_pb2.AudioFrame
    def __init__(self, config: _Optional[_Union[CodecConfig, _Mapping]] = ..., frame: _Optional[_Union[_common_pb2.AudioFrame, _Mapping]] = ...) -> None: ...

class EncodeResponse(_message.Message):
    __slots__ = ("accepted", "frame", "notice")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    accepted: _common_pb2.Accepted
    frame: _common_pb2.CodeFrame
    notice: _common_pb2.Notice
    def __init__(self, accepted: _Optional[_Union[_common_pb2.Accepted, _Mapping]] = ..., frame: _Optional[_Union[_common_pb2.CodeFrame, _Mapping]] = ..., notice: _Optional[_Union[_common_pb2.Notice, _Mapping]] = ...) -> None: ...

class DecodeRequest(_message.Message):
    __slots__ = ("config", "frame")
    CONFIG_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    config: CodecConfig
    frame: _common_pb2.CodeFrame
    def __init__(self, config: _Optional[_Union[CodecConfig, _Mapping]] = ..., frame: _Optional[_Union[_common_pb2.CodeFrame, _Mapping]] = ...) -> None: ...

class DecodeResponse(_message.Message):
    __slots__ = ("accepted", "frame", "notice")
    ACCEPTED_FIELD_NUMBER: _ClassVar[int]
    FRAME_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    accepted: _common_pb2.Accepted
    frame: _common_pb2.AudioFrame
    notice: _common_pb2.Notice
    def __init__(self, accepted: _Optional[_Union[_common_pb2.Accepted, _Mapping]] = ..., frame: _Optional[_Union[_common_pb2.AudioFrame, _Mapping]] = ..., notice: _Optional[_Union[_common_pb2.Notice, _Mapping]] = ...) -> None: ...
