"""The agent that a gateway runs, as its flags choose it."""

import asyncio
import contextlib
import inspect
import math
import pkgutil
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from antiphon import AgentCall, StartupError, Turn
from antiphon.agents.call import Agent
from antiphon_gateway.agents.chat_model import ChatModel, Ending, Message
from antiphon_gateway.errors import ChatFailed
from antiphon_gateway.settings import GatewaySettings

_APOLOGY = "Sorry, I cannot answer right now. Please try again."
_BETWEEN_KEYS = 1.0  # seconds for which more of a number's keys are waited for


@dataclass(frozen=True)
class Assistant:
    agent: Agent
    timeout: float = math.inf  # the built-in agent cannot hang, as each of its requests has a limit
    chat: ChatModel | None = None  # if the agent is the built-in one


def load_assistant(settings: GatewaySettings) -> Assistant | None:
    if settings.chat_url:
        chat = ChatModel(settings)
        return Assistant(partial(_chat_agent, chat), chat=chat)
    return Assistant(_import(settings.agent), settings.agent_timeout) if settings.agent else None


async def _chat_agent(chat: ChatModel, call: AgentCall) -> None:
    async def answer(turn: Turn) -> AsyncIterator[str]:
        await asyncio.sleep(_BETWEEN_KEYS if turn.key else 0)
        if turn != [one for one in call.transcript if one.speaker == "caller"][-1]:
            return
        history = map(_message_of, call.transcript)
        reply = chat.reply(call.parameters.get("prompt", ""), history, Ending())
        async with contextlib.aclosing(reply):
            async for part in reply:
                yield part

    async for turn in call.turns():
        try:
            await call.say(answer(turn))
        except ChatFailed as failure:
            call.report(failure)
            await call.say(_APOLOGY)


def _message_of(turn: Turn) -> Message:
    role = "user" if turn.speaker == "caller" else "assistant"
    return {"role": role, "content": f"(presses the key {turn.key})" if turn.key else turn.text}


def _import(name: str) -> Agent:
    """Finds `MODULE:FUNCTION` from the working folder, or `FILE.py:FUNCTION` from the file's."""
    module, _, function = name.rpartition(":")
    if not (module and function):
        raise StartupError(f"--agent must be MODULE:FUNCTION, such as shop:shop, not {name!r}")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    sys.path.insert(0, str(folder))
    try:
        agent: Agent = pkgutil.resolve_name(f"{module}:{function}")
    except Exception as error:
        raise StartupError(
            f"cannot load the agent {name}: {type(error).__name__}: {error}"
        ) from error
    if not callable(agent) or inspect.isasyncgenfunction(agent):
        raise StartupError(f"the agent {name} must be an async function of one argument, the call")
    return agent
