"""The example's agent, on a database that is slow for order 9 and fails for order 6."""

import runpy
import time
from pathlib import Path

example = runpy.run_path(Path(__file__).parents[2] / "examples" / "order_agent.py")


class Database(dict):
    def get(self, order, default):
        if order == "six":
            raise ConnectionError("the database is down")
        time.sleep(2 * (order == "nine"))
        return super().get(order, default)


example["shop"].__globals__["LOCKERS"] = Database(example["LOCKERS"], nine="nine nine")


async def shop(call):
    print("what an agent prints goes to the log", flush=True)
    if "goodbye" in call.parameters:
        assert "token" not in call.parameters and "auth_id" not in call.parameters
        await call.say(call.parameters["goodbye"])
    else:
        await example["shop"](call)
