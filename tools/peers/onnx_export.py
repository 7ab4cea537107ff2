"""One frame of the `moshi` package's Mimi, encoded and decoded, as a graph for ONNX Runtime.

The graph is built from the modules and not traced, so that it has the runtime's fastest operators.
Activations are [streams, time, channels], which makes a convolution one product for all streams,
with weights that are packed once. Attention is the fused operator that updates its cache in place.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from moshi.modules import conv, seanet
from onnx import helper, numpy_helper

from antiphon.frames import FRAME_SAMPLES

_MAX_POSITIONS = 4096  # of the rotary tables; a frame has two
_CACHE_SLACK = 64  # positions beyond the window, so that a cache is seldom shifted
_FLOAT, _INT32, _INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT32, onnx.TensorProto.INT64


@torch.no_grad()
def export(mimi: Any, path: Path) -> None:
    """The step takes `pcm` and gives `codes` and `audio`. It also takes each piece of state, which
    starts as zeros, as `state.N`, and gives it back as `next.state.N`, perhaps in the same memory.
    """
    step = _Step()
    x = step.layer(mimi.encoder.model, step.input("pcm", _FLOAT, FRAME_SAMPLES, 1))
    x = step.transformer(mimi.encoder_transformer.transformer, x)
    x = step.layer(mimi.downsample.conv, x)
    codes, x = step.quantize(mimi.quantizer, x)
    x = step.upsample(mimi.upsample.convtr.convtr.convtr.weight, x)
    x = step.transformer(mimi.decoder_transformer.transformer, x)
    step.output("codes", codes, _INT64, mimi.num_codebooks)
    step.output("audio", step.layer(mimi.decoder.model, x), _FLOAT, FRAME_SAMPLES, 1)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(step.graph, opset_imports=opsets, ir_version=10), path)


class _Graph:
    """A graph under construction. Values are known by their names."""

    def __init__(self) -> None:
        self.graph = helper.make_graph([], "mimi", [], [])

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.node(kind, inputs, 1, **attributes)[0]

    def node(self, kind: str, inputs: Any, outputs: int, **attributes: Any) -> list[str]:
        """An input that is not a name becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        results = [f"{kind}.{len(self.graph.node)}.{index}" for index in range(outputs)]
        self.graph.node.append(helper.make_node(kind, names, results, **attributes))
        return results

    def constant(self, value: Any) -> str:
        name = f"constant.{len(self.graph.initializer)}"
        array = value.detach().numpy() if torch.is_tensor(value) else np.asarray(value)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def input(self, name: str, dtype: int, *shape: int) -> str:
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, ["streams", *shape]))
        return name

    def output(self, name: str, value: str, dtype: int, *shape: int) -> None:
        self.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.graph.output.append(helper.make_tensor_value_info(name, dtype, ["streams", *shape]))

    def state(self, dtype: int, *shape: int) -> str:
        return self.input(f"state.{len(self.graph.input)}", dtype, *shape)

    def update(self, state: str, value: str) -> None:
        (declared,) = (x.type.tensor_type for x in self.graph.input if x.name == state)
        shape = [dim.dim_value for dim in declared.shape.dim[1:]]
        self.output(f"next.{state}", value, declared.elem_type, *shape)

    def times(self, x: str, start: int, end: int = 2**31) -> str:
        return self.op("Slice", x, [start], [end], [1])


class _Step(_Graph):
    def __init__(self) -> None:
        super().__init__()
        self._seen = self.input("seen", _INT32)  # attention's positions before this frame

    def layer(self, module: Any, x: str) -> str:
        """Any part of a SEANet."""
        match module:
            case torch.nn.Sequential():
                for part in module:
                    x = self.layer(part, x)
                return x
            case torch.nn.ELU():
                return self.op("Elu", x)
            case seanet.SEANetResnetBlock():
                return self.op("Add", x, self.layer(module.block, x))
            case conv.StreamingConv1d():
                return self._convolve(module.conv.conv, x, module.pad_mode == "replicate")
            case conv.StreamingConvTranspose1d():
                return self._convolve_transposed(module.convtr.convtr, x)
        raise TypeError(f"cannot export {module}")

    def upsample(self, weight: torch.Tensor, x: str) -> str:
        """One position becomes two, channel by channel. The weight is [channels, 1, 4]."""
        before = self.times(self._with_past(x, 1, len(weight)), 0, 1)
        on_x, on_before = weight[:, 0].T.chunk(2)
        return self.op("Add", self.op("Mul", x, on_x), self.op("Mul", before, on_before))

    def transformer(self, module: Any, x: str) -> str:
        attention = module.layers[0].self_attn
        heads, size = attention.num_heads, attention.embed_dim // attention.num_heads
        frequencies = module.max_period ** (-torch.arange(0, size, 2) / size)
        angles = torch.arange(_MAX_POSITIONS)[:, None] * frequencies
        rotations = self.constant(angles.cos()), self.constant(angles.sin())
        last = self.op("Add", self._seen, np.int32(1))
        new = self.op("Expand", np.int32(2), self.op("Shape", last))
        total = self.op("ReduceMax", self.op("Add", self._seen, new), keepdims=0)
        for layer in module.layers:
            qkv = self._linear(self._norm(layer.norm1, x), layer.self_attn.in_projs[0].weight)
            caches = [
                self.state(_FLOAT, heads, attention.context + _CACHE_SLACK, size) for _ in "kv"
            ]
            inputs = [qkv, "", "", *caches, last, total, *rotations, *[""] * 7, new]
            y, *updated = self.node(
                "GroupQueryAttention", inputs,
                outputs=3, domain="com.microsoft", num_heads=heads, kv_num_heads=heads, do_rotary=1,
                rotary_interleaved=1, local_window_size=attention.context, sliding_window_cache=1,
            )  # fmt: skip
            for cache, value in zip(caches, updated, strict=True):
                self.update(cache, value)
            x = self._residual(x, y, layer.self_attn.out_projs[0], layer.layer_scale_1)
            y = self.op("Gelu", self._linear(self._norm(layer.norm2, x), layer.linear1.weight))
            x = self._residual(x, y, layer.linear2, layer.layer_scale_2)
        return x

    def quantize(self, quantizer: Any, x: str) -> tuple[str, str]:
        """The codes [streams, codebooks], and the latent that they stand for."""
        codes, latents = [], []
        for part in (quantizer.rvq_first, quantizer.rvq_rest):
            residual, entries = self._linear(x, part.input_proj.weight[..., 0]), []
            for layer in part.vq.layers[: part.n_q]:
                table = layer.embedding
                nearness = self._linear(residual, table, -table.square().sum(1) / 2)
                codes.append(self.op("ArgMax", nearness, axis=2, keepdims=0))
                entries.append(self.op("Gather", table, codes[-1]))
                residual = self.op("Sub", residual, entries[-1])
            latents.append(self._linear(self.op("Sum", *entries), part.output_proj.weight[..., 0]))
        return self.op("Concat", *codes, axis=1), self.op("Add", *latents)

    def _convolve(self, module: Any, x: str, replicate: bool) -> str:
        _, channels, kernel = module.weight.shape
        (stride,) = module.stride
        if kernel > stride:
            x = self._with_past(x, kernel - stride, channels, replicate)
            x = self._windows(self.op("Reshape", x, [0, -1, stride * channels]), kernel // stride)
        return self._linear(x, module.weight.transpose(1, 2).flatten(1), module.bias)

    def _convolve_transposed(self, module: Any, x: str) -> str:
        """Its kernel is two strides long, so each stride of output comes from two inputs."""
        channels, outputs, kernel = module.weight.shape
        on_x, on_before = module.weight.permute(2, 1, 0).flatten(0, 1).chunk(2)
        x = self._windows(self._with_past(x, 1, channels), 2)
        y = self._linear(x, torch.cat([on_before, on_x], 1), module.bias.repeat(kernel // 2))
        return self.op("Reshape", y, [0, -1, outputs])

    def _with_past(self, x: str, length: int, channels: int, replicate: bool = False) -> str:
        """`x` after the inputs before it. At the start those are zeros, or copies of the first."""
        past = state = self.state(_FLOAT, length, channels)
        if replicate:
            starting = self.op("Unsqueeze", self.op("Equal", self._seen, np.int32(0)), [1, 2])
            past = self.op("Where", starting, self.times(x, 0, 1), state)
        x = self.op("Concat", past, x, axis=1)
        self.update(state, self.times(x, -length))
        return x

    def _windows(self, x: str, size: int) -> str:
        """Each run of `size` positions, side by side."""
        shifts = [self.times(x, tap, tap + 1 - size) for tap in range(size - 1)]
        return self.op("Concat", *shifts, self.times(x, size - 1), axis=2)

    def _linear(self, x: str, weight: torch.Tensor, bias: torch.Tensor | None = None) -> str:
        y = self.op("MatMul", x, weight.T)
        return y if bias is None else self.op("Add", y, bias)

    def _norm(self, norm: Any, x: str) -> str:
        return self.op("LayerNormalization", x, norm.weight, norm.bias, epsilon=norm.eps)

    def _residual(self, x: str, y: str, linear: Any, layer_scale: Any) -> str:
        return self.op("Add", x, self._linear(y, layer_scale.scale[:, None] * linear.weight))
