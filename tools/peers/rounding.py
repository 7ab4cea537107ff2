"""What each precision costs on trained weights, beside llama.cpp's Q8_0 and Q4_0."""

import heapq
import inspect
from collections.abc import Callable, Iterator
from functools import partial
from pydoc_data.topics import topics
from unittest.mock import patch

import gguf
import torch
from torch import Tensor

from antiphon.options import Precision
from antiphon_cli.checkpoints.precision import Divergence
from antiphon_lm.families.moshi.model import LanguageModel
from antiphon_runtime.devices.placement import Placement
from antiphon_runtime.kernels import linear
from antiphon_runtime.kernels.quantized_linear import (
    OnednnInt8Linear,
    PlainQuantizedLinear,
    TorchInt4Linear,
)
from peers.text_model import TextModel, logits_of

# From Python's standard library, so that every machine has them.
TEXTS = {
    "essay": " ".join(vars(heapq)["__about__"].split()),
    "manual": " ".join(topics["exceptions"].split()[2:]),
    "code": inspect.getsource(heapq.nsmallest),
}
_TOKENS = 256  # of each text


class _NarrowInputs(PlainQuantizedLinear):
    """The arithmetic of Triton's product on a card with bfloat16, on the CPU."""

    def multiply(self, x: Tensor) -> Tensor:
        narrowed = (x * self._column_scales).bfloat16() / self._column_scales
        return super().multiply(narrowed)


def in_precision(model: TextModel, precision: Precision, *kernels: linear.Kernel) -> LanguageModel:
    """Our model. `kernels` are those for 8 and for 4 bits, in place of the fastest."""
    placement = Placement(torch.device("cpu"), precision)
    if not kernels:
        return model.load(placement)
    with patch.object(linear, "best_kernel", lambda p: kernels[p.quantized_bits == 4]):
        return model.load(placement)


def as_llama_cpp(model: TextModel, form: str) -> LanguageModel:
    """The matrices as llama.cpp stores them, the head included. All else is exact."""
    kind = gguf.GGMLQuantizationType[form]

    def rounded(matrix: Tensor) -> Tensor:
        return torch.from_numpy(gguf.dequantize(gguf.quantize(matrix.float().numpy(), kind), kind))

    return model.load(Placement(torch.device("cpu"), "float32"), rounded)


def _forms(model: TextModel) -> Iterator[tuple[str, Callable[[], LanguageModel]]]:
    yield "bfloat16", partial(in_precision, model, "bfloat16")
    yield "int16", partial(in_precision, model, "int16")
    rivals: dict[Precision, str] = {"int8": "Q8_0", "int4": "Q4_0"}
    for precision, rival in rivals.items():
        ours = partial(in_precision, model, precision)
        yield rival, partial(as_llama_cpp, model, rival)
        yield precision, ours
        yield f"{precision}, no C product", partial(ours, OnednnInt8Linear, TorchInt4Linear)
        yield f"{precision}, as on a GPU", partial(ours, _NarrowInputs, _NarrowInputs)


def report(name: str) -> None:
    model = TextModel(name)
    texts = [model.tokens(text, _TOKENS) for text in TEXTS.values()]
    exact = in_precision(model, "float32")
    expected = [logits_of(exact, tokens) for tokens in texts]
    del exact
    print(f"{name}, on {sum(map(len, texts))} tokens, against float32")
    print(f"{'':20}{'same top':>10}{'mean KL':>10}", *(f"{text:>9}" for text in TEXTS))
    for title, load in _forms(model):
        found = map(partial(logits_of, load()), texts)
        each = list(map(Divergence.between, expected, found))
        agreement = sum(result.agreement for result in each) / len(each)
        kls = [result.mean_kl for result in each]
        figures = (f"{kl:9.3g}" for kl in (sum(kls) / len(kls), *kls))
        print(f"{title:20}{agreement:10.1%}", *figures, flush=True)
