"""A child's side of `antiphon.hosting.local`'s protocol."""

import asyncio
import json
import os
import sys
import threading
from concurrent.futures import Future
from dataclasses import asdict

from antiphon_runtime.devices.memory_plan import Demand, Needs
from antiphon_runtime.exiting import exit_now


class Parent:
    """The process that started this one. Once this is made, it exits when its parent goes."""

    def __init__(self, shares_device: bool = False) -> None:
        self.shares_device = shares_device  # among several services, which plan together
        self._answer: Future[bytes] = Future()
        # The parent stops reading, so whatever else is printed, as by an agent, goes to the log.
        self._pipe = os.fdopen(os.dup(sys.stdout.fileno()), "w")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        threading.Thread(target=self._listen, daemon=True).start()

    def tell(self, **message: object) -> None:
        print(json.dumps(message), file=self._pipe, flush=True)

    async def exchange_demands(self, demand: Demand) -> list[Demand]:
        """The demands of all the services that the parent has started, this one's among them."""
        self._answer = Future()
        self.tell(demand=asdict(demand))
        line = await asyncio.shield(asyncio.wrap_future(self._answer))
        return [Demand(**one | {"needs": Needs(**one["needs"])}) for one in json.loads(line)]

    def _listen(self) -> None:
        # Unbuffered, as a buffer's lock would be held when the interpreter shuts down.
        with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as pipe:
            for line in pipe:
                self._answer.set_result(line)
        exit_now(0)
