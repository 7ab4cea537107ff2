"""The flags that several commands share."""

from typing import Annotated, TypeAlias

from typer import Option

from antiphon.audio.samples import Encoding
from antiphon.options import Precision

_SERVICES, _RAW = "Services", "Raw input"

CodecAddress: TypeAlias = Annotated[
    str | None,
    Option(
        "--codec",
        metavar="HOST:PORT",
        help="The codec service. Default: `ANTIPHON_CODEC`, then localhost:50051.",
        rich_help_panel=_SERVICES,
    ),
]
LmAddress: TypeAlias = Annotated[
    str | None,
    Option(
        "--lm",
        metavar="HOST:PORT",
        help="The LM service. Default: `ANTIPHON_LM`, then localhost:50052.",
        rich_help_panel=_SERVICES,
    ),
]


def _own_model(examples: str) -> object:
    help = f"Run this folder or hub id while the command lasts, such as {examples}."
    return Option("--model", help=help, rich_help_panel=_SERVICES)


OwnModel: TypeAlias = Annotated[
    str | None, _own_model("`demo` (digits only), or on a GPU `kyutai/moshiko-pytorch-bf16`")
]
OwnCodec: TypeAlias = Annotated[str | None, _own_model("`kyutai/mimi`")]
OwnSpeaker: TypeAlias = Annotated[str | None, _own_model("`kyutai/pocket-tts`")]
OwnTranscriber: TypeAlias = Annotated[str | None, _own_model("`kyutai/stt-1b-en_fr`")]
LmName: TypeAlias = Annotated[
    str | None,
    Option(
        "--lm-name",
        metavar="NAME",
        help="The model to call, if --lm lists several that could serve.",
        rich_help_panel=_SERVICES,
    ),
]
OwnPrecision: TypeAlias = Annotated[
    Precision | None,
    Option("--precision", help="The LM's precision, with --model.", rich_help_panel=_SERVICES),
]
RawEncoding: TypeAlias = Annotated[
    Encoding | None,
    Option("--raw", help="The input is bare mono samples in this encoding.", rich_help_panel=_RAW),
]
RawSampleRate: TypeAlias = Annotated[
    int | None,
    Option(
        "--sample-rate",
        metavar="HZ",
        help="The rate of --raw input. Default: 24000 for pcm16, 8000 for mulaw and alaw.",
        rich_help_panel=_RAW,
    ),
]
AsJson: TypeAlias = Annotated[bool, Option("--json", help="Print JSON.")]
