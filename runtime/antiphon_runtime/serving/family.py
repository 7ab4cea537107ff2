"""How a service finds the code for a checkpoint. Free of torch, which is imported afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from antiphon_runtime.settings import Settings

if TYPE_CHECKING:
    import torch

    from antiphon_runtime.serving.served_model import ServedModel


@dataclass(frozen=True)
class Family:
    """A family of models, as one service sees it: how to detect it, and the class to serve it."""

    name: str
    detect: Callable[[Settings], bool]  # whether the checkpoint is one of this family's
    served_model: str  # "module:Class" of its `ServedModel`, which is imported only if it is needed
    # Whether an LM and its codec step at once on the same cores, and not in turns. That pays where
    # steps are so short that much of each is Python's, on one core.
    overlaps: bool = False
    # The others are for an LM's family. Each function is named as "module:function".
    codec: str = ""  # the name of its codec's family, if that is not Mimi
    find_codec: str = ""  # maps the settings to the `CodecCheckpoint` that the codec is to load
    previewer: str = ""  # maps the settings to the `Previewer` of `antiphon say --dry-run`
    random_shapes: str = ""  # a dictionary of the functions that write `bench --random` checkpoints

    def import_model(self) -> "Callable[[Settings, torch.device], ServedModel]":
        model: type[ServedModel] = resolve_name(self.served_model)
        if self.find_codec and model.service == "codec":
            return partial(cast(Any, model), find=resolve_name(self.find_codec))
        return model
