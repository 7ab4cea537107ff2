"""A queue with one reader, for the frames' path, where `asyncio.Queue` costs too much."""

import asyncio
from collections import deque
from collections.abc import Iterable
from typing import Any


class Mailbox:
    """Holds items in order. One that is an exception is raised. Its senders bound its length."""

    def __init__(self) -> None:
        self._items: deque[Any] = deque()
        self._waiter: asyncio.Future[None] | None = None

    def __len__(self) -> int:
        return len(self._items)

    def put(self, item: object) -> None:
        self._items.append(item)
        self._wake()

    def extend(self, items: Iterable[object]) -> None:
        for item in items:
            self.put(item)

    def put_first(self, item: object) -> None:
        self._items.appendleft(item)
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def get(self) -> Any:
        if not self._items:
            self._waiter = asyncio.Future()
            await self._waiter
        if isinstance(item := self._items.popleft(), BaseException):
            raise item
        return item
