"""The LM service's servicer."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

from antiphon.transport.services import LM
from antiphon.v1 import lm_pb2
from antiphon_lm.converse import converse
from antiphon_runtime.access.keyring import may_use
from antiphon_runtime.serving.served_model import Rpc
from antiphon_runtime.serving.service import Service


class LmService(Service):
    """Serves its model's RPCs, and `Converse` for any model that serves `Generate`."""

    descriptor = LM.descriptor

    def describe(self) -> Any:
        info = super().describe()
        info.folder = self._folder
        return info

    def open_pools(self) -> None:
        super().open_pools()
        self.state.accounts.may_use_model = partial(may_use, model=self.describe())

    @cached_property
    def _folder(self) -> str:
        path = Path(self.settings.model).expanduser().resolve()
        folder = path.parent if path.is_file() else path
        return f"{folder.parent.name}/{self.model.name}" if path.exists() else ""

    def _slots_field(self, pool: str) -> str:
        return "slots"

    def _link_pools(self) -> None:
        info: Any = self.model.describe()
        hears = bool(info.input_codebooks)
        speaks = bool(info.output_codebooks or info.HasField("speech"))
        for pool in self.pools.values():
            pool.admission.needs = ["encode"] * hears + ["decode"] * speaks

    def _find_rpc(self, rpc: str) -> Rpc:
        if rpc == "Converse":
            self._find_rpc("Generate")
            return partial(converse, service=self)
        return super()._find_rpc(rpc)

    def _explain_missing(self, rpc: str) -> str:
        name = self.model.name
        if rpc in ("Speak", "PreviewSpeech"):
            return f"{name} is not a text-to-speech model; serve kyutai/pocket-tts"
        if self.describe().kind == lm_pb2.MODEL_KIND_TEXT_TO_SPEECH:
            return f"{name} is a text-to-speech model; use `speak` or `antiphon say`"
        return f"{name} does not speak, so it cannot be given text"
