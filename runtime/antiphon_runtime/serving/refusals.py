"""What a server tells callers whom it cannot serve at present."""

from antiphon.errors import Reason, Unavailable

MESSAGES = {
    Reason.LOADING: "the model is still loading; try again shortly",
    Reason.STUCK: "the server's model is stuck in a step; try another replica",
    Reason.DRAINING: "the server is draining; try another replica",
    Reason.BROKEN: "the server's device has failed; try another replica",
}


def refusal(reason: Reason) -> Unavailable:
    return Unavailable(MESSAGES[reason], reason=reason)
