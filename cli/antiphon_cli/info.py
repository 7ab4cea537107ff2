"""`antiphon info`: what the services are serving."""

import json
from typing import Any

import typer
from google.protobuf.json_format import MessageToDict

from antiphon import FRAME_RATE, Error, Session
from antiphon.identity import check_codec
from antiphon.rpc import CODEC, LM, get_info
from antiphon.threads import run_blocking
from antiphon.v1 import codec_pb2, lm_pb2
from antiphon.v1.common_pb2 import CodecIdentity, Slots
from antiphon_cli import options
from antiphon_cli.terminal import printable, report_error


def info(
    as_json: options.AsJson = False,
    codec: options.CodecAddress = None,
    lm: options.LmAddress = None,
    model: options.OwnModel = None,
    precision: options.OwnPrecision = None,
) -> None:
    """Describe the services and their free slots. Given one address, ask only that service."""
    session = Session(codec, lm, model=model, precision=precision)
    answers: dict[str, Any] = {}
    failures: list[Error] = []
    if model is not None:
        with session:
            answers = session.info()._asdict()
    else:
        for kind, address in ((CODEC, codec), (LM, lm)):
            if address or not (codec or lm):
                try:
                    answers[kind.name] = run_blocking(get_info(kind, kind.addresses(address)))
                except Error as failure:
                    failures.append(failure)

    if as_json:
        print(json.dumps({name: _as_dict(answer) for name, answer in answers.items()}, indent=2))
    else:
        for name, answer in answers.items():
            title, rows = ("Codec", _codec_rows) if name == CODEC.name else ("LM", _lm_rows)
            lines = (f"  {label:<11}{value}" for label, value in rows(answer).items())
            print(printable("\n".join([title, *lines])))
    for error in failures:
        report_error(error)
    if failures:
        raise typer.Exit(1)
    if len(answers) == 2:
        check_codec(answers["codec"].codec, answers["lm"].codec, "the codec service", "the LM")


def _as_dict(answer: Any) -> dict[str, Any]:
    return MessageToDict(
        answer, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )


def _codec_rows(codec: codec_pb2.CodecServiceGetInfoResponse) -> dict[str, str]:
    return {
        "model": codec.model,
        "weights": _identity(codec.codec),
        "runs in": f"{codec.precision} on {codec.device}",
        "codebooks": f"{codec.default_codebooks} by default, up to {codec.max_codebooks}",
        "encoding": _slots(codec.encode_slots),
        "decoding": _slots(codec.decode_slots),
    }


def _lm_rows(lm: lm_pb2.LmServiceGetInfoResponse) -> dict[str, str]:
    kind = lm_pb2.ModelKind.Name(lm.kind).removeprefix("MODEL_KIND_").lower().replace("_", " ")
    sampling = (f"{field.name} {value:g}" for field, value in lm.default_sampling.ListFields())
    rows = {
        "model": f"{lm.model} ({kind})",
        "needs": _identity(lm.codec),
        "runs in": f"{lm.precision} on {lm.device}",
        "codebooks": f"hears {lm.input_codebooks}, speaks {lm.output_codebooks}",
        "window": f"{lm.context_frames} frames ({lm.context_frames / FRAME_RATE:g} s)",
        "sampling": ", ".join(sampling),
        "calls": _slots(lm.slots),
    }
    if lm.HasField("transcription"):
        rows["text"] = f"{lm.transcription.delay_seconds:g} s behind, {lm.pause_heads} pause heads"
    return rows


def _identity(codec: CodecIdentity) -> str:
    return f"{codec.file_name} (SHA-256 {codec.sha256[:12] or 'unknown'})"


def _slots(slots: Slots) -> str:
    return f"{slots.free} of {slots.total} slots free"
