"""A phone agent: it hears an order number, looks it up, and says which locker holds the order.

antiphon serve --model demo-stt --model demo-tts --web --agent examples/order_agent.py:shop
"""

import asyncio

from antiphon import AgentCall

LOCKERS = {"three one four": "five nine two six five", "two seven one": "eight two eight one eight"}


async def look_up(order: str) -> str:
    return await asyncio.to_thread(LOCKERS.get, order, "zero")  # a slow database would be as good


async def shop(call: AgentCall) -> None:
    async for turn in call.turns():
        if turn.key == "0":
            return await call.transfer("+15555550100")
        await call.say(look_up(turn.text))  # which is dropped if the caller has asked again
    return None
