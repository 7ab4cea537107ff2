"""The flags that several commands share."""

from functools import partial
from typing import Annotated, TypeAlias

from typer import Option

from antiphon.audio.samples import Encoding
from antiphon.options import Precision
from antiphon.transport.services import CODEC, LM, ServiceKind

_service = partial(Option, rich_help_panel="Services")
_raw = partial(Option, rich_help_panel="Raw input")
part = partial(Option, rich_help_panel="Tracks and channels")


def _address(kind: ServiceKind) -> object:
    default = f"`ANTIPHON_{kind.name.upper()}`, then {kind.default_address}"
    return _service(metavar="HOST:PORT", help=f"The {kind.title} service. Default: {default}.")


def _own_model(examples: str) -> object:
    return _service(help=f"Run this folder or hub id while the command lasts, such as {examples}.")


CodecAddress: TypeAlias = Annotated[str | None, _address(CODEC)]
LmAddress: TypeAlias = Annotated[str | None, _address(LM)]
OwnModel: TypeAlias = Annotated[
    str | None, _own_model("`demo` (digits only), or on a GPU `kyutai/moshiko-pytorch-bf16`")
]
OwnCodec: TypeAlias = Annotated[str | None, _own_model("`kyutai/mimi`")]
OwnSpeaker: TypeAlias = Annotated[str | None, _own_model("`kyutai/pocket-tts`")]
OwnTranscriber: TypeAlias = Annotated[str | None, _own_model("`kyutai/stt-1b-en_fr`")]
LmName: TypeAlias = Annotated[
    str | None,
    _service(metavar="NAME", help="The model to call, if --lm lists several that could serve."),
]
OwnPrecision: TypeAlias = Annotated[
    Precision | None, _service(help="The LM's precision, with --model.")
]
RawEncoding: TypeAlias = Annotated[
    Encoding | None, _raw(help="The input is bare mono samples in this encoding.")
]
RawSampleRate: TypeAlias = Annotated[
    int | None,
    _raw(
        metavar="HZ",
        help="The rate of --raw input. Default: 24000 for pcm16, 8000 for mulaw and alaw.",
    ),
]
Track: TypeAlias = Annotated[int | None, part(help="The audio track, counted from 1.", min=1)]
Channel: TypeAlias = Annotated[int | None, part(help="1 is the left. Default: a mix.", min=1)]
AsJson: TypeAlias = Annotated[bool, Option("--json", help="Print JSON.")]
