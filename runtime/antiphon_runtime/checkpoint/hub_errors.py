"""How a request to the Hugging Face hub can fail."""

from enum import Enum, auto

from antiphon.errors import StartupError


class Failure(Enum):
    NO_FILE = auto()
    NO_REVISION = auto()
    NO_REPOSITORY = auto()
    DENIED = auto()  # 401 or 403
    OUTAGE = auto()  # 429 or 5xx
    OFFLINE = auto()  # no answer, or HF_HUB_OFFLINE
    STALLED = auto()  # the hub answers, but its Xet store does not
    OTHER = auto()

    @staticmethod
    def of_status(status: int) -> "Failure":
        """For an HTTP status that says nothing of the repository."""
        return Failure.OUTAGE if status in (408, 429) or status >= 500 else Failure.OTHER


class HubError(StartupError):
    def __init__(self, message: str, failure: Failure = Failure.OTHER) -> None:
        super().__init__(message)
        self.failure = failure
