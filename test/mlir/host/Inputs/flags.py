"""Calls products and expressions on positive numbers and one infinity, which must raise no flag.

The arguments are a seed, and then the flags of `hopt build`.
"""

import ctypes
import itertools
import platform
import subprocess
import sys
from pathlib import Path

import numpy as np

# FE_INVALID, FE_DIVBYZERO and FE_OVERFLOW.
HARMFUL = {"x86_64": 0x0D, "aarch64": 0x07}[platform.machine()]
libm = ctypes.CDLL("libm.so.6")
random = np.random.default_rng(int(sys.argv[1]))
faults = []


def build(name, text):
    Path(name).write_text(text)
    subprocess.run(
        ["hopt", "build", name, "-o", f"{name}.so", *sys.argv[2:]], check=True
    )
    return ctypes.CDLL(f"./{name}.so")


def check(what, function, *arguments):
    given = [
        each.ctypes if isinstance(each, np.ndarray) else ctypes.c_int64(each)
        for each in arguments
    ]
    libm.feclearexcept(HARMFUL)
    function(*given)
    if raised := libm.fetestexcept(HARMFUL):
        faults.append(f"flags {raised:#x} from {what}")


def operands(kind, m, n, k):
    """With the infinity in the last cell of A, and then of B."""
    for side in range(2):
        inputs = [np.ones(m * k, kind), np.ones(k * n, kind)]
        inputs[side][-1] = np.inf
        yield *inputs, np.ones(m * n, np.result_type(kind, np.float32))


def product(name, kind, sizes, turns, attributes):
    m, n, k = sizes
    narrow = f"f{8 * np.dtype(kind).itemsize}"
    shapes = [(m, k, narrow), (k, n, narrow), (m, n, narrow.replace("16", "32"))]
    a, b, c = (
        f"memref<{rows}x{columns}x{element}{f', strided<[1, {rows}]>' * int(turn)}>"
        for (rows, columns, element), turn in zip(shapes, turns)
    )
    return f"""func.func @{name}(%A: {a}, %B: {b}, %C: {c}) {{
  hop.matmul %A, %B, %C {{{attributes}}} : ({a}, {b}, {c})
  return
}}
"""


cases = []
for number in range(48):
    kind = random.choice([np.float16, np.float32, np.float32, np.float64])
    sizes = random.choice([1, 2, 2, 3, 5, 6, 7, 9, 10, 13, 18, 35], 3)
    attributes = random.choice(["", "beta = 0.0", "alpha = 2.0, beta = 3.0"])
    cases.append(
        (
            kind,
            sizes,
            product(f"p{number}", kind, sizes, random.integers(0, 2, 3), attributes),
        )
    )
dynamic = product("dynamic", np.float32, "???", [0, 0, 0], "")
library = build("products.mlir", "".join(text for *_, text in cases) + dynamic)
for number, (kind, sizes, text) in enumerate(cases):
    for a, b, c in operands(kind, *sizes):
        check(text, library[f"p{number}"], a, b, c)
for m, n, k in itertools.product([1, 2, 7, 70], [*range(1, 20), 70], [1, 3, 20]):
    for a, b, c in operands(np.float32, m, n, k):
        check(f"{m}x{n}x{k}", library.dynamic, a, m, k, b, k, n, c, m, n)

# Zeros would be divided by, and would make the power overflow. A NaN could not be compared.
formulas = [
    "X[i] * S[]",
    "1 / X[i]",
    "min(1 / X[i], 7)",
    "exp(200 - 200 * X[i])",
    "1 / f32(N[i])",
]
for size in [2, 3, 13]:
    inputs = f"input X: f32[{size}]\ninput N: i32[{size}]\ninput S: f32[]\n"
    for at, formula in enumerate(formulas):
        name = f"formula_{size}_{at}"
        x, n, y = (
            np.ones(size, np.float32),
            np.ones(size, np.int32),
            np.ones(size, np.float32),
        )
        function = build(f"{name}.te", f"{inputs}Y[i: {size}] = {formula}")[name]
        check(f"{formula} on {size}", function, x, n, np.float32([np.inf]), y)

assert not faults, "\n".join(faults)
