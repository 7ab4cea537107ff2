"""A stand-in for a CUDA device, on which the GPU's code runs at full size where there is no GPU.

Its tensors have shapes and no data, so results are zeros and times mean nothing. It fails where a
GPU would: on a mix of devices, on a wait for the device inside a graph's capture, and when its
memory runs out. It counts operations, Triton's compilations, captures and memory.
"""

from stand_in_gpu.card import Card
from stand_in_gpu.patches import forget_kernels, hollow_weights, installed

__all__ = ["Card", "forget_kernels", "hollow_weights", "installed"]
