"""The blocking clients, whose methods are those of the asynchronous ones, run to their end."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from antiphon.call import Call
from antiphon.calls.session_options import CallOptions
from antiphon.client import AsyncClient
from antiphon.codec import AsyncCodec
from antiphon.hosting.deployment import Connection
from antiphon.session import AsyncSession
from antiphon.threads import iterate_blocking, run_blocking

Arguments = ParamSpec("Arguments")
Given = TypeVar("Given")
Result = TypeVar("Result")


def _converted(
    method: Callable[Concatenate[Any, Arguments], Given], convert: Callable[[Given], Result]
) -> Callable[Concatenate[Any, Arguments], Result]:
    """A method with the same arguments and documentation, which converts what that one gives."""

    @functools.wraps(method)
    def call(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return convert(method(self._async, *arguments, **keywords))

    return call


class _SessionArguments(Connection, CallOptions, total=False):
    precision: str | None


class _Client:
    start = _converted(AsyncClient.start, run_blocking)
    close = _converted(AsyncClient.close, run_blocking)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Session(_Client):
    """Calls a model through a codec service and an LM service. See `AsyncSession`."""

    def __init__(
        self, codec: str | None = None, lm: str | None = None, **more: Unpack[_SessionArguments]
    ) -> None:
        self._async = AsyncSession(codec, lm, **more)

    info = _converted(AsyncSession.info, run_blocking)
    models = _converted(AsyncSession.models, run_blocking)
    find_model = _converted(AsyncSession.find_model, run_blocking)
    stream = _converted(AsyncSession.stream, Call)
    transcribe = _converted(AsyncSession.transcribe, iterate_blocking)
    speak = _converted(AsyncSession.speak, iterate_blocking)
    run_agent = _converted(AsyncSession.run_agent, iterate_blocking)
    save_voice = _converted(AsyncSession.save_voice, run_blocking)

    def with_options(self, **options: Unpack[CallOptions]) -> Self:
        """A session on the same services, with another voice, prompt, sampling or `max_frames`."""
        session = copy.copy(self)
        session._async = self._async.with_options(**options)
        return session


class Codec(_Client):
    """Turns audio into Mimi codes and back. See `AsyncCodec`."""

    def __init__(self, address: str | None = None, **more: Unpack[Connection]) -> None:
        self._async = AsyncCodec(address, **more)

    info = _converted(AsyncCodec.info, run_blocking)
    encode = _converted(AsyncCodec.encode, run_blocking)
    decode = _converted(AsyncCodec.decode, run_blocking)
    encode_many = _converted(AsyncCodec.encode_many, iterate_blocking)
    decode_many = _converted(AsyncCodec.decode_many, iterate_blocking)
    encode_stream = _converted(AsyncCodec.encode_stream, iterate_blocking)
    decode_stream = _converted(AsyncCodec.decode_stream, iterate_blocking)
