"""llama.cpp's name for each of Pocket TTS's tensors."""

import re

_BACKBONE_LAYER = {
    "norm1": "attn_norm",
    "norm2": "ffn_norm",
    "self_attn.in_proj": "attn_qkv",  # which the export splits
    "self_attn.out_proj": "attn_output",
    "linear1": "ffn_up",
    "linear2": "ffn_down",
}
_CODEC_LAYER = _BACKBONE_LAYER | {
    "norm1": "ln1",
    "norm2": "ln2",
    "self_attn.out_proj": "attn_out",
    "layer_scale_1": "ls1",
    "layer_scale_2": "ls2",
}
_FLOW_BLOCK = {"in_ln": "norm", "mlp.0": "up", "mlp.2": "down", "adaLN_modulation.1": "ada"}
_FLOW_TIME = {"mlp.0": "up", "mlp.2": "down", "freqs": "freqs", "mlp.3.alpha": "norm"}
_NUMBERED = {
    "transformer.layers": ("blk", _BACKBONE_LAYER),
    "encoder_transformer.transformer.layers": ("a.blk", _CODEC_LAYER),
    "decoder_transformer.transformer.layers": ("a.gen.wav.tfm.blk", _CODEC_LAYER),
    "flow_net.res_blocks": ("a.gen.flow.blk", _FLOW_BLOCK),
    "flow_net.time_embed": ("a.gen.flow.time", _FLOW_TIME),
}
_SINGLE = {
    "conditioner.embed": "token_embd",
    "out_norm": "output_norm",
    "speaker_proj": "a.speaker_proj",
    **{name: f"a.gen.{name}" for name in ("input_linear", "out_eos", "emb_mean", "emb_std")},
    "flow_net.input_proj": "a.gen.flow.input_proj",
    "flow_net.cond_embed": "a.gen.flow.cond_embd",
    "flow_net.final_layer.linear": "a.gen.flow.final.proj",
    "flow_net.final_layer.adaLN_modulation.1": "a.gen.flow.final.ada",
    "downsample.conv.conv.conv": "a.downsample.conv",
    "upsample.convtr.convtr.convtr": "a.gen.wav.upsample",
    "quantizer.output_proj": "a.gen.wav.quant_out",
}


def gguf_name(name: str) -> str:
    """llama.cpp's name for a tensor, given its Mimi-style name with no `flow_lm.` or `mimi.`."""
    found = re.search(r"[._](weight|bias|scale)$", name)
    module = name[: found.start()] if found else name
    suffix = f".{found[1].replace('scale', 'weight')}" if found else ""
    if module in _SINGLE:
        return _SINGLE[module] + suffix
    stack, number, leaf = re.split(r"\.(\d+)\.", module, maxsplit=1)
    if stack in _NUMBERED:
        prefix, leaves = _NUMBERED[stack]
        return f"{prefix}.{number}.{leaves[leaf]}{suffix}"
    prefix = "a.seanet" if stack == "encoder.model" else "a.gen.wav.seanet"
    return f"{prefix}.{_seanet_name(int(number), leaf)}{suffix}"


def _seanet_name(number: int, leaf: str) -> str:
    """A SEANet module's name. Between the first and last convolution, three make a stage."""
    if number in (0, 11):
        return "conv_out" if number else "conv_in"
    kind = {"block.1": "res_conv1", "block.3": "res_conv2"}.get(leaf[:7], "scale_conv")
    return f"blk.{(number - 1) // 3}.{kind}"
