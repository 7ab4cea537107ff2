"""The two kinds of service that a client calls."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message

from antiphon.v1 import codec_pb2, codec_pb2_grpc, lm_pb2, lm_pb2_grpc


@dataclass(frozen=True, eq=False)
class ServiceKind:
    """How one of them is named, found and asked for its description."""

    name: str  # as in `antiphon serve NAME`
    title: str
    default_address: str
    how_to_start: str
    stub: Callable[[grpc.aio.Channel], Any]
    info_request: Message
    descriptor: ServiceDescriptor
    room: Callable[[Any], float]  # for more live calls, by its description

    def describe(self, address: str) -> str:
        return f"the {self.title} service at {address}"


CODEC = ServiceKind(
    "codec",
    "codec",
    "localhost:50051",
    "start it with `antiphon serve codec --model kyutai/mimi`, or with the LM's model",
    codec_pb2_grpc.CodecServiceStub,
    codec_pb2.CodecServiceGetInfoRequest(),
    codec_pb2.DESCRIPTOR.services_by_name["CodecService"],
    # A codec of latents only encodes voices, which are no part of a live call.
    lambda info: min(
        info.decode_slots.room, math.inf if info.latent_size else info.encode_slots.room
    ),
)
LM = ServiceKind(
    "lm",
    "LM",
    "localhost:50052",
    "start it",
    lm_pb2_grpc.LmServiceStub,
    lm_pb2.LmServiceGetInfoRequest(),
    lm_pb2.DESCRIPTOR.services_by_name["LmService"],
    lambda info: info.slots.room,
)
