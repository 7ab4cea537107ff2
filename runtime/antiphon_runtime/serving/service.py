"""What both gRPC servicers do with their model: load it, describe it, and pass RPCs to it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from antiphon import __version__
from antiphon.errors import Error, InvalidInput
from antiphon.v1 import multiplex_pb2
from antiphon.v1.common_pb2 import Slots
from antiphon.wire.stream import Sink
from antiphon_runtime.access.keyring import bearer
from antiphon_runtime.access.keys import Key
from antiphon_runtime.devices.memory import tune_allocator_for_steps
from antiphon_runtime.devices.memory_plan import Allowance, Demand
from antiphon_runtime.devices.placement import choose_device, fit_threads
from antiphon_runtime.devices.warm_up import warm_up_within
from antiphon_runtime.kernels import native
from antiphon_runtime.scheduling.costs import StepCosts
from antiphon_runtime.serving.family import Family
from antiphon_runtime.serving.neighbours import Neighbours, share_of_cores
from antiphon_runtime.serving.served_model import Pools, Rpc, ServedModel
from antiphon_runtime.serving.state import ServerState
from antiphon_runtime.serving.streams import ServerStream, call_id_in, log_failure
from antiphon_runtime.settings import Settings
from antiphon_runtime.wire.demultiplexer import Demultiplexer
from antiphon_runtime.wire.plain import Context, PlainRpc, abort, metadata_of

MULTIPLEX = multiplex_pb2.DESCRIPTOR.services_by_name["MultiplexService"]
_TOO_SLOW = "it takes one live caller, but may not keep up"
# Seconds to carry a frame in and out. Where steps use every core, that holds them all up.
_SERVING_A_FRAME = 0.0008


class Service(ABC):
    """A gRPC servicer for any family of model, which is loaded after the port is open."""

    descriptor: ClassVar[ServiceDescriptor]
    model: ServedModel
    pools: Pools

    def __init__(self, settings: Settings, family: Family) -> None:
        self.settings = settings
        self.state = ServerState(self.descriptor.name.removesuffix("Service").lower(), settings)
        self._overlaps = family.overlaps
        self._model_type = family.import_model()

    def register(self, server: grpc.aio.Server) -> None:
        """Adds the RPCs to the server, which must refuse them until `load` has returned."""
        for service in (self.descriptor, MULTIPLEX):
            handlers = {method.name: self._handler(method) for method in service.methods}
            generic = grpc.method_handlers_generic_handler(service.full_name, handlers)
            server.add_generic_rpc_handlers([generic])

    def inspect(self) -> Demand:
        """Reads the model's configuration, and says what memory it needs. On the model thread."""
        self.state.neighbours = Neighbours(device := choose_device(self.settings.device))
        self.model = self._model_type(self.settings, device)
        self.state.model_name = self.model.name
        return self.model.demand()

    def load(self, demand: Demand, allowance: Allowance) -> None:
        """Loads and warms the model. On the model thread."""
        model = self.model
        model.load(allowance)
        fit_threads(model.parameters)
        demand = replace(demand, needs=model.needs)  # less any layers that it left on the host
        device = model.placement.device
        self._engines = warm_up_within(allowance, demand, device, model.warm_up, model.cache_bytes)
        tune_allocator_for_steps()

    def open_pools(self) -> None:
        """Measures each engine's steps, and gives it a pool. On the model thread."""
        state, device = self.state, self.model.placement.device
        if device.type == "cpu" and share_of_cores(device) == 1 and not self._overlaps:
            state.take_turns()
        self.pools = {}
        for name, engine in self._engines.items():
            costs = StepCosts.measure(engine, time.monotonic, state.batcher.take_turn)
            costs.serving = _SERVING_A_FRAME * state.takes_turns
            self.pools[name] = pool = state.add_pool(name, engine, costs)
            pool.admission.cores = share_of_cores(device)
            pool.admission.is_steady = device.type != "cpu"
        self._link_pools()
        state.tell_neighbours()
        self._rpcs = self.model.rpcs(self.pools)

    def summary(self) -> str:
        """One line for the operator on what was loaded."""
        model, slots = self.model, max(pool.total for pool in self.pools.values())
        self.state.hear_neighbours()
        first_pool = next(iter(self.pools.values()))  # where a call starts
        callers = min(slots, first_pool.admission.room)
        pace = f"live callers that stay on time: about {callers}" if callers > 0 else _TOO_SLOW
        facts = [f"{model.name}, {model.placement}, {slots} slots", pace, model.remark()]
        return "; ".join(filter(None, facts))

    def describe(self) -> Any:
        """The answer to `GetInfo`."""
        info: Any = self.model.describe()
        info.model, placement = self.model.name, self.model.placement
        info.version = __version__
        info.precision, info.device = placement.precision, str(placement.device)
        if placement.device.type == "cpu":
            info.missing_kernels = native.why_missing()
        self.state.hear_neighbours()
        for name, pool in self.pools.items():
            slots = Slots(total=pool.total, free=pool.free, room=pool.room, load=pool.load)
            getattr(info, self._slots_field(name)).CopyFrom(slots)
        return info

    def open_stream(
        self,
        rpc: str,
        metadata: Mapping[str, Any],
        caller: Sink,
        writable: asyncio.Event,
        key: Key | None,
    ) -> ServerStream:
        """Starts to serve a stream, whichever way it came."""
        response = GetMessageClass(self.descriptor.methods_by_name[rpc].output_type)
        stream = ServerStream(self.state, metadata, caller, writable, response, key)
        stream.start(rpc, lambda stream: self._find_rpc(rpc)(stream))
        return stream

    @abstractmethod
    def _slots_field(self, pool: str) -> str:
        """Where `GetInfo` reports a pool's slots."""

    @abstractmethod
    def _link_pools(self) -> None:
        """Tells each pool's `Admission` which other streams its calls bring."""

    def _explain_missing(self, rpc: str) -> str:
        """What to tell a caller of an RPC that the model does not serve."""
        return f"{self.model.name} does not serve {rpc}"

    def _find_rpc(self, rpc: str) -> Rpc:
        if rpc not in self._rpcs:
            raise InvalidInput(self._explain_missing(rpc))
        return self._rpcs[rpc]

    async def _serve_multiplexed(self, _requests: object, context: Context) -> None:
        requests = {
            method.name: GetMessageClass(method.input_type)
            for method in self.descriptor.methods
            if method.server_streaming
        }
        opener = partial(self.open_stream, key=self._key_of(context))
        await Demultiplexer(context, opener, requests, self.settings.idle_timeout).serve()

    def _key_of(self, context: Context) -> Key:
        """One that has been revoked since the RPC was let in is still a key, which fails."""
        secret = bearer(metadata_of(context).get("authorization"))
        return self.state.accounts.keyring.identify(secret) or Key("revoked")

    def _describe_to(self, key: Key) -> Any:
        """Only the slots that a key's limit lets it take count as free."""
        info = self.describe()
        for name in self.pools:
            if (room := self.state.accounts.room_for(key, name)) is not None:
                slots = getattr(info, self._slots_field(name))
                slots.free, slots.room = min(slots.free, room), min(slots.room, room)
        return info

    async def _serve_unary(self, rpc: str, request: Message, context: Context) -> Any:
        try:
            if rpc == "GetInfo":
                return self._describe_to(self._key_of(context))
            self.state.accounts.check(self._key_of(context))
            return await self._find_rpc(rpc)(request)
        except Error as error:
            log_failure(error, call_id_in(metadata_of(context)), rpc)
            await abort(context, error)

    def _handler(self, method: MethodDescriptor) -> Any:
        request, response = map(GetMessageClass, (method.input_type, method.output_type))
        codecs = (request.FromString, response.SerializeToString)
        if not method.server_streaming:
            return grpc.unary_unary_rpc_method_handler(
                partial(self._serve_unary, method.name), *codecs
            )
        if method.containing_service is MULTIPLEX:
            return grpc.stream_stream_rpc_method_handler(self._serve_multiplexed, *codecs)

        async def serve_plain(_requests: object, context: Context) -> None:
            opener = partial(self.open_stream, key=self._key_of(context))
            await PlainRpc(context, response).serve(opener, method.name)

        self.state.metrics.expect_streams(method.name)
        return grpc.stream_stream_rpc_method_handler(serve_plain, *codecs)
