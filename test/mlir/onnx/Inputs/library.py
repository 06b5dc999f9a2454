"""Builds a model's library, and calls it through its C interface."""

import ctypes
import mmap
import tempfile
from ctypes import POINTER, c_char_p, c_int64, c_void_p

import numpy as np
import onnx
from harness import hopt

TYPES = {
    "bf16": "uint16",
    "bool": "bool",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
# As floats these bytes are NaNs, so a cell that is read before it is written shows.
UNWRITTEN = 0xFF
LIBC = ctypes.CDLL(None)


class Tensor(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("shape", c_int64 * 8), ("capacity", c_int64)]


class Axis(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("least", c_int64), ("most", c_int64)]


class Port(ctypes.Structure):
    _fields_ = [
        ("name", c_char_p),
        ("type", c_char_p),
        ("cell_bytes", c_int64),
        ("rank", c_int64),
        ("axes", POINTER(Axis)),
        ("growing_axis", c_int64),
        ("partner", c_int64),
    ]


class Description(ctypes.Structure):
    _fields_ = [
        ("version", c_int64),
        ("input_count", c_int64),
        ("output_count", c_int64),
        ("inputs", POINTER(Port)),
        ("outputs", POINTER(Port)),
    ]


class Failed(Exception):
    """A call returned a status. The argument is its message."""


def fenced(shape, dtype):
    """An unwritten array that ends at a page which cannot be touched."""
    count, page = int(np.prod(shape)), mmap.PAGESIZE
    size = count * np.dtype(dtype).itemsize
    end = -(-size // page) * page + page
    memory = np.frombuffer(mmap.mmap(-1, end + page), np.uint8)
    memory[:] = UNWRITTEN
    for start in (0, end):
        assert LIBC.mprotect(c_void_p(memory.ctypes.data + start), page, 0) == 0
    return memory[end - size : end].view(dtype).reshape(shape)


def is_unwritten(array):
    return (array.reshape(-1).view(np.uint8) == UNWRITTEN).all()


def tensors(arrays):
    return (Tensor * len(arrays))(*((x.ctypes.data, x.shape) for x in arrays))


class Library:
    def __init__(self, model, *flags):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, f"{folder}/net.onnx")
            done = hopt("build", f"{folder}/net.onnx", *flags, "-o", f"{folder}/net.so")
            self.said, self.code = done.stderr, ctypes.CDLL(f"{folder}/net.so")
        self.code.net_describe.restype = POINTER(Description)
        self.code.net_message.restype = c_char_p
        described = self.code.net_describe().contents
        self.inputs = described.inputs[: described.input_count]
        self.outputs = described.outputs[: described.output_count]

    def check(self, status):
        if status:
            raise Failed(self.code.net_message(status).decode())

    def shapes(self, inputs):
        """Those of the outputs, and the bytes of the workspace."""
        outputs, size = (Tensor * len(self.outputs))(), c_int64()
        self.check(self.code.net_shapes(inputs, outputs, ctypes.byref(size)))
        pairs = zip(outputs, self.outputs)
        return [tuple(own.shape[: port.rank]) for own, port in pairs], size.value

    def call(self, inputs, outputs, workspace=None):
        address, size = (
            (None, 0) if workspace is None else (workspace.ctypes.data, workspace.size)
        )
        self.check(self.code.net_run(inputs, outputs, c_void_p(address), c_int64(size)))

    def arrays(self, feed):
        """Fenced copies of the inputs, in their order."""
        copies = []
        for port in self.inputs:
            given = np.asarray(feed[port.name.decode()])
            copies.append(fenced(given.shape, given.dtype))
            copies[-1][...] = given
        return copies

    def results(self, shapes):
        pairs = zip(shapes, self.outputs)
        return [fenced(shape, TYPES[port.type.decode()]) for shape, port in pairs]

    def run(self, feed):
        """The outputs by name."""
        inputs = self.arrays(feed)
        shapes, size = self.shapes(tensors(inputs))
        outputs = self.results(shapes)
        self.call(tensors(inputs), tensors(outputs), fenced([size], np.uint8))
        return {port.name.decode(): x for port, x in zip(self.outputs, outputs)}
