"""Small models on the device that the argument names, against onnxruntime and `--verify`."""

import subprocess
import sys
import tempfile
import unittest

import numpy as np
import onnx
from harness import Refused, agree, hopt, input_flags, run
from networks import Builder, cnn, transformer, wide

device = f"--device={sys.argv[1]}"
for model, feed in [cnn(), wide(70), transformer()]:
    agree(model, feed, device, "--verify")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, f"{folder}/model.onnx")
        flags = ["--gpu=sm_80", *input_flags(folder, feed)]
        hopt("build", f"{folder}/model.onnx", *flags, "-o", f"{folder}/model.ptx")
        command = ["ptxas", "-arch=sm_80", "--warn-on-spills", "-Werror", "model.ptx"]
        subprocess.run(command, cwd=folder, check=True)

# An index that is out of range stops the run, as it does on a CPU.
try:
    run(model, {**feed, "ids": np.full_like(feed["ids"], 50)}, device)
except Refused as refusal:
    assert "Gather" in str(refusal), refusal
else:
    raise AssertionError("an index past the end was taken")

net = Builder(23)
x = net.input("x", net.floats(2, 4, 5, 6), ["batch", 4, 5, 6])
wider = net.Resize(x, "", np.float32([1, 1, 2, 1.5]), mode="linear")
outputs = [
    net.ConvTranspose(wider, net.floats(4, 3, 3, 3), strides=[2, 2]),
    net.Attention(x, x, x, is_causal=1),
    net.CumSum(net.Einsum(x, x, equation="bchw,bdhw->bcd"), 1),
]
agree(net.model(*outputs), net.feed, device)

sides = {f"{it}_branch": net.graph(lambda: [net.Neg(x)]) for it in ("then", "else")}
for output, flags, reason in [
    (wider, [], "only fixed shapes, so fix batch"),
    (net.TopK(x, [2], outputs=2)[0], ["--dim=batch=2"], "TopK .* cannot run"),
    (net.ScatterND(x, [[1], [0]], x), ["--dim=batch=2"], "ScatterND .* cannot run"),
    (
        net.If(net.Less(net.ReduceSum(x), 0.0), **sides),
        ["--dim=batch=2"],
        "If .* cannot run",
    ),
]:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(net.model(output), f"{folder}/model.onnx")
        with unittest.TestCase().assertRaisesRegex(Refused, reason):
            hopt(
                "build",
                f"{folder}/model.onnx",
                "--gpu=sm_80",
                *flags,
                "-o",
                f"{folder}/model.ptx",
            )
