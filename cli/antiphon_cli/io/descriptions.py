"""Prints what services say of themselves."""

from typing import Any

from google.protobuf.json_format import MessageToDict

from antiphon import FRAME_RATE
from antiphon.printable import printable
from antiphon.transport.routing import kind_name
from antiphon.v1 import codec_pb2, lm_pb2
from antiphon.v1.common_pb2 import CodecIdentity, Slots


def print_rows(title: str, rows: dict[str, str]) -> None:
    print(
        printable("\n".join([title, *(f"  {label:<11}{value}" for label, value in rows.items())]))
    )


def as_dict(answer: Any) -> dict[str, Any]:
    return MessageToDict(
        answer, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def codec_rows(codec: codec_pb2.CodecServiceGetInfoResponse) -> dict[str, str]:
    frames = f"{codec.default_codebooks} codebooks by default, up to {codec.max_codebooks}"
    return {
        "model": codec.model,
        "weights": _identity(codec.codec),
        "runs in": f"{codec.precision} on {codec.device}, under Antiphon {codec.version}",
        "frames": f"latents of {codec.latent_size}" if codec.latent_size else frames,
        "encoding": _slots(codec.encode_slots),
        "decoding": _slots(codec.decode_slots),
    } | kernel_rows(codec.missing_kernels)


def lm_rows(lm: lm_pb2.LmServiceGetInfoResponse) -> dict[str, str]:
    sampling = (f"{field.name} {value:g}" for field, value in lm.default_sampling.ListFields())
    rows = {
        "model": f"{lm.model} ({kind_name(lm)})",
        "needs": _identity(lm.codec),
        "runs in": f"{lm.precision} on {lm.device}, under Antiphon {lm.version}",
        "codebooks": f"hears {lm.input_codebooks}, speaks {lm.output_codebooks}",
        "window": f"{lm.context_frames} frames ({lm.context_frames / FRAME_RATE:g} s)",
        "sampling": ", ".join(sampling),
        "calls": _slots(lm.slots),
    }
    if lm.HasField("transcription"):
        rows["text"] = f"{lm.transcription.delay_seconds:g} s behind, {lm.pause_heads} pause heads"
    if lm.HasField("speech"):
        del rows["codebooks"], rows["window"]
    if voices := lm.personas.voices or lm.speech.voices:
        rows["voices"] = ", ".join(voices)
    return rows | kernel_rows(lm.missing_kernels)


def kernel_rows(why_missing: str) -> dict[str, str]:
    return {"warning": f"slower, without the C kernels: {why_missing}"} if why_missing else {}


def _identity(codec: CodecIdentity) -> str:
    return f"{codec.file_name} (SHA-256 {codec.sha256[:12] or 'unknown'})"


def _slots(slots: Slots) -> str:
    return f"{slots.free} of {slots.total} slots free, with time for {slots.room} live calls"
