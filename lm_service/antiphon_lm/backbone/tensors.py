"""Opens an LM's weights, in whichever layout they are."""

from antiphon_lm.backbone.config import BackboneConfig
from antiphon_lm.backbone.layout import tensor_shapes, without_unused_steps
from antiphon_lm.backbone.lora import WithLora
from antiphon_lm.backbone.sliced_layouts import sliced_layout
from antiphon_runtime.checkpoint.containers import read_table
from antiphon_runtime.checkpoint.layouts import Tensors, pytorch_layouts
from antiphon_runtime.checkpoint.manifest import Manifest
from antiphon_runtime.checkpoint.weights import TensorSource


def open_tensors(manifest: Manifest, config: BackboneConfig) -> TensorSource:
    """The tensors, with any LoRA merged. The file may lack depth steps that are never run."""
    file, lora = manifest.lm_file, manifest.lora_file
    layouts = []
    for stored in dict.fromkeys([config, without_unused_steps(config)]):
        layouts += pytorch_layouts(tensor_shapes(stored))
        layouts += [sliced_layout("Candle", stored), sliced_layout("MLX", stored)]
    tensors = Tensors(str(file.fetch()), read_table(file), layouts, manifest.config_source)
    return WithLora(tensors, lora, manifest) if lora else tensors
