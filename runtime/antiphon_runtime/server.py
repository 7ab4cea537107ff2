"""The shell around a service: its port, health, reflection, and loading on the model thread."""

import asyncio
import contextlib
import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, ClassVar

import grpc
import torch
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from antiphon.errors import StartupError, Unavailable
from antiphon_runtime.batcher import Batcher
from antiphon_runtime.memory import tune_allocator_for_loading, tune_allocator_for_steps
from antiphon_runtime.settings import Settings
from antiphon_runtime.streams import Context

MAX_MESSAGE_BYTES = 64 * 1024  # an audio frame is 7,680

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server would share a busy port without a word
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),  # clients ping every 10 s
)
_Health = health_pb2.HealthCheckResponse


class Service(ABC):
    """A gRPC servicer whose model is loaded after its port is open."""

    descriptor: ClassVar[ServiceDescriptor]

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @abstractmethod
    def register(self, server: grpc.aio.Server) -> None:
        """Adds the RPCs to the server. None is called before `load` returns."""

    @abstractmethod
    def load(self, batcher: Batcher) -> None:
        """Loads and warms the model, and adds its engines to the batcher. Runs on its thread."""

    @abstractmethod
    def summary(self) -> str:
        """One line for the operator on what was loaded."""


@contextlib.asynccontextmanager
async def serving(service: Service) -> AsyncIterator[str]:
    """Serves for the length of the block, which starts once the model is warm. Gives the address.

    The port opens first, so a busy one is reported before a long download, and probes get
    NOT_SERVING instead of no answer.
    """
    gate = _LoadingGate(service.descriptor.full_name)
    server = grpc.aio.server(interceptors=[gate], options=_OPTIONS)
    address = _bind(server, service.settings.host, service.settings.port)
    service.register(server)
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    names = [service.descriptor.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME]
    reflection.enable_server_reflection(names, server)

    async def report(status: Any) -> None:
        for name in ("", service.descriptor.full_name):
            await checks.set(name, status)

    await report(_Health.NOT_SERVING)
    await server.start()
    batcher = Batcher()
    try:
        await batcher.call(lambda: _load(service, batcher))
        gate.loading = False
        await report(_Health.SERVING)
        yield address
    finally:
        await asyncio.shield(server.stop(grace=None))
        batcher.stop()


def _load(service: Service, batcher: Batcher) -> None:
    tune_allocator_for_loading()
    try:
        service.load(batcher)
    except (MemoryError, torch.OutOfMemoryError) as error:
        raise StartupError(
            "ran out of memory while loading; lower --slots or --precision, or free memory"
        ) from error
    tune_allocator_for_steps()


def _bind(server: grpc.aio.Server, host: str, port: int) -> str:
    host = host.strip("[]")
    url_host = f"[{host}]" if ":" in host else host
    try:
        # gRPC does not say why a bind failed, and is content if any of a name's addresses binds.
        for family, *_, address in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[:1]:
            socket.create_server(address[:2], family=family).close()
        return f"{url_host}:{server.add_insecure_port(f'{url_host}:{port}')}"
    except (OSError, RuntimeError) as error:
        cause = str(getattr(error, "strerror", None) or error).split(" (while")[0]
        raise StartupError(
            f"cannot listen on {url_host}:{port}: {cause}. Choose another port or host, or stop "
            "whatever is using this one"
        ) from error


class _LoadingGate(grpc.aio.ServerInterceptor):
    """Refuses a service's RPCs while it loads. Health and reflection pass."""

    def __init__(self, service_name: str) -> None:
        self.loading = True
        self._prefix = f"/{service_name}/"

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        if self.loading and handler_call_details.method.startswith(self._prefix):
            return grpc.stream_stream_rpc_method_handler(self._refuse)
        return await continuation(handler_call_details)

    @staticmethod
    async def _refuse(_requests: object, context: Context) -> None:
        await context.abort(Unavailable.status, "the model is still loading; try again shortly")
