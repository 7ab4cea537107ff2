"""The exception, and the advice, for each status that an RPC can end with."""

import grpc

from antiphon.errors import Busy, Denied, Error, Idle, InvalidInput, Reason, Unavailable
from antiphon.transport.services import ServiceKind
from antiphon.wire.metadata import reason_in

ANSWER_TIMEOUT = 5  # seconds, for what a server answers without running its model


_ERRORS = {kind.status: kind for kind in (InvalidInput, Busy, Idle, Denied)}


def explain(error: grpc.aio.AioRpcError, server: str) -> Error:
    """For an RPC to a server that had been reached. `server` names it in the message."""
    return error_for(error.code(), error.details() or "", _reason_of(error), server)


def error_for(status: grpc.StatusCode, details: str, reason: Reason | None, server: str) -> Error:
    details = details or status.name
    if status in (Unavailable.status, grpc.StatusCode.CANCELLED):
        return Unavailable(f"{server} went away ({details})", reason=reason)
    if status == Busy.status and "larger than max" in details:  # gRPC's own use of the status
        return InvalidInput(f"{server} refused an oversized message: {details}")
    if status == Idle.status and details == "Deadline Exceeded":  # likewise
        return Unavailable(f"{server} did not answer in {ANSWER_TIMEOUT} s")
    return _ERRORS.get(status, Error)(f"{server}: {details}", reason=reason)


def explain_unreachable(
    error: grpc.aio.AioRpcError, kind: ServiceKind, address: str, has_tls: bool
) -> Error:
    """For `GetInfo`, which is a server's first RPC."""
    server, details = kind.describe(address), error.details() or error.code().name
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return Unavailable(
            f"the server at {address} is not the {kind.title} service; are the codec and LM "
            "addresses swapped?"
        )
    if error.code() == Denied.status:
        return Denied(f"{server}: {details}")
    if reason := _reason_of(error):
        return Unavailable(f"{server}: {details}", reason=reason)
    if "refused" in details or error.code() == Idle.status:
        reason, name = Reason.NO_SERVER, kind.name
        ways = f"--{name}, {name}= or ANTIPHON_{name.upper()}"
        remedy = f"{kind.how_to_start}, or give its address with {ways}"
    elif has_tls:
        remedy = "check that it runs with TLS, and that each side trusts the other's certificate"
    else:
        remedy = "check that it runs, and if it has TLS, give tls= or ANTIPHON_TLS_CA"
    cause = details.rpartition(": ")[2]  # gRPC puts a long trail before the reason
    return Unavailable(f"cannot reach {server} ({cause}); {remedy}", reason=reason)


def _reason_of(error: grpc.aio.AioRpcError) -> Reason | None:
    return reason_in(tuple(error.trailing_metadata() or ()))
