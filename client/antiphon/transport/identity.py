"""Whether two servers hold the same weights."""

import re

from antiphon.errors import Mismatch
from antiphon.v1.common_pb2 import CodecIdentity
from antiphon.v1.lm_pb2 import LmServiceGetInfoResponse

# Kyutai publishes one set of weights under several names, which share a training signature.
_SIGNATURE = re.compile(r"-([0-9a-f]{8})[-@]")
MOSHIS_MIMI = "09b782f0629851a271227fb9d36db65c041790365f11bbe5d3d59369cf863f50"
# The `weights_sha256` of published files, for servers and code files that give only a file's own
# digest, or only its name. The first is `kyutai/mimi`.
_PUBLISHED = {
    "bac7e85083dcded655d24eaadde7e6eea34c0da1b35fa2d284e641bd2b942a5e": MOSHIS_MIMI,
    "e351c8d8": MOSHIS_MIMI,
}
_SHAPE = ("kind", "input_codebooks", "output_codebooks", "output_delay", "context_frames")


def check_codec(found: CodecIdentity, wanted: CodecIdentity, holder: str, wanter: str) -> None:
    """Raises `Mismatch` if they differ. Left alone, a wrong codec gives noise and no error."""
    if not is_same_codec(found, wanted):
        raise Mismatch(
            f"the codec does not match: {holder} has {_describe(found)}, but {wanter} needs "
            f"{_describe(wanted)}. Serve the codec from the same checkpoint"
        )


def is_same_codec(first: CodecIdentity, second: CodecIdentity) -> bool:
    """By their digests; or by their names, if either has none."""
    if first.codebook_size != second.codebook_size:
        return False
    if not (first.sha256 and second.sha256) and _signature(first) == _signature(second):
        return True
    return bool(_digests(first) & _digests(second))


def is_same_model(first: LmServiceGetInfoResponse, second: LmServiceGetInfoResponse) -> bool:
    return first.fingerprint == second.fingerprint and is_same_shape(first, second)


def is_same_shape(first: LmServiceGetInfoResponse, second: LmServiceGetInfoResponse) -> bool:
    """Whether a call that was laid out for one of them would suit the other."""
    return all(getattr(first, field) == getattr(second, field) for field in _SHAPE)


def _digests(codec: CodecIdentity) -> set[str]:
    published = _PUBLISHED.get(codec.sha256 or _signature(codec), "")
    return {codec.sha256, codec.weights_sha256, published} - {""}


def _signature(codec: CodecIdentity) -> str:
    found = _SIGNATURE.search(codec.file_name)
    return found[1] if found else codec.file_name


def _describe(codec: CodecIdentity) -> str:
    digest = f"SHA-256 {codec.sha256[:12]}, " if codec.sha256 else ""
    frames = f"codebooks of {codec.codebook_size}" if codec.codebook_size else "latents"
    return f"{codec.file_name} ({digest}{frames})"
