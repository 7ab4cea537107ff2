from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class Accepted(_message.Message):
    __slots__ = ("window", "history_frames")
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FRAMES_FIELD_NUMBER: _ClassVar[int]
    window: int
    history_frames: int
    def __init__(self, window: _Optional[int] = ..., history_frames: _Optional[int] = ...) -> None: ...

class Resume(_message.Message):
    __slots__ = ("first_index", "history_frames", "counted_frames")
    FIRST_INDEX_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FRAMES_FIELD_NUMBER: _ClassVar[int]
    COUNTED_FRAMES_FIELD_NUMBER: _ClassVar[int]
    first_index: int
    history_frames: int
    counted_frames: int
    def __init__(self, first_index: _Optional[int] = ..., history_frames: _Optional[int] = ..., counted_frames: _Optional[int] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("draining", "lag_seconds")
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    LAG_SECONDS_FIELD_NUMBER: _ClassVar[int]
    draining: bool
    lag_seconds: float
    def __init__(self, draining: bool = ..., lag_seconds: _Optional[float] = ...) -> None: ...

class AudioFrame(_message.Message):
    __slots__ = ("index", "pcm", "is_rushing")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    PCM_FIELD_NUMBER: _ClassVar[int]
    IS_RUSHING_FIELD_NUMBER: _ClassVar[int]
    index: int
    pcm: bytes
    is_rushing: bool
    def __init__(self, index: _Optional[int] = ..., pcm: _Optional[bytes] = ..., is_rushing: bool = ...) -> None: ...

class CodeFrame(_message.Message):
    __slots__ = ("index", "codes", "latent", "starts_piece")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    CODES_FIELD_NUMBER: _ClassVar[int]
    LATENT_FIELD_NUMBER: _ClassVar[int]
    STARTS_PIECE_FIELD_NUMBER: _ClassVar[int]
    index: int
    codes: _containers.RepeatedScalarFieldContainer[int]
    latent: _containers.RepeatedScalarFieldContainer[float]
    starts_piece: bool
    def __init__(self, index: _Optional[int] = ..., codes: _Optional[_Iterable[int]] = ..., latent: _Optional[_Iterable[float]] = ..., starts_piece: bool = ...) -> None: ...

class Slots(_message.Message):
    __slots__ = ("total", "free", "room", "load")
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    FREE_FIELD_NUMBER: _ClassVar[int]
    ROOM_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    total: int
    free: int
    room: int
    load: float
    def __init__(self, total: _Optional[int] = ..., free: _Optional[int] = ..., room: _Optional[int] = ..., load: _Optional[float] = ...) -> None: ...

class CodecIdentity(_message.Message):
    __slots__ = ("file_name", "sha256", "codebook_size", "weights_sha256")
    FILE_NAME_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    CODEBOOK_SIZE_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_SHA256_FIELD_NUMBER: _ClassVar[int]
    file_name: str
    sha256: str
    codebook_size: int
    weights_sha256: str
    def __init__(self, file_name: _Optional[str] = ..., sha256: _Optional[str] = ..., codebook_size: _Optional[int] = ..., weights_sha256: _Optional[str] = ...) -> None: ...
