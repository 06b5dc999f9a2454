"""Checks a library of halves.mlir on every 16-bit float, and on each side of every tie."""

import ctypes
import sys

import numpy as np

library = ctypes.CDLL(sys.argv[1])


def convert(name, cells, result_type):
    result = np.empty(len(cells), result_type)
    getattr(library, name)(cells.ctypes, ctypes.c_int64(len(cells)), result.ctypes)
    return result


def values(half, bits):
    if half == "f16":
        return bits.view(np.float16).astype(np.float64)
    return (bits.astype(np.uint32) << 16).view(np.float32).astype(np.float64)


np.seterr(all="ignore")
every = np.arange(1 << 16, dtype=np.uint16)
for half, wide, kind in [("f16", "f32", np.float32), ("bf16", "f64", np.float64)]:
    found = convert(f"{half}_to_{wide}", every, kind)
    np.testing.assert_array_equal(found, values(half, every))

for half, infinity in [("f16", 0x7C00), ("bf16", 0x7F80)]:
    below = every[:infinity]
    exact = values(half, below)
    ties = exact + np.diff(exact, append=2 * exact[-1] - exact[-2]) / 2
    for wide, kind in [("f32", np.float32), ("f64", np.float64)]:
        tie = ties.astype(kind)
        cases = [
            (exact.astype(kind), below),
            (np.nextafter(tie, kind(0)), below),
            (tie, below + below % 2),
            (np.nextafter(tie, kind(np.inf)), below + 1),
            (np.array([np.finfo(kind).max, np.inf], kind), np.array([infinity] * 2)),
            (np.array([np.finfo(kind).smallest_subnormal], kind), np.array([0])),
        ]
        name = f"{wide}_to_{half}"
        for cells, bits in cases:
            assert (convert(name, cells, np.uint16) == bits).all(), name
            assert (convert(name, -cells, np.uint16) == bits + 0x8000).all(), name
        nans = np.array(
            [-1, np.iinfo(f"i{tie.itemsize}").max], f"i{tie.itemsize}"
        ).view(kind)
        assert np.isnan(values(half, convert(name, nans, np.uint16))).all(), name

a = (np.float32([1, 2, 3, 4]).view(np.uint32) >> 16).astype(np.uint16)
c = np.zeros(4, np.uint16)
library.product(a.ctypes, a.ctypes, c.ctypes)
assert list(values("bf16", c)) == [7, 10, 15, 22]
