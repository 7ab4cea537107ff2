"""The client's `Generate` stream."""

from collections.abc import Awaitable, Callable, Sequence

from antiphon.identity import check_codec
from antiphon.links import FrameLink
from antiphon.pipeline import Pipeline
from antiphon.replicas import Reachable
from antiphon.rpc import Connection
from antiphon.v1 import lm_pb2


class Generator(FrameLink):
    """Each answer is written into the frame that drew it, so the history forces what was said."""

    _rpc, _request = "Generate", lm_pb2.GenerateRequest

    def __init__(
        self,
        pipeline: Pipeline,
        replicas: Reachable,
        configure: Callable[[lm_pb2.LmServiceGetInfoResponse], Awaitable[lm_pb2.GenerateConfig]],
    ) -> None:
        super().__init__(pipeline, replicas)
        self._make_config = configure
        self._config: lm_pb2.GenerateConfig | None = None

    async def _configure(self, connection: Connection) -> lm_pb2.GenerateConfig:
        check_codec(connection.info.codec, self.info.codec, str(connection), "this call")
        self._config = self._config or await self._make_config(connection.info)
        return self._config

    @property
    def _history_end(self) -> int:
        return int(self._answered - self.info.output_delay)

    def _record(self, answer: lm_pb2.GeneratedFrame) -> None:
        if not answer.HasField("text_token"):
            return
        if (index := answer.index - self.info.output_delay) < self._first:
            self._force_first(answer.text_token, answer.codes)
        else:
            frame = self._frames[index - self._first]
            frame.text_token, frame.output_codes[:] = answer.text_token, answer.codes

    def _forget(self, frame: lm_pb2.InputFrame) -> None:
        self._force_first(frame.text_token, frame.output_codes)

    def _force_first(self, text_token: int, codes: Sequence[int]) -> None:
        assert self._config is not None
        self._config.first_text_token, self._config.first_output_codes[:] = text_token, codes
