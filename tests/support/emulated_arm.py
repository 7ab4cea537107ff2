"""The C kernels on an emulated Arm CPU, called with this process's tensors.

Each call's tensors are copied to a file that `arm_driver.c` has mapped, and copied back afterwards.
"""

import contextlib
import ctypes
import mmap
import struct
import subprocess
import tempfile

import torch

from antiphon_runtime.kernels.native_linear import _Matrix

SYSTEM_ROOT = "/usr/aarch64-linux-gnu"  # where Debian keeps Arm's C library
ADDRESS, BYTES = 1 << 36, 1 << 24  # of the shared memory, in the driver


@contextlib.contextmanager
def emulate(driver, library, cpu):
    with tempfile.NamedTemporaryFile() as file:
        file.truncate(BYTES)
        command = ["qemu-aarch64", "-cpu", cpu, "-L", SYSTEM_ROOT, driver, library, file.name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen([*command, str(ADDRESS), str(BYTES)], **pipes) as process:
            yield EmulatedKernels(process, mmap.mmap(file.fileno(), BYTES))


class EmulatedKernels:
    def __init__(self, process, memory):
        self._process, self._memory = process, memory
        self.called = set()  # the kernels' names

    def matmul_lanes(self):
        return self._request("matmul_lanes", [])

    def call(self, kernel, *arguments):
        """As `native.call`."""
        self.called.add(kernel)
        self._memory.seek(0)
        arguments = list(arguments)
        if kernel == "multiply":
            arguments[2] = self._copy_matrix(arguments[2])
        elif kernel == "find_codes":
            arguments[2] = torch.tensor([self._copy_matrix(at) for at in arguments[2].tolist()])
        tensors = {i: value for i, value in enumerate(arguments) if torch.is_tensor(value)}
        for index, tensor in tensors.items():
            assert tensor.is_contiguous()
            arguments[index] = self._copy(tensor.data_ptr(), tensor.nbytes)
        self._request(kernel, [*arguments, torch.get_num_threads()])
        for index, tensor in tensors.items():
            self._memory.seek(arguments[index] - ADDRESS)
            ctypes.memmove(tensor.data_ptr(), self._memory.read(tensor.nbytes), tensor.nbytes)

    def _request(self, kernel, arguments):
        number = next((value for value in arguments if isinstance(value, float)), 0)
        integers = [value or 0 for value in arguments if not isinstance(value, float)]
        integers += [0] * (18 - len(integers))
        self._process.stdin.write(struct.pack("32sd18q", kernel.encode(), number, *integers))
        answer = self._process.stdout.readline()
        assert answer, f"{kernel} ended the emulator with status {self._process.wait()}"
        return int(answer)

    def _copy(self, address, size):
        """Gives the address of the copy."""
        self._memory.seek(start := self._memory.tell() + -self._memory.tell() % 64)
        self._memory.write(ctypes.string_at(address, size))
        return ADDRESS + start

    def _copy_matrix(self, address):
        matrix = _Matrix.from_buffer_copy(_Matrix.from_address(address))
        tiles = -(-matrix.outputs // (2 * matrix.lanes))
        matrix.tiles = self._copy(matrix.tiles, tiles * matrix.tile_bytes)
        matrix.bias = matrix.bias and self._copy(matrix.bias, 4 * matrix.outputs)
        return self._copy(ctypes.addressof(matrix), ctypes.sizeof(matrix))
