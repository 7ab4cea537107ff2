"""A client of an OpenAI-compatible chat server, such as vLLM, Ollama or llama.cpp."""

import asyncio
import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError

from antiphon import StartupError
from antiphon.options import LONGEST_SPEECH
from antiphon.reasoning import ReasoningFilter
from antiphon_gateway.errors import ChatFailed
from antiphon_gateway.settings import GatewaySettings

Message: TypeAlias = dict[str, Any]

_USUAL_PROMPT = (
    "You are a helpful voice assistant. All that you write is read aloud to a caller, so answer "
    "in a few plain sentences, with no lists or markup."
)
_LONGEST_HISTORY = 12_000  # characters, which fit a context of 4,096 tokens
_LONGEST_REPLY = 1 << 24  # bytes of events, with any reasoning


@dataclass
class ToolCall:
    id: str = ""
    name: str = ""
    arguments: str = ""  # JSON


@dataclass
class Ending:
    """What a reply holds beside its text. It is filled in as the reply is read."""

    tool_calls: dict[object, ToolCall] = field(default_factory=dict)  # by their index
    reason: str | None = None  # such as "stop", or "length"


class ChatModel:
    """It calls only the operator's URL, and follows no redirect."""

    def __init__(self, settings: GatewaySettings) -> None:
        self._settings, self._url = settings, _completions_url(settings.chat_url or "")
        self._http: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._http:
            await self._http.close()

    async def reply(
        self, instructions: str, history: Iterable[Message], ending: Ending, **options: Any
    ) -> AsyncGenerator[str, None]:
        """Yields the parts of the answer, without any reasoning. Raises `ChatFailed`."""
        settings, reasoning, length = self._settings, ReasoningFilter(), 0
        prompt = "\n\n".join(filter(None, [settings.chat_prompt, instructions])) or _USUAL_PROMPT
        messages = _merged([{"role": "system", "content": prompt}, *_latest(list(history))])
        body = {"model": settings.chat_model, "messages": messages, "stream": True} | options
        body = {name: value for name, value in body.items() if value is not None}
        try:
            async with contextlib.aclosing(self._choices(body)) as choices:
                async for choice in choices:
                    text = reasoning.answer(_read_choice(choice, ending))
                    if (length := length + len(text)) > LONGEST_SPEECH:
                        raise ChatFailed("the chat server's reply is too long to speak")
                    if text:
                        yield text
        except TimeoutError:
            late = f"the chat server sent nothing for {settings.chat_timeout:g} s"
            raise ChatFailed(f"{late}; see --chat-timeout") from None
        except (aiohttp.ClientError, OSError) as failure:
            cause = getattr(failure, "strerror", None) or type(failure).__name__
            raise ChatFailed(f"the connection to the chat server failed: {cause}") from None
        except (AttributeError, LookupError, TypeError, ValueError, HttpProcessingError):
            raise ChatFailed("the chat server's reply is not a chat completion") from None
        if not ending.reason:
            raise ChatFailed("the chat server's reply was cut off")
        if text := reasoning.answer("", is_last=True):
            yield text

    async def _choices(self, body: Message) -> AsyncGenerator[Message, None]:
        key, timeout = self._settings.chat_key, self._settings.chat_timeout
        self._http = self._http or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            headers={"Authorization": f"Bearer {key}"} if key else {},
        )
        async with asyncio.timeout(timeout):
            response = await self._http.post(self._url, json=body, allow_redirects=False)
        async with response:
            events = _events(response)
            while data := await asyncio.wait_for(anext(events, None), timeout):
                if response.status == 200 and data == b"[DONE]":
                    yield {"finish_reason": "stop"}
                    return
                if response.status != 200 or (event := json.loads(data)).get("error"):
                    detail = data.decode(errors="replace").replace(key or "\0", "...")[:300]
                    raise ChatFailed(f"the chat server failed ({response.status}): {detail}")
                for choice in (event["choices"] or [])[:1]:
                    yield choice
            if response.status != 200:
                raise ChatFailed(f"the chat server failed ({response.status})")


async def _events(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The data of each server-sent event. Any other body, such as an error's, is one event."""
    if response.content_type != "text/event-stream":
        body = b""
        while len(body) < _LONGEST_REPLY and (part := await response.content.readany()):
            body += part
        yield body
        return
    async for line in response.content:
        if response.content.total_bytes > _LONGEST_REPLY:
            raise ChatFailed("the chat server's reply never ends")
        if line.startswith(b"data:") and (data := line[5:].strip()):
            yield data


def _read_choice(choice: Message, ending: Ending) -> str:
    """Gives the text that it brings, and notes the rest."""
    delta = choice.get("delta") or choice.get("message") or {}
    ending.reason = ending.reason or choice.get("finish_reason")
    for place, part in enumerate(delta.get("tool_calls") or []):
        call = ending.tool_calls.setdefault(part.get("index", place), ToolCall())
        function = part.get("function") or {}
        call.id = call.id or part.get("id") or ""
        call.name = call.name or function.get("name") or ""
        arguments = function.get("arguments") or ""
        call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
    text: str = delta.get("content") or ""
    return text.encode().decode()  # which refuses all that is not valid text


def _latest(history: list[Message]) -> list[Message]:
    """The end of a long conversation, from one of the user's messages on."""
    size, start = 0, 0
    for place in reversed(range(len(history))):
        size += len(str(history[place]))
        if size > _LONGEST_HISTORY and start:
            return [one for one in history[:start] if one["role"] == "system"] + history[start:]
        start = place if history[place]["role"] == "user" else start
    return history


def _merged(messages: list[Message]) -> list[Message]:
    """Many models' templates refuse two messages in a row from one side."""
    merged = messages[:1]
    for message in messages[1:]:
        last = merged[-1]
        if message["role"] != last["role"] or last["role"] == "tool" or "tool_calls" in last:
            merged.append(message)
        else:
            text = "\n".join(filter(None, [last["content"], message["content"]]))
            merged[-1] = message | {"content": text}
    return merged


def _completions_url(given: str) -> str:
    """Takes the base URL, with or without its `/v1`, or the whole of it."""
    with contextlib.suppress(ValueError):
        if (url := urlsplit(given)).scheme in ("http", "https") and url.hostname:
            base = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
            return url._replace(path=f"{base}/chat/completions").geturl()
    raise StartupError("--chat-url must be a URL, such as http://localhost:8000/v1")
