"""Writes Pocket TTS as llama.cpp's two files: the backbone, and the rest as an `mmproj`."""

from collections.abc import Iterator
from pathlib import Path

import gguf
import torch
from sentencepiece import sentencepiece_model_pb2
from torch import Tensor

from antiphon.errors import InvalidInput
from antiphon_lm.families.pocket.checkpoint.codec import codec_of
from antiphon_lm.families.pocket.checkpoint.detection import LM
from antiphon_lm.families.pocket.checkpoint.files import Checkpoint
from antiphon_lm.families.pocket.config import HEAD_DIM, TtsConfig
from antiphon_lm.families.pocket.gguf_names import gguf_name
from antiphon_lm.text import Vocabulary
from antiphon_runtime.checkpoint.layouts import Tensors
from antiphon_runtime.checkpoint.mimi.config import MimiConfig
from antiphon_runtime.checkpoint.mimi.tensors import CodecCheckpoint

_NORM_EPS = 1e-5
_FOLDED = ("bos_before_voice", "bos_emb")  # these become rows of the text embedding table


def write_gguf(checkpoint: Checkpoint, folder: Path, precision: str) -> None:
    lm, codec = TtsConfig.of(checkpoint), codec_of(checkpoint)
    name = checkpoint.variant.name
    is_plain = lm.heads == lm.kv_heads == lm.dim // HEAD_DIM and not (lm.text_dim or lm.output_dim)
    if not (lm.flow_times and is_plain) or checkpoint.variant.is_small:
        raise InvalidInput(
            f"llama.cpp cannot run {name}: it takes only the 6- and 24-layer models with an lsd "
            "head, not the drifting or the small ones"
        )
    if precision not in ("bfloat16", "float32"):
        raise InvalidInput(f"GGUF is written in bfloat16 or float32, not {precision}")
    halves = [checkpoint.half(LM, lm.shapes()), codec.open_tensors()]
    if not halves[1].read("encoder.model.0.conv.conv.weight").any():
        raise InvalidInput(
            f"{checkpoint.name} has no encoder, which llama.cpp needs for its speaker recording; "
            "accept the terms of kyutai/pocket-tts on the hub and set HF_TOKEN"
        )

    backbone = gguf.GGUFWriter(folder / f"pocket-tts-{name}.gguf", "pockettts")
    mmproj = gguf.GGUFWriter(folder / f"mmproj-pocket-tts-{name}.gguf", "clip")
    _describe_backbone(backbone, lm)
    _add_tokenizer(backbone, checkpoint.tokenizer_file(("model",)).fetch(), lm)
    _describe_mmproj(mmproj, lm, codec)
    for tensor_name, tensor in _tensors(halves, lm):
        writer = mmproj if tensor_name.startswith("a.") else backbone
        _add_tensor(writer, tensor_name, tensor.float().contiguous(), precision)
    for writer in (backbone, mmproj):
        exact = precision == "float32"
        writer.add_file_type(gguf.LlamaFileType["ALL_F32" if exact else "MOSTLY_BF16"])
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()


def _tensors(halves: list[Tensors], config: TtsConfig) -> Iterator[tuple[str, Tensor]]:
    for half in halves:
        for name in half.shapes:
            if name in _FOLDED:
                continue
            tensor, target = half.read(name).float(), gguf_name(name)
            if target == "token_embd.weight":
                start = half.read("input_linear.weight").float() @ half.read("bos_emb").float()
                voice = [half.read("bos_before_voice")[0]] if config.has_voice_start else []
                tensor = torch.cat([tensor, *voice, start[None]])
            if "attn_qkv" in target:
                for part, rows in zip("qkv", tensor.chunk(3), strict=True):
                    yield target.replace("qkv", part), rows
            else:
                yield target, tensor[:, :, 0] if "quant_out" in target else tensor


def _add_tensor(writer: gguf.GGUFWriter, name: str, tensor: Tensor, precision: str) -> None:
    if tensor.ndim == 3:  # ggml's convolutions take only F16 kernels
        writer.add_tensor(name, tensor.half().numpy())
    elif tensor.ndim == 2 and precision == "bfloat16":
        kind = gguf.GGMLQuantizationType.BF16
        writer.add_tensor(name, gguf.quantize(tensor.numpy(), kind), raw_dtype=kind)
    else:
        writer.add_tensor(name, tensor.numpy())


def _describe_backbone(writer: gguf.GGUFWriter, config: TtsConfig) -> None:
    writer.add_name(f"Pocket TTS {config.variant.name}")
    writer.add_block_count(config.layers)
    writer.add_context_length(4096)
    writer.add_embedding_length(config.dim)
    writer.add_feed_forward_length(config.feedforward)
    writer.add_head_count(config.heads)
    writer.add_rope_freq_base(config.attention.max_period)
    writer.add_layer_norm_eps(_NORM_EPS)


def _add_tokenizer(writer: gguf.GGUFWriter, path: Path, config: TtsConfig) -> None:
    Vocabulary(path, config.vocabulary, padding=())  # which checks it
    model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    if model.trainer_spec.model_type != model.trainer_spec.UNIGRAM:
        raise InvalidInput(f"llama.cpp needs a unigram tokenizer, which {path} is not")
    added = ["<|pad|>", *["<|bos_before_voice|>"] * config.has_voice_start, "<|audio_bos|>"]
    writer.add_tokenizer_model("t5")  # llama.cpp's name for unigram
    writer.add_tokenizer_pre("default")
    writer.add_token_list([token.piece for token in model.pieces] + added)
    writer.add_token_scores([token.score for token in model.pieces] + [-1000.0] * len(added))
    # SentencePiece and GGUF number the token types alike.
    control = [int(gguf.TokenType.CONTROL)] * len(added)
    writer.add_token_types([token.type for token in model.pieces] + control)
    normalizer = model.normalizer_spec
    writer.add_add_space_prefix(normalizer.add_dummy_prefix)
    writer.add_remove_extra_whitespaces(normalizer.remove_extra_whitespaces)
    if normalizer.precompiled_charsmap:
        writer.add_precompiled_charsmap(normalizer.precompiled_charsmap)
    writer.add_add_bos_token(False)
    writer.add_add_eos_token(False)


def _describe_mmproj(writer: gguf.GGUFWriter, lm: TtsConfig, codec: CodecCheckpoint) -> None:
    def describe(prefix: str, projector: str, stack: MimiConfig) -> None:
        writer.add_string(f"{prefix}.projector_type", projector)
        writer.add_uint32(f"{prefix}.projection_dim", lm.dim)
        writer.add_uint32(f"{prefix}.block_count", stack.layers)
        writer.add_uint32(f"{prefix}.embedding_length", stack.dim)
        writer.add_uint32(f"{prefix}.feed_forward_length", stack.feedforward)
        writer.add_uint32(f"{prefix}.attention.head_count", stack.heads)
        writer.add_float32(f"{prefix}.attention.layer_norm_epsilon", _NORM_EPS)

    writer.add_type("mmproj")
    writer.add_bool("clip.has_audio_encoder", True)
    writer.add_bool("clip.has_gen_audio_encoder", True)
    writer.add_uint32("clip.audio.num_mel_bins", 1)
    writer.add_string("clip.gen.audio.model_variant", lm.variant.name)
    describe("clip.audio", "pockettts_spkenc", codec.encoder)
    describe("clip.gen.audio", "pockettts_gen", codec.decoder)
