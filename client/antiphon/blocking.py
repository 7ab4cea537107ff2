"""The blocking clients, whose methods are those of the asynchronous ones, run to their end."""

import copy
import functools
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any, Concatenate, ParamSpec, Self, TypedDict, TypeVar, Unpack

from antiphon.call import Call
from antiphon.calls.session_options import CallOptions
from antiphon.client import AsyncClient
from antiphon.codec import AsyncCodec
from antiphon.hosting.deployment import Models
from antiphon.security import Tls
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


def _waiting(
    method: Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate[Any, Arguments], Result]:
    return _converted(method, run_blocking)


def _iterating(
    method: Callable[Concatenate[Any, Arguments], AsyncGenerator[Result, None]],
) -> Callable[Concatenate[Any, Arguments], Generator[Result, None, None]]:
    return _converted(method, iterate_blocking)


class _Connection(TypedDict, total=False):
    model: Models | None
    token: str | None
    tls: Tls | bool | None
    resume_timeout: float | None


class _SessionArguments(_Connection, CallOptions, total=False):
    precision: str | None


class _Client:
    start = _waiting(AsyncClient.start)
    close = _waiting(AsyncClient.close)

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

    info = _waiting(AsyncSession.info)
    models = _waiting(AsyncSession.models)
    find_model = _waiting(AsyncSession.find_model)
    stream = _converted(AsyncSession.stream, Call)
    transcribe = _iterating(AsyncSession.transcribe)
    speak = _iterating(AsyncSession.speak)
    save_voice = _waiting(AsyncSession.save_voice)

    def with_options(self, **options: Unpack[CallOptions]) -> Self:
        """A session on the same services, with another voice, prompt, sampling or `max_frames`."""
        session = copy.copy(self)
        session._async = self._async.with_options(**options)
        return session


class Codec(_Client):
    """Turns audio into Mimi codes and back. See `AsyncCodec`."""

    def __init__(self, address: str | None = None, **more: Unpack[_Connection]) -> None:
        self._async = AsyncCodec(address, **more)

    info = _waiting(AsyncCodec.info)
    encode = _waiting(AsyncCodec.encode)
    decode = _waiting(AsyncCodec.decode)
    encode_stream = _iterating(AsyncCodec.encode_stream)
    decode_stream = _iterating(AsyncCodec.decode_stream)
