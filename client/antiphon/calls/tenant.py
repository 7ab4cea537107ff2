"""Whose calls a task makes, in a process that makes them for several, as the gateway does."""

from contextvars import ContextVar

from antiphon.transport.routing import LmInfo


class Tenant:
    """This one is the process itself, which may use any model, and counts nothing."""

    name = ""

    def may_use(self, model: LmInfo) -> bool:
        return True

    def check_model(self, model: LmInfo) -> None:
        """Raises unless it may use the model."""

    def count(self, model: str, heard: float = 0, spoken: float = 0) -> None:
        """Takes seconds of audio that a model was given, or has given."""


_THIS_PROCESS = Tenant()
current_tenant: ContextVar[Tenant] = ContextVar("current_tenant", default=_THIS_PROCESS)
# False in a task whose audio the tenant counts in another way.
is_counted = ContextVar("is_counted", default=True)


class InputMeter:
    """Counts the audio that a call has read from its source, for each model that hears it."""

    def __init__(self, *models: str) -> None:
        self._tenant, self._models, self._counted = current_tenant.get(), models, 0.0

    def reach(self, seconds: float) -> None:
        if seconds > self._counted:
            for model in self._models:
                self._tenant.count(model, heard=seconds - self._counted)
            self._counted = seconds
