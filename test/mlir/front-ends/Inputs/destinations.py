"""Checks what the functions of destinations.mlir leave in each argument."""

import ctypes
import sys

import numpy as np

library = ctypes.CDLL(sys.argv[1])


def call(name, *lists):
    arrays = [np.float32(each) for each in lists]
    getattr(library, name)(*[array.ctypes for array in arrays])
    return [array.tolist() for array in arrays]


a, x, nines = [1, 2, 3, 4, 5, 6], [1, 2, 3, 4], [9] * 4
assert call("to_memref", a, a, nines) == [a, a, [22, 28, 49, 64]]
assert call("to_tensor", x, nines, nines) == [x, [1, 4, 9, 16], [1, 4, 9, 16]]
assert call("to_slice", [2, 3], nines) == [[2, 3], [9, 4, 9, 9]]
assert call("in_place", x) == [[1, 3, 2, 4]]
