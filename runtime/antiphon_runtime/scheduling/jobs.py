"""A piece of work for the model thread, and the record of a step."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from antiphon.errors import Error, Reason, Unavailable
from antiphon_runtime.scheduling.leases import Lease

Report: TypeAlias = Callable[[], None]  # hands a job's results over, on the streams' loop


class ModelJob(NamedTuple):
    """Work for the model thread."""

    leases: list[Lease[Any, Any]]
    run: Callable[[], Report | None]
    has_input: bool = True  # whether it runs what the callers sent, which could be at fault

    def fail(self, cause: Exception, broke_device: bool) -> None:
        """Fails the job's streams.

        A stream that may not be the cause gets `STEP_FAILED`, so that its client resumes it.
        """
        message = f"a model step failed ({type(cause).__name__}); see the server's log"
        for lease in self.leases:
            if broke_device and not self.has_input:
                continue  # `fail_all` will fail it along with every other stream
            if lease.isolated_frames or not (broke_device or len(self.leases) > 1):
                lease.fail(Error(message))
            else:
                kind = Unavailable if broke_device else Error
                lease.fail(kind(message, reason=Reason.STEP_FAILED))


class StepRecord(NamedTuple):
    """One step's measurements, for the metrics."""

    seconds: float
    rows: int
    frames: int
    late_frames: int  # live frames that were answered more than `LATE_AFTER` after they were due
    longest_wait: float  # seconds; bulk frames are meant to wait, so their waits never count
