"""Holds exports of three linear layers against NumPy, and checks that no call reads the weights as stored."""

import ctypes
import subprocess

import numpy as np
from torch_style import Function, to_bits, to_values

WIDTHS = [40, 72, 33, 10]
TOLERANCE = {"f32": 1e-5, "f16": 2e-3, "bf16": 2e-2}
random = np.random.default_rng(1)


def hopt(*arguments):
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def plain(function, cells):
    return function.constant(cells, function.x.element)


def quantized(function, cells):
    integers = function.constant(np.round(cells * 100), "i8")
    scales = function.constant(random.uniform(0.005, 0.02, cells.shape[1]), "f32")
    body = "%f = arith.sitofp %a : i8 to f32 %r = arith.mulf %f, %b : f32"
    cells = integers.cells * scales.cells
    return function.generic([integers, scales], body, cells, "f32")


def check(rows, element, weights=plain, **form):
    print(rows, element, weights.__name__, form, flush=True)
    function = Function(random.normal(size=(*rows, WIDTHS[0])), element, **form)
    y = function.x
    for inputs, outputs in zip(WIDTHS, WIDTHS[1:]):
        matrix = weights(function, random.normal(0, 0.2, (outputs, inputs)))
        y = function.linear(y, matrix, plain(function, random.normal(size=outputs)))
        y = function.relu(y)
    with open("layers.mlir", "w") as file:
        file.write(function.text(y))

    def compare(bits):
        allowed = TOLERANCE[element] * y.cells.max()
        np.testing.assert_allclose(to_values(bits, element), y.cells, atol=allowed)

    # JAX saves bf16 as two opaque bytes.
    x = to_bits(function.x.cells, element)
    np.save("x.npy", x.view("V2") if element == "bf16" else x)
    hopt("hopt", "run", "layers.mlir", "--input", "x=x.npy", "-o", "y.npy", "--verify")
    compare(np.load("y.npy"))

    for passes in [["-hopt-operators"], ["-hopt-raise"]]:
        module = hopt("hopt-opt", "layers.mlir", *passes)
        for inputs, outputs in zip(WIDTHS, WIDTHS[1:]):
            assert f"memref<{outputs}x{inputs}x" not in module, passes

    name = f"./layers{random.integers(1 << 60)}.so"
    hopt("hopt", "build", "layers.mlir", "-o", name)
    found = np.empty(y.cells.shape, x.dtype)
    sizes = [ctypes.c_int64(len(x))] * function.x.is_dynamic
    ctypes.CDLL(name).hopt_main(x.ctypes, *sizes, found.ctypes)
    compare(found)


check([13], "f32")
check([1], "f32", has_resources=True)
check([21], "f32", is_dynamic=True, has_resources=True)
check([2, 7], "f32")
check([13], "f32", quantized, has_resources=True)
check([13], "bf16", has_resources=True)
check([5], "f16")
