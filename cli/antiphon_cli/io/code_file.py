"""The files of one recording's codes. `docs/commands.md` describes them."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import numpy as np
from numpy.lib.format import MAGIC_PREFIX
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from antiphon.audio.files import open_for_reading
from antiphon.errors import InvalidInput
from antiphon.frames import Codes
from antiphon.v1.common_pb2 import CodecIdentity

SUFFIXES = (".codes", ".npy")
FORMAT = "antiphon.codes"
VERSION = 2  # which added channels; a file without them is still written as version 1


@dataclass(frozen=True, eq=False)
class CodeFile:
    codes: Codes  # [frames, codebooks], or [channels, frames, codebooks]
    codec: CodecIdentity | None  # which NumPy's format cannot hold

    def write(self, file: IO[bytes], suffix: str) -> None:
        assert self.codec is not None
        codes = self.codes.astype(smallest_type(self.codec))
        if suffix.lower() == ".npy":
            np.save(buffer := io.BytesIO(), codes)  # as it would write to a real file unchecked
            file.write(buffer.getvalue())
        else:
            head = {"format": FORMAT, "version": str(VERSION if codes.ndim == 3 else 1)}
            file.write(save({"codes": codes}, head | describe_codec(self.codec)))

    @classmethod
    def load(cls, path: Path) -> Self:
        """The content decides the format, as a file of release 0.1.0 may have any name."""
        with open_for_reading(path) as file:
            is_numpy = file.read(len(MAGIC_PREFIX)) == MAGIC_PREFIX
        try:
            loaded = cls(np.load(path, mmap_mode="r"), None) if is_numpy else cls._load_own(path)
        except InvalidInput:
            raise
        except (SafetensorError, EOFError, OSError, KeyError, TypeError, ValueError) as error:
            raise InvalidInput(
                f"{path} is damaged, or is not a file of codes from `antiphon encode`"
            ) from error
        codes = loaded.codes
        if codes.dtype.kind not in "iu" or codes.ndim not in (2, 3):
            found = f"{codes.dtype} {list(codes.shape)}"
            raise InvalidInput(f"{path} must hold integers [frames, codebooks], not {found}")
        return loaded

    @classmethod
    def _load_own(cls, path: Path) -> Self:
        with safe_open(path, framework="numpy") as file:
            metadata = file.metadata() or {}
            if metadata["format"] != FORMAT:
                raise KeyError("format")
            if (version := int(metadata["version"])) > VERSION:
                raise InvalidInput(
                    f"{path} has format version {version}; upgrade Antiphon to read it"
                )
            return cls(file.get_tensor("codes"), codec_in(metadata))


def smallest_type(codec: CodecIdentity) -> type[np.int16 | np.int32]:
    return np.int16 if codec.codebook_size <= 2**15 else np.int32


def describe_codec(codec: CodecIdentity) -> dict[str, str]:
    return {
        "codec_file_name": codec.file_name,
        "codec_sha256": codec.sha256,
        "codec_weights_sha256": codec.weights_sha256,
        "codebook_size": str(codec.codebook_size),
    }


def codec_in(metadata: Mapping[str, str]) -> CodecIdentity:
    return CodecIdentity(
        file_name=metadata["codec_file_name"],
        sha256=metadata["codec_sha256"],
        weights_sha256=metadata.get("codec_weights_sha256"),
        codebook_size=int(metadata["codebook_size"]),
    )
