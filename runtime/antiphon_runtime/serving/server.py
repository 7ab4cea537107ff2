"""The shell around a service: its ports, access, health, reflection, loading and draining."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, TypeAlias

import grpc
import torch
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from antiphon.errors import Denied, Error, StartupError, Unavailable
from antiphon.transport.addresses import join_address
from antiphon.wire.outbox import MAX_MESSAGE_BYTES
from antiphon_runtime.access.certificates import Certificates
from antiphon_runtime.access.keyring import bearer
from antiphon_runtime.devices.memory import tune_allocator_for_loading
from antiphon_runtime.devices.memory_plan import Allowance, Demand, plan_memory
from antiphon_runtime.serving.listening import cannot_listen, listen
from antiphon_runtime.serving.service import MULTIPLEX, Service
from antiphon_runtime.serving.signals import keep_reloading
from antiphon_runtime.serving.state import ServerState
from antiphon_runtime.serving.streams import call_id_in, log_failure
from antiphon_runtime.wire.plain import Context, abort

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server would silently share a busy port
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    # A caller whose machine has gone gives up its slots within half a minute.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),  # without this, the timeout above has no effect
    ("grpc.http2.max_pings_without_data", 0),
)
_Health = health_pb2.HealthCheckResponse

# Sends this service's demand to the others, and returns everyone's, in the same order for all.
# It waits for all of them each time, so it is also a barrier.
DemandExchange: TypeAlias = Callable[[Demand], Awaitable[list[Demand]]]

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def serving(
    service: Service, exchange: DemandExchange | None = None
) -> AsyncIterator[dict[str, str]]:
    """Runs a service for the length of the block, and yields its addresses once the model is warm.

    The ports open first, so a busy one is reported before a long download, and probes are answered.
    With `exchange`, the service plans its memory together with others on the same device.
    """
    settings, state, name = service.settings, service.state, service.descriptor.full_name
    server = grpc.aio.server(interceptors=[_AdmissionInterceptor(name, state)], options=_OPTIONS)
    addresses = {"address": join_address(settings.host, _bind(server, state))}
    service.register(server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection(
        [name, MULTIPLEX.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )

    async def report() -> None:
        statuses = {"": state.is_ready, name: state.is_ready, "live": state.is_live}
        for check, passes in statuses.items():
            await checks.set(check, _Health.SERVING if passes else _Health.NOT_SERVING)

    async def keep_reporting() -> None:
        while True:
            await state.tick()
            await report()

    async with contextlib.AsyncExitStack() as stack:
        stack.callback(state.batcher.stop)
        stack.callback(asyncio.create_task(keep_reloading(state.reload)).cancel)
        if settings.metrics_port is not None:
            from antiphon_runtime.serving.probes import serving_probes  # slow to import

            probes = serving_probes(
                settings.host,
                settings.metrics_port,
                state.metrics.registry,
                is_live=lambda: state.is_live,
                is_ready=lambda: state.is_ready,
            )
            port = await stack.enter_async_context(probes)
            addresses["metrics"] = join_address(settings.host, port)
        await report()
        await server.start()
        stack.push_async_callback(lambda: asyncio.shield(server.stop(grace=None)))
        demand = await state.batcher.call(service.inspect)
        demands = await exchange(demand) if exchange else [demand]
        place = demands.index(demand)
        await state.batcher.call(lambda: _load(service, demand, plan_memory(demands)[place]))
        # One at a time, and after all have loaded, or they would measure each other's noise.
        for turn in range(len(demands) + 1):
            if exchange:
                await exchange(demand)
            if turn == place:
                await state.batcher.call(service.open_pools)
        state.is_loading = False
        await report()
        stack.callback(asyncio.create_task(keep_reporting()).cancel)
        yield addresses


async def drain(state: ServerState) -> None:
    """Stops taking streams, tells the open ones to move, and waits up to `drain_timeout`."""
    state.draining.set()
    log.info("draining", extra={"fields": {"streams": len(state.open_streams)}})
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(state.settings.drain_timeout):
            while state.open_streams:
                await asyncio.sleep(0.05)
    await asyncio.sleep(0.1)  # for the last streams' statuses to be sent
    log.info("drained", extra={"fields": {"streams": len(state.open_streams)}})


def _load(service: Service, demand: Demand, allowance: Allowance) -> None:
    tune_allocator_for_loading()
    try:
        service.load(demand, allowance)
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise StartupError(
            "ran out of memory while loading; lower --slots or --precision, or free memory"
        ) from error


def _bind(server: grpc.aio.Server, state: ServerState) -> int:
    # Try the port first: gRPC does not say why a bind failed, and reports success if only one of
    # a name's addresses binds.
    listen((settings := state.settings).host, settings.port).close()
    address = join_address(settings.host, settings.port)
    try:
        if not settings.access.tls_cert:
            return server.add_insecure_port(address)
        return server.add_secure_port(address, _credentials(state.certificates))
    except RuntimeError as error:
        raise cannot_listen(settings.host, settings.port, error) from error


def _credentials(certificates: Certificates) -> grpc.ServerCredentials:
    """gRPC asks at each handshake whether they have changed. Open connections are not affected."""
    in_use = None

    def fetch() -> Any:
        nonlocal in_use
        if (pems := certificates.pems) is in_use:
            return None
        in_use, pair = pems, (pems.key or b"", pems.cert or b"")
        return grpc.ssl_server_certificate_configuration([pair], pems.client_ca)

    return grpc.dynamic_ssl_server_credentials(fetch(), fetch, bool(certificates.pems.client_ca))


class _AdmissionInterceptor(grpc.aio.ServerInterceptor):
    """Checks the token of every RPC, and refuses the service's own while its model cannot work."""

    def __init__(self, service_name: str, state: ServerState) -> None:
        self._prefix = f"/{service_name}/"
        self._state = state

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        method = handler_call_details.method
        metadata = dict(handler_call_details.invocation_metadata or ())
        if not self._state.accounts.keyring.identify(bearer(str(metadata.get("authorization")))):
            self._state.metrics.refusals.labels("unauthenticated").inc()
            denial = Denied("the token is missing or wrong; give token= or ANTIPHON_TOKEN")
            return _refusal(denial, method, metadata)
        if method.startswith(self._prefix):
            try:
                self._state.check_working()
            except Unavailable as error:
                return _refusal(error, method, metadata)
        return await continuation(handler_call_details)


def _refusal(error: Error, method: str, metadata: Mapping[str, object]) -> Any:
    async def refuse(_requests: object, context: Context) -> None:
        await abort(context, error)

    log_failure(error, call_id_in(metadata), method.rpartition("/")[2][:64])
    return grpc.stream_stream_rpc_method_handler(refuse)
