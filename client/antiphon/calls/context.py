"""What a client gives each of its calls."""

import weakref

from antiphon.calls.persona import Persona
from antiphon.calls.pipeline import Pipeline, close_pipelines
from antiphon.calls.session_options import CallOptions, SessionOptions
from antiphon.calls.tenant import current_tenant
from antiphon.errors import InvalidInput
from antiphon.hosting.deployment import Deployment
from antiphon.transport.priority import Priority
from antiphon.transport.routing import LmInfo, Need, Route


class CallContext:
    """A client's services and options, and its calls that are open."""

    def __init__(self, deployment: Deployment, options: CallOptions) -> None:
        self.deployment = deployment
        self.codec = deployment.codec
        self.options = SessionOptions(options)
        self._pipelines: weakref.WeakSet[Pipeline] = weakref.WeakSet()

    def new_pipeline(
        self, call_id: str | None = None, priority: Priority = Priority.LIVE
    ) -> Pipeline:
        self._pipelines.add(pipeline := Pipeline(call_id, priority))
        return pipeline

    async def route(self, need: Need) -> Route:
        """Where several models would do, the choice is among those that the tenant may use."""
        router, tenant = await self.deployment.router(), current_tenant.get()
        try:
            route = await router.route(need)
        except InvalidInput:
            if all(map(tenant.may_use, router.models)) or need.name:
                raise
            route = await router.route(need.among(tenant.may_use))
        tenant.check_model(route.info)
        return route

    async def persona_for(self, lm: LmInfo) -> Persona | None:
        """The voice and the prompt to send to a model, which refuses them if it cannot take them.

        A speech-to-text model is sent neither, if another of the session's models does take them.
        """
        has_taker = any(
            other.HasField("personas") or (other.HasField("speech") and not self.options.prompt)
            for other in (await self.deployment.router()).models
        )
        return None if lm.HasField("transcription") and has_taker else self.options.persona

    async def close(self) -> None:
        await close_pipelines(self._pipelines)
