"""A model whose weights are subnormal gets a warning, or else has them flushed."""

import ctypes
import subprocess

import numpy as np
import onnx


def save(weights):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        net (float[1, 40] x) => (float[1, 25] y) { y = MatMul(x, w) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, "net.onnx")


def hopt(*arguments):
    return subprocess.run(
        ["hopt", *arguments], check=True, capture_output=True, text=True
    ).stderr


x, weights = np.full((1, 40), 1e20, np.float32), np.zeros((40, 25), np.float32)
np.save("x.npy", x)
weights[0, 1:3] = np.finfo(np.float32).smallest_normal, -0.0
save(weights)
assert "subnormal" not in hopt("build", "net.onnx", "-o", "net.a")

weights[:10, 0] = -1e-40
save(weights)
warning = "10 of the model's 1000 weights are subnormal, the most of them in 'w'"
# The second takes its kernel from the cache, unless that tells the two apart.
for flags in [[], ["--flush-subnormals"]]:
    library, y = f"./net{len(flags)}.so", np.empty((1, 25), np.float32)
    for command in (
        ["run", "--input=x=x.npy", "-o", "y.npy"],
        ["build", "-o", library],
    ):
        assert hopt(*command, "net.onnx", *flags).count(warning) == (not flags)
    assert ctypes.CDLL(library).net(x.ctypes, y.ctypes) == 0
    for result in (y, np.load("y.npy")):
        assert (result[0, 0] == 0) == bool(flags) and result[0, 1] > 0
