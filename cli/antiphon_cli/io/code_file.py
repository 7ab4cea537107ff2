"""The file that `antiphon encode` writes. `docs/commands.md` describes it."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from antiphon.audio.files import open_for_reading
from antiphon.errors import InvalidInput
from antiphon.frames import Codes
from antiphon.v1.common_pb2 import CodecIdentity

FORMAT = "antiphon.codes"
VERSION = 1


@dataclass(frozen=True, eq=False)
class CodeFile:
    codes: Codes  # [frames, codebooks]
    codec: CodecIdentity

    def write(self, file: IO[bytes]) -> None:
        metadata = {
            "format": FORMAT,
            "version": str(VERSION),
            "codec_file_name": self.codec.file_name,
            "codec_sha256": self.codec.sha256,
            "codec_weights_sha256": self.codec.weights_sha256,
            "codebook_size": str(self.codec.codebook_size),
        }
        smallest_type = np.int16 if self.codec.codebook_size <= 2**15 else np.int32
        file.write(save({"codes": self.codes.astype(smallest_type)}, metadata))

    @classmethod
    def load(cls, path: Path) -> Self:
        open_for_reading(path).close()  # for its clearer errors
        try:
            with safe_open(path, framework="numpy") as file:
                metadata = file.metadata() or {}
                if metadata["format"] != FORMAT:
                    raise KeyError("format")
                version = int(metadata["version"])
                if version <= VERSION:
                    codec = CodecIdentity(
                        file_name=metadata["codec_file_name"],
                        sha256=metadata["codec_sha256"],
                        weights_sha256=metadata.get("codec_weights_sha256"),
                        codebook_size=int(metadata["codebook_size"]),
                    )
                    return cls(file.get_tensor("codes"), codec)
        except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
            raise InvalidInput(
                f"{path} is damaged, or is not a file of codes from `antiphon encode`"
            ) from error
        raise InvalidInput(f"{path} has format version {version}; upgrade Antiphon to read it")
