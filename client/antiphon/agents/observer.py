"""What a protocol is told of an agent's call, as it happens."""

from antiphon.errors import Error
from antiphon.frames import Samples
from antiphon.results import Event


class Observer:
    """Its methods must not block. These do nothing."""

    def on_heard(self, event: Event) -> None:
        """A word of the caller's turn, that turn's end, or a marker from the line."""

    def on_played(self, audio: Samples, text: str) -> None:
        """A frame of the agent's speech, and the text that has been heard with it."""

    def on_spoken(self, was_interrupted: bool) -> None:
        """The speech that was being played is over."""

    def on_error(self, error: Error) -> None:
        """A failure that the call outlives."""
