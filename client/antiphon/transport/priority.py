"""How urgent a call is, which its streams tell the servers."""

from enum import StrEnum

from antiphon.frames import FRAME_SECONDS


class Priority(StrEnum):
    """Live calls come first. The values are those of the metadata `antiphon-priority`."""

    LIVE = "live"
    LOW = "low"  # its frames yield to live ones, but it gets a slot as a live call does
    BULK = "bulk"  # it also leaves the last slots free, and waits in a queue for the others


# No microphone gets this far ahead of the time since its call began, so the sender has a file.
RUSHING = 2.0  # seconds; less than the frames that the Python client keeps in flight
PACED = 0.75 * FRAME_SECONDS  # between frames; a source that waits this long is not rushing
